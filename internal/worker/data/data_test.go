package data

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
)

func write(t *testing.T, path string) {
	if err := os.WriteFile(path, []byte("value"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestALargeValueIsReadInPiecesAndRemovedLater(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	file := filepath.Join(t.TempDir(), "value")
	write(t, file)
	Keep(a, 0, nil, file)
	first, _ := a.LargeValues[0].ReadPiece(0, make([]byte, 3))
	last, _ := a.LargeValues[0].ReadPiece(3, make([]byte, 3))
	if string(first.Data)+string(last.Data) != "value" || first.Last || !last.Last {
		t.Errorf("got %+v and %+v", first, last)
	}
	if last.Blob != a.Product.Values[0].Blob || a.Leftovers[0] != file {
		t.Errorf("the attempt has %+v and %q", a.Product.Values, a.Leftovers)
	}
}

func TestAFetchWithNoServerIsAnInterruption(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	_, err := new(Pins).Pin(a, task.Value{Blob: "large"})
	if ending := a.NotStarted(err); ending.Cause != task.Interrupted {
		t.Errorf("got %+v", ending)
	}
}
