package server

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

func TestAMissingClaimIsWaitedForLongerIfItsFileSystemMayBeUnmounted(t *testing.T) {
	for dir, wait := range map[string]time.Duration{
		filepath.Join(t.TempDir(), "deleted"):              deletedAfter,
		filepath.Join(t.TempDir(), "unmounted", "cluster"): unmountedAfter,
	} {
		renewal, now := claimRenewal{dir: clusterdir.Dir(dir)}, time.Now()
		missing := clusterdir.ErrClaimMissing
		renewal.missingForGood(missing, now.Add(-time.Hour))
		renewal.missingForGood(nil, now) // the claim came back, so the wait begins again
		if renewal.missingForGood(missing, now) || renewal.missingForGood(missing, now.Add(wait)) {
			t.Errorf("%s is given up on before %s", dir, wait)
		}
		if !renewal.missingForGood(missing, now.Add(wait+1)) {
			t.Errorf("%s is not given up on after %s", dir, wait)
		}
	}
}
