package valuecache

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

// server hands out blobs that hold their own name, and counts the fetches.
type server struct {
	fetches int
	failure error
}

func newCache(t *testing.T) (*Cache, *server) {
	s := &server{}
	fetch := func(_ context.Context, _ task.JobID, name, path string) error {
		s.fetches++
		return errors.Join(os.WriteFile(path, []byte(name), 0o600), s.failure)
	}
	return New(fetch, 1, scratch.Folder(t.TempDir()), "job", 0), s
}

func pin(t *testing.T, c *Cache, name string) string {
	t.Helper()
	path, err := c.Pin(t.Context(), task.Value{Blob: name})
	if text, _ := os.ReadFile(path); err != nil || string(text) != name {
		t.Fatalf("the file of %s holds %q: %v", name, text, err)
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestABlobIsFetchedOnceUnlessItsFileIsPurged(t *testing.T) {
	c, s := newCache(t)
	c.Unpin(pin(t, c, "a"))
	pin(t, c, "a")
	if s.fetches != 1 {
		t.Errorf("%d fetches before the purge", s.fetches)
	}
	_ = os.RemoveAll(c.Dir())
	pin(t, c, "a")
	if s.fetches != 2 {
		t.Errorf("%d fetches after the purge", s.fetches)
	}
}

func TestAFailedFetchLeavesNoFileAndIsTriedAgain(t *testing.T) {
	c, s := newCache(t)
	s.failure = errors.New("cut short")
	path, err := c.Pin(t.Context(), task.Value{Blob: "a"})
	if !errors.Is(err, s.failure) || exists(path) {
		t.Fatalf("got %v, or the file exists", err)
	}
	s.failure = nil
	pin(t, c, "a")
}

func TestOnlyOlderUnpinnedValuesAreEvicted(t *testing.T) {
	c, _ := newCache(t)
	c.once.limit = 0
	pinned, reused := pin(t, c, "pinned"), pin(t, c, "reused")
	c.Unpin(reused, pin(t, c, "reused"))
	older, newest := pin(t, c, "older"), pin(t, c, "newest")
	c.Unpin(older)
	c.Unpin(newest)
	for path, want := range map[string]bool{pinned: true, reused: true, older: false, newest: true} {
		if exists(path) != want {
			t.Errorf("%s exists: %t", path, !want)
		}
	}
}
