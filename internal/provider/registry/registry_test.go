package registry

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitetest"
)

func TestTheTestsOfPurePackagesHaveTheRealTraits(t *testing.T) {
	for name, traits := range sitetest.Traits {
		if want := Find(name).Traits; traits != want || (&site.Pool{Provider: name}).Traits() != want {
			t.Errorf("%s has %+v in tests, and %+v in sortie", name, traits, want)
		}
	}
}
