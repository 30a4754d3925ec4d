// Package disk makes files and their names survive a crash, on the file systems that clusters have.
package disk

import (
	"cmp"
	"errors"
	"os"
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
