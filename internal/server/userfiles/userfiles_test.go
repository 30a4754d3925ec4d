package userfiles

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
)

func TestANameNeverStandsForOtherBytes(t *testing.T) {
	var index Index
	path := filepath.Join(t.TempDir(), "file")
	write := func(text string) (name string) {
		err := os.WriteFile(path, []byte(text), 0o600)
		entries, _ := filetree.List(path, filetree.Options{})
		inputs := api.TaskInputs{Dir: filepath.Dir(path), Reads: []api.FileTree{{Path: "file", Entries: entries}}}
		if err := errors.Join(err, index.Name(&inputs)); err != nil {
			t.Fatal(err)
		}
		return entries[0].Value
	}
	first := write("first")
	begun, err := index.Open(first)
	if err != nil {
		t.Fatal(err)
	}
	defer begun.Close()
	if write("other") == first {
		t.Error("two contents have one name")
	}
	if text, err := io.ReadAll(begun); !errors.Is(err, ErrUnlisted) || len(text) > 0 {
		t.Errorf("a read of the changed file gave %q and %v", text, err)
	}
	if _, err := index.Open(first); !errors.Is(err, ErrUnlisted) {
		t.Errorf("opening the changed file gave %v", err)
	}
	if write("first") != first {
		t.Error("one content has two names")
	}
}
