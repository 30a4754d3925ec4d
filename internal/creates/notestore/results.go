package notestore

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
)

// Exists follows links, so one that leads nowhere is no result.
func (f *Files) Exists(path string) (bool, error) {
	_, err := os.Stat(f.Absolute(path))
	if filestate.Missing(err) {
		return false, nil
	}
	return err == nil, err
}

// walk visits a result and all that is in it. It follows a link only if that is the result itself.
func (f *Files) walk(path string, visit func(file string, info fs.FileInfo) error) error {
	root, err := filepath.EvalSymlinks(f.Absolute(path))
	if err != nil {
		return err
	}
	return filepath.Walk(root, func(file string, info fs.FileInfo, err error) error {
		if file != root && (filestate.Missing(err) || errors.Is(err, fs.ErrPermission)) {
			return nil // a file may be unreadable, or another task may have just removed it
		}
		if err != nil {
			return err
		}
		return visit(file, info)
	})
}

// Stamp covers names, sizes and times of change.
func (f *Files) Stamp(path string) (string, error) {
	sum := sha256.New()
	err := f.walk(path, func(_ string, info fs.FileInfo) error {
		_, err := fmt.Fprintln(sum, info.Name(), info.Size(), info.ModTime().UnixNano())
		return err
	})
	if filestate.Missing(err) {
		return "", nil
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil)), err
}

// MoveAside renames a result to PATH.partial. An older file of that name first gets a number, so nothing is deleted.
func (f *Files) MoveAside(path string) (string, error) {
	moved := f.resolve(path) + PartialSuffix
	if f.HideUnfinished {
		moved = hiddenName(f.resolve(path), hiddenPartialSuffix)
	}
	if err := renameKeeping(f.resolve(path), moved); err != nil {
		return "", err
	}
	return f.Short(path, moved), nil
}

// renameKeeping first gives a number to whatever has the new name.
func renameKeeping(from, to string) error {
	free := to
	for number := 1; taken(free); number++ {
		free = fmt.Sprint(to, ".", number)
	}
	if free != to {
		if err := os.Rename(to, free); err != nil {
			return err
		}
	}
	return os.Rename(from, to)
}

func taken(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// maxSyncs is how many files of a result are synced at once. A file system serves many of them with one commit.
const maxSyncs = 32

// Sync writes a result to its disk. A node that crashed could otherwise lose the data of a result that counts.
func (f *Files) Sync(path string) error {
	var syncing sync.WaitGroup
	turns, failures := make(chan struct{}, maxSyncs), make(chan error, 1)
	err := f.walk(path, func(name string, info fs.FileInfo) error {
		if !info.Mode().IsRegular() {
			return nil
		}
		turns <- struct{}{}
		syncing.Go(func() {
			defer func() { <-turns }()
			if err := disk.SyncFile(name); err != nil && !filestate.Missing(err) && !errors.Is(err, fs.ErrPermission) {
				select {
				case failures <- err:
				default: // the first failure is enough
				}
			}
		})
		return nil
	})
	syncing.Wait()
	close(failures)
	return cmp.Or(err, <-failures)
}
