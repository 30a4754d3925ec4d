package clusterdir

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const savedResultsSuffix = ".parcel"

// savedResultsFolder is where a worker leaves its results if it must exit while no server runs. The folder's name is
// part of format 1.
func (d Dir) savedResultsFolder() string { return d.path("parcels") }

// SaveResults stores a worker's results under a name, completely or not at all.
func (d Dir) SaveResults(name string, write func(io.Writer) error) error {
	if err := disk.MakeDir(d.savedResultsFolder()); err != nil {
		return err
	}
	file, err := os.CreateTemp(d.savedResultsFolder(), "draft")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), filepath.Join(d.savedResultsFolder(), name+savedResultsSuffix)); err != nil {
		return err
	}
	return errors.Join(disk.SyncDir(d.savedResultsFolder()), disk.SyncDir(string(d)))
}

// SavedResults lists the files that [Dir.SaveResults] has stored.
func (d Dir) SavedResults() []string { return disk.List(d.savedResultsFolder(), savedResultsSuffix) }
