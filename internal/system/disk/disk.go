// Package disk makes files and their names survive a crash, on the file systems that clusters have.
package disk

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// SyncFile writes a file's data to its disk.
func SyncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(file.Sync(), file.Close())
}

// SyncDir writes the names in a directory to its disk. Some network and FUSE file systems cannot do that and offer
// nothing in its place, so their refusal is not an error.
func SyncDir(path string) error {
	err := SyncFile(path)
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EBADF) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// MakeDir makes a private folder, unless it exists. It makes none above it, and so does not bring back a cluster's
// directory that was deleted.
func MakeDir(path string) error {
	if _, err := os.Stat(path); err == nil { // even a needless mkdir locks the folder above, for as long as it takes
		return nil
	}
	if err := os.Mkdir(path, 0o700); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// List returns the paths of a folder's entries whose names have a suffix. A folder that cannot be read has none.
func List(dir, suffix string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
