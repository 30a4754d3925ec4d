package clusterdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const parcelSuffix = ".parcel"

// parcels is where workers leave their results when they exit without a server.
func (d Dir) parcels() string { return d.path("parcels") }

// LeaveParcel stores what write writes, whole or not at all.
func (d Dir) LeaveParcel(name string, write func(io.Writer) error) error {
	// A directory that was deleted is not made again.
	if err := os.Mkdir(d.parcels(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	file, err := os.CreateTemp(d.parcels(), "draft")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), filepath.Join(d.parcels(), name+parcelSuffix)); err != nil {
		return err
	}
	return errors.Join(disk.SyncDir(d.parcels()), disk.SyncDir(string(d)))
}

// Parcels lists the parcels' paths.
func (d Dir) Parcels() []string {
	var paths []string
	entries, _ := os.ReadDir(d.parcels())
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == parcelSuffix {
			paths = append(paths, filepath.Join(d.parcels(), entry.Name()))
		}
	}
	return paths
}
