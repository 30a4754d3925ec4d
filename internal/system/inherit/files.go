package inherit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The umask belongs to the whole process, which serves several jobs at once. So a job's file is made with
// no more than the job's mode, and is then given what this process's own umask has taken away.

// OpenFile is [os.OpenFile] with O_CREATE, as a task would do it under its umask.
func (l *Local) OpenFile(path string, flags int) (*os.File, error) {
	flags |= os.O_CREATE
	mode, missing := l.modeFor(path, 0o666)
	if missing == 0 {
		return os.OpenFile(path, flags, mode)
	}
	file, err := os.OpenFile(path, flags|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(path, flags, mode)
	}
	if err == nil {
		_ = file.Chmod(mode) // some file systems have no modes
	}
	return file, err
}

// MkdirAll is [os.MkdirAll] as a task would do it under its umask.
func (l *Local) MkdirAll(path string) error {
	path = filepath.Clean(path)
	_, err := os.Stat(path)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		if err := l.MkdirAll(parent); err != nil {
			return err
		}
	}
	mode, missing := l.modeFor(path, 0o777)
	if err == nil || os.Mkdir(path, mode) != nil {
		return os.MkdirAll(path, mode) // another task has made it, or this says what is in the way
	}
	info, err := os.Stat(path)
	if err == nil && missing != 0 {
		_ = os.Chmod(path, info.Mode()|missing) // with the setgid bit that it may have inherited
	}
	return err
}

// modeFor returns the mode of a new file or folder, and the part of it that this process's umask removes.
func (l *Local) modeFor(path string, full fs.FileMode) (mode, missing fs.FileMode) {
	if l.settings.Umask == own.Umask || hasDefaultACL(filepath.Dir(path)) {
		return full, 0
	}
	mode = full &^ fs.FileMode(l.settings.Umask)
	return mode, mode & fs.FileMode(own.Umask)
}

// hasDefaultACL reports whether a folder decides the modes of what is made in it, in place of any umask.
func hasDefaultACL(dir string) bool {
	size, err := unix.Getxattr(dir, "system.posix_acl_default", nil)
	return err == nil && size > 0
}
