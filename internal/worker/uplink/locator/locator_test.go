package locator

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

func TestTheLastAddressStandsInForAHungOrMissingFile(t *testing.T) {
	answers := make(chan *wire.Access, 1)
	l := New(func() (*wire.Access, error) {
		if access := <-answers; access != nil {
			return access, nil
		}
		return nil, fs.ErrNotExist
	})
	port := func() int {
		access, err := l.Access()
		if err != nil {
			t.Fatal(err)
		}
		return access.Port
	}
	answers <- &wire.Access{Port: 1}
	if first, hung := port(), port(); first != 1 || hung != 1 {
		t.Errorf("got %d, and %d while the file was hung", first, hung)
	}
	answers <- nil
	if got := port(); got != 1 {
		t.Errorf("got %d while the file was missing", got)
	}
	answers <- &wire.Access{Port: 2}
	for port() != 2 {
		time.Sleep(time.Millisecond)
	}
}

func TestOnlyADirectoryThatWasSeenOnAFileSystemThatIsStillThereCountsAsDeleted(t *testing.T) {
	d := directory{path: clusterdir.Dir(filepath.Join(t.TempDir(), "project", "cluster"))}
	deleted := func() bool {
		d.look(time.Now())
		d.look(time.Now().Add(time.Hour))
		return d.missingFor >= deletedAfter
	}
	if deleted() {
		t.Error("it was never seen")
	}
	if err := os.MkdirAll(d.path.Journal(), 0o700); err != nil || deleted() {
		t.Errorf("it is there: %v", err)
	}
	if err := os.RemoveAll(filepath.Dir(string(d.path))); err != nil || !deleted() {
		t.Errorf("it has gone: %v", err)
	}
	d.device++
	if deleted() {
		t.Error("its file system is not mounted")
	}
}
