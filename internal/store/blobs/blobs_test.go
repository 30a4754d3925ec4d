package blobs

import (
	"strings"
	"testing"
)

func TestBlobNamesStayInTheirFolder(t *testing.T) {
	blobs := Blobs{Dir: t.TempDir()}
	for _, name := range []string{"", ".", "..", "../access.json", "a/b", "/etc", ".draft1"} {
		if blobs.Put(1, name, strings.NewReader("x")) == nil {
			t.Errorf("stored a blob named %q", name)
		}
	}
}
