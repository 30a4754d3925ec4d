package journal

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	nameFormat      = "%d-%d.log"
	temporarySuffix = ".tmp"
)

// fileName places a file in the journal's history.
type fileName struct {
	epoch  uint32
	number uint64 // from 1 in each epoch
}

func parseName(text string) (name fileName, ok bool) {
	_, err := fmt.Sscanf(text, nameFormat, &name.epoch, &name.number)
	return name, err == nil && name.String() == text
}

func (n fileName) String() string { return fmt.Sprintf(nameFormat, n.epoch, n.number) }

func (n fileName) before(other fileName) bool {
	return cmp.Or(cmp.Compare(n.epoch, other.epoch), cmp.Compare(n.number, other.number)) < 0
}

// salt differs from one file to the next.
func (n fileName) salt() uint32 { return n.epoch<<20 + uint32(n.number) }

func newest(dir string) (last fileName, found bool, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name, ok := parseName(entry.Name()); ok && (!found || last.before(name)) {
			last, found = name, true
		}
	}
	return last, found, err
}

func makeDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(filepath.Clean(dir)))
}

// removeBefore deletes older files and their temporaries. A file that cannot be deleted is never read, and the next
// compaction tries again.
func removeBefore(dir string, current fileName) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name, ok := parseName(strings.TrimSuffix(entry.Name(), temporarySuffix)); ok && name.before(current) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
