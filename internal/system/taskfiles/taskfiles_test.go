package taskfiles

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAMissingPathIsAFault(t *testing.T) {
	dir := t.TempDir()
	sif := filepath.Join(dir, "a.sif")
	if err := errors.Join(os.WriteFile(sif, nil, 0o600), os.Mkdir(filepath.Join(dir, "sources"), 0o700)); err != nil {
		t.Fatal(err)
	}
	for image, want := range map[string]string{"a.sif": sif, "ubuntu:24.04": "", "sources": ""} {
		if got, err := FindImage(image, "/nowhere", dir); got != want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", image, got, err, want)
		}
	}
	if _, err := FindImage("b.sif", dir); err == nil {
		t.Error("a missing file was accepted")
	}
}
