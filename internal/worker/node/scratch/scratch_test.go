package scratch

import (
	"os"
	"path/filepath"
	"testing"
)

func TestARemovedFolderIsMadeAgainPrivate(t *testing.T) {
	f := Folder(filepath.Join(t.TempDir(), "worker"))
	_, missing := os.ReadFile(filepath.Join(string(f), "job", "value"))
	if !f.Lost(missing.Error()) || f.Lost("open /data/input: no such file or directory") {
		t.Error("Lost does not tell the folder's files from others")
	}
	if err := f.Make("job"); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(string(f)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("got %v and %v", info, err)
	}
}

func TestAnothersFolderInItsPlaceIsRefused(t *testing.T) {
	linked := filepath.Join(t.TempDir(), "worker")
	if err := os.Symlink(t.TempDir(), linked); err != nil {
		t.Fatal(err)
	}
	if Folder(linked).Make("job") == nil {
		t.Error("a link was followed")
	}
	foreign := t.TempDir()
	if os.Chown(foreign, os.Geteuid()+1, -1) == nil && Folder(foreign).Make("job") == nil {
		t.Error("another user's folder was used")
	}
}
