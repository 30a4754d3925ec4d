package journal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, dir string, epoch uint32, snapshot string, commits ...string) *Journal {
	t.Helper()
	j, err := Create(dir, epoch, []byte(snapshot))
	must(t, err)
	t.Cleanup(func() { _ = j.Close() })
	for _, commit := range commits {
		must(t, j.Commit([]byte(commit)))
	}
	return j
}

// payloads returns the snapshot and then the commits.
func payloads(dir string) ([]string, error) {
	var all []string
	keep := func(payload []byte) error {
		all = append(all, string(payload))
		return nil
	}
	err := Read(dir, keep, keep)
	return all, err
}

func expect(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got, err := payloads(dir); err != nil || !slices.Equal(got, want) {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func expectFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Fatalf("files are %q, want %q", got, want)
	}
}

func TestCommitsFollowTheLatestSnapshot(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "journal")
	expect(t, dir)
	j := create(t, dir, 1, "", "a", "", "b")
	expect(t, dir, "", "a", "b")
	must(t, j.Compact([]byte("ab"))())
	must(t, j.Commit([]byte("c")))
	must(t, j.Close())
	expect(t, dir, "ab", "c")
	expectFiles(t, dir, "1-2.log")
	if err := j.Commit([]byte("d")); !errors.Is(err, os.ErrClosed) {
		t.Errorf("commit after close: %v", err)
	}
	create(t, dir, 1, "abc")
	expectFiles(t, dir, "1-3.log")
}

func TestOnlyTheOwnerCanRead(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "journal")
	create(t, dir, 1, "s")
	for path, want := range map[string]os.FileMode{dir: 0o700, filepath.Join(dir, "1-1.log"): 0o600} {
		info, err := os.Stat(path)
		must(t, err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has mode %o, want %o", path, got, want)
		}
	}
}

func TestDeposedWriterIsIgnored(t *testing.T) {
	dir := t.TempDir()
	superseded := create(t, dir, 9, "old")
	current := create(t, dir, 10, "new", "a")
	must(t, superseded.Commit([]byte("late")))
	must(t, superseded.Compact([]byte("later"))())
	expect(t, dir, "new", "a")
	must(t, current.Compact([]byte("newer"))())
	expectFiles(t, dir, "10-2.log")
	if _, err := Create(dir, 9, nil); err == nil || !strings.Contains(err.Error(), "already at epoch 10") {
		t.Errorf("create with an old epoch: %v", err)
	}
}

func TestOnlyOlderTemporariesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"1-7.log.tmp", "2-1.log.tmp", "3-1.log.tmp", "1-1.log.bak"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.Repeat("unfinished", 9)), 0o600))
	}
	expect(t, dir)
	create(t, dir, 2, "s", "a")
	expect(t, dir, "s", "a")
	expectFiles(t, dir, "1-1.log.bak", "2-1.log", "3-1.log.tmp")
}

func TestCommitsDuringACompactionAreKept(t *testing.T) {
	dir := t.TempDir()
	j := create(t, dir, 1, "", "a")
	finish, want := j.Compact([]byte("A")), []string{"A", "b"}
	must(t, j.Commit([]byte("b")))
	expect(t, dir, "", "a", "b") // as a crash would leave it
	finished := make(chan error)
	go func() { finished <- finish() }()
	for i := range 20 {
		want = append(want, strconv.Itoa(i))
		must(t, j.Commit([]byte(strconv.Itoa(i))))
	}
	must(t, <-finished)
	expect(t, dir, want...)
	expectFiles(t, dir, "1-2.log")
}

func TestOvergrown(t *testing.T) {
	for snapshot, limit := range map[int]int{10: 4 << 20, 5 << 20: 5 << 20} {
		j, err := Create(t.TempDir(), 1, make([]byte, snapshot))
		must(t, err)
		must(t, j.Commit(make([]byte, limit-frameHeaderSize)))
		atLimit := j.Growth() > 0
		must(t, j.Commit([]byte{1}))
		past := j.Growth() > 0
		must(t, j.Compact(nil)())
		if atLimit || !past || j.Growth() > 0 {
			t.Errorf("snapshot of %d: %t at the limit, %t past it, %t compacted", snapshot, atLimit, past,
				j.Growth() > 0)
		}
		must(t, j.Close())
	}
}

func TestAJournalGoesOnAfterAFullDisk(t *testing.T) {
	failures := map[string]func(j *Journal) error{
		"commit": func(j *Journal) error {
			full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
			must(t, err)
			roomy := j.file
			j.file = full
			defer func() { j.file = roomy; must(t, full.Close()) }()
			return j.Commit([]byte("b"))
		},
		"compact": func(j *Journal) error {
			must(t, os.Symlink("/dev/full", filepath.Join(j.dir, "1-2.log.tmp")))
			return j.Compact([]byte("sa"))()
		},
	}
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			j := create(t, dir, 1, "s", "a")
			if err := fail(j); !errors.Is(err, unix.ENOSPC) {
				t.Errorf("on a full disk: %v", err)
			}
			expect(t, dir, "s", "a")
			must(t, j.Commit([]byte("b")))
			must(t, j.Close())
			expect(t, dir, "s", "a", "b")
			expectFiles(t, dir, "1-1.log")
		})
	}
}

func TestNoCommitGoesToAFileThatANewerOneMayHide(t *testing.T) {
	dir := t.TempDir()
	j := create(t, dir, 1, "s", "a")
	// This makes the rename fail, and leaves something of the new name that cannot be removed yet.
	obstacle := filepath.Join(dir, "1-2.log", "file")
	must(t, os.MkdirAll(obstacle, 0o700))
	if j.Compact([]byte("sa"))() == nil || j.Commit([]byte("b")) == nil {
		t.Fatal("a commit was acknowledged beside a newer file")
	}
	must(t, os.Remove(obstacle))
	must(t, j.Commit([]byte("b")))
	expect(t, dir, "s", "a", "b")
}

func TestAJournalRestartsFromASnapshot(t *testing.T) {
	dir := t.TempDir()
	j := create(t, dir, 1, "s", "a")
	j.Restart([]byte("sab"))
	must(t, j.Commit([]byte("c")))
	expect(t, dir, "sab", "c")
	expectFiles(t, dir, "1-3.log")
}

func TestASnapshotSpansFrames(t *testing.T) {
	defer func(part int) { snapshotPart = part }(snapshotPart)
	snapshotPart = 4
	for size := range 14 {
		dir, snapshot := t.TempDir(), "0123456789abcdef"[:size]
		create(t, dir, 1, snapshot, "four", "a")
		expect(t, dir, snapshot, "four", "a")
	}
}

func TestAPurgedJournalIsWrittenAnew(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "journal")
	j := create(t, dir, 1, "s", "a")
	there := !j.Missing()
	must(t, os.RemoveAll(dir))
	if !there || !j.Missing() {
		t.Fatalf("found before the purge: %t, and after it: %t", there, !j.Missing())
	}
	must(t, j.Compact([]byte("sa"))())
	must(t, j.Commit([]byte("b")))
	expect(t, dir, "sa", "b")
}

func TestReadReportsWhatItCannotUse(t *testing.T) {
	dir := t.TempDir()
	create(t, dir, 1, "s", "a")
	refusal := errors.New("unknown record")
	err := Read(dir, func([]byte) error { return nil }, func([]byte) error { return refusal })
	if !errors.Is(err, refusal) || !strings.Contains(err.Error(),
		filepath.Join(dir, "1-1.log")+" is damaged at byte 37 (replay commit 1") {
		t.Errorf("refused commit: %v", err)
	}
	must(t, os.Symlink("nowhere", filepath.Join(dir, "2-1.log")))
	if _, err := payloads(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("dangling link: %v", err)
	}
}

func TestReadBesideAWriter(t *testing.T) {
	const last = 300
	dir := t.TempDir()
	j := create(t, dir, 1, "0")
	done := make(chan error, 1)
	go func() {
		var err error
		for n := 1; n <= last && err == nil; n++ {
			write := j.Commit
			if n%3 == 0 {
				write = func(snapshot []byte) error { return j.Compact(snapshot)() }
			}
			err = write([]byte(strconv.Itoa(n)))
		}
		done <- err
	}()
	for len(done) == 0 {
		got, err := payloads(dir)
		if err != nil || len(got) == 0 {
			t.Errorf("read %q, %v", got, err)
			break
		}
		first, _ := strconv.Atoi(got[0])
		if first%3 != 0 || got[len(got)-1] != strconv.Itoa(first+len(got)-1) {
			t.Errorf("read %q, which the journal never held", got)
		}
	}
	must(t, <-done)
	expect(t, dir, strconv.Itoa(last))
}
