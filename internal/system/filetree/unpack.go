package filetree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/api"
)

// Fill writes the content of an entry to its new file. It is called for each file that is not empty, in their order.
type Fill func(entry *api.FileEntry, to *os.File) error

// Unpack makes a tree at a path that does not exist, in a folder that does. Whatever the entries say, it writes nothing
// outside the tree, and makes no link that leads out of it. After an error, part of the tree may be there.
func Unpack(top string, entries []api.FileEntry, fill Fill) error {
	if err := check(entries); err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(top))
	if err != nil {
		return err
	}
	defer root.Close()
	for i := range entries {
		entry := &entries[i]
		name := filepath.Join(filepath.Base(top), entry.Path)
		switch entry.Mode.Type() {
		case fs.ModeDir:
			err = makeFolder(root, name, entry.Mode.Perm())
		case fs.ModeSymlink:
			err = root.Symlink(entry.Link, name)
		default:
			err = makeFile(root, name, entry, fill)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func check(entries []api.FileEntry) error {
	if len(entries) == 0 || entries[0].Path != "." || entries[0].Mode.Type() == fs.ModeSymlink {
		return errors.New("the list of files does not begin with a file or a folder")
	}
	folders := map[string]bool{".": entries[0].Mode.IsDir()}
	for _, entry := range entries[1:] {
		name := entry.Path
		inFolder := filepath.IsLocal(name) && name == filepath.Clean(name) && folders[filepath.Dir(name)]
		if !inFolder || (entry.Mode.Type() == fs.ModeSymlink && !staysWithin(name, entry.Link)) {
			return fmt.Errorf("%q leads out of its folder", name)
		}
		folders[name] = entry.Mode.IsDir()
	}
	return nil
}

// makeFolder leaves the folder open to its owner, who has yet to fill it and may have to remove it.
func makeFolder(root *os.Root, name string, mode fs.FileMode) error {
	mode |= 0o700
	if err := root.Mkdir(name, mode); err != nil {
		return err
	}
	info, err := root.Stat(name)
	if err == nil && info.Mode().Perm() != mode {
		_ = root.Chmod(name, mode|info.Mode()&fs.ModeSetgid) // some file systems have no modes
	}
	return err
}

func makeFile(root *os.Root, name string, entry *api.FileEntry, fill Fill) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if entry.Size > 0 {
		err = fill(entry, file)
	}
	_ = file.Chmod(entry.Mode.Perm()) // some file systems have no modes
	err = errors.Join(err, file.Close())
	if err == nil {
		_ = root.Chtimes(name, entry.Modified.Time(), entry.Modified.Time()) // and some keep their own times
	}
	return err
}

// ErrChanged says that a file is no longer as it was listed.
var ErrChanged = errors.New("it changed while it was being copied")

// Copy writes the content of an entry of the tree at a path. It fails if the file has changed since it was listed.
func Copy(to io.Writer, top string, entry *api.FileEntry) error {
	path := filepath.Join(top, entry.Path)
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(to, file, entry.Size)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	info, statErr := file.Stat()
	if statErr == nil && (err != nil || !Matches(entry, info)) {
		return fmt.Errorf("%s: %w", path, ErrChanged)
	}
	return statErr
}

// Remove is [os.RemoveAll] for a tree in which a task may have made folders read-only.
func Remove(top string) error {
	if os.RemoveAll(top) == nil {
		return nil
	}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // if this fails, so does the removal
		}
		return nil
	})
	return os.RemoveAll(top)
}

// Holds reports whether a path is the top of a tree or inside it, going by their clean spellings.
func Holds(top, path string) bool {
	within, err := filepath.Rel(top, path)
	return err == nil && filepath.IsLocal(within)
}
