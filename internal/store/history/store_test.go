package history

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, epoch uint32, last protocol.Segment) *Store {
	t.Helper()
	s, err := OpenStore(dir, epoch, last, true)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func expect(t *testing.T, s *Store, entries map[protocol.Ref][]byte) {
	t.Helper()
	for place, want := range entries {
		if got, err := s.Read(place); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("entry %x: %d bytes, not %d: %v", place, len(got), len(want), err)
		}
	}
}

func TestEntriesOutliveTheirServer(t *testing.T) {
	dir, entries := t.TempDir(), map[protocol.Ref][]byte{}
	for epoch := range uint32(3) {
		s := open(t, dir, epoch+1, 0)
		for i, size := range []int{1, 248, readAhead - headerSize, readAhead, sharedBytesOfJob, 5} {
			entry := bytes.Repeat([]byte{byte(i)}, size)
			entries[s.Append(1, Kind(i%2), entry)] = entry
		}
		expect(t, s, entries)
		must(t, s.Sync())
		expect(t, s, entries)
	}
}

func TestDamageIsNamed(t *testing.T) {
	dir := t.TempDir()
	s, path := open(t, dir, 1, 0), filepath.Join(dir, "000001-1.seg")
	place := s.Append(1, Output, []byte("some output"))
	must(t, s.Sync())
	sound, _ := os.ReadFile(path)
	for position := range sound {
		damaged := bytes.Clone(sound)
		damaged[position] ^= 0x40
		must(t, os.WriteFile(path, damaged, 0o600))
		if _, err := s.Read(place); err == nil || !strings.Contains(err.Error(), path+" at byte 0") {
			t.Fatalf("damage at byte %d: %v", position, err)
		}
	}
}

func TestAFailedSyncKeepsItsEntries(t *testing.T) {
	dir := t.TempDir()
	s, path := open(t, dir, 1, 0), filepath.Join(dir, "000001-1.seg")
	must(t, os.Symlink("/dev/full", path))
	entries := map[protocol.Ref][]byte{s.Append(1, Output, []byte("first")): []byte("first")}
	if err := s.Sync(); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("on a full disk: %v", err)
	}
	entries[s.Append(1, Output, []byte("second"))] = []byte("second")
	expect(t, s, entries)
	must(t, os.Remove(path))
	must(t, s.Sync())
	if backlog, _ := s.Backlog(); backlog != 0 {
		t.Errorf("%d bytes are left in memory", backlog)
	}
	expect(t, open(t, dir, 2, 0), entries)
}

func TestAPurgedEntryIsNeverTakenForAnother(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "output")
	s := open(t, dir, 1, 0)
	purged := s.Append(1, Output, []byte("old"))
	must(t, s.Sync())
	must(t, os.RemoveAll(dir))
	// One server goes on with the segment, and the next starts from the journal's last.
	for _, s := range []*Store{open(t, dir, 2, purged.Segment()), s} {
		place := s.Append(2, Output, []byte("new"))
		must(t, s.Sync())
		expect(t, s, map[protocol.Ref][]byte{place: []byte("new")})
		if entry, err := s.Read(purged); !errors.Is(err, ErrGone) {
			t.Errorf("read %q, %v", entry, err)
		}
	}
}

func TestSmallJobsShareAndLargeOnesDoNot(t *testing.T) {
	dir := t.TempDir()
	s, kept, used := open(t, dir, 1, 0), map[protocol.Ref][]byte{}, map[protocol.Segment]task.JobID{}
	for job := task.JobID(2); job < 100; job++ {
		place := s.Append(job, Output, []byte("small"))
		kept[place], used[place.Segment()] = []byte("small"), 0
		s.Append(1, Output, make([]byte, 100<<10))
	}
	must(t, s.Sync())
	if unused := s.Unused(used); len(used) != 1 || unused != nil {
		t.Fatalf("the small jobs use %v, and %v may go while the large one runs", used, unused)
	}
	s.EndJob(1)
	must(t, s.Remove(s.Unused(used)))
	if sizes := open(t, dir, 2, 0).Sizes(); len(sizes) != 1 || sizes[1] > 2*sharedBytesOfJob {
		t.Errorf("without the large job there is %v", sizes)
	}
	expect(t, s, kept)
}
