// Package filetree copies a file or a folder from one host to another. [List] describes it, and [Unpack] makes it again
// from that description. The caller carries the contents of the files.
//
// Empty folders, permissions and times of modification survive. So does a symbolic link that leads to a place within
// the folder. Any other link would mean something else on the other host, so what it leads to is copied in its place.
package filetree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/task"
)

// MaxEntries bounds the files and folders of one tree, whose list is held in memory and sent in one message.
const MaxEntries = 200_000

// Options say what a listing leaves out. It always leaves out sockets, FIFOs and devices, which hold no data.
type Options struct {
	Ignore func(path string) bool
	// MarkUnreadable lists a link that leads nowhere in place of whatever no program could read. A program then fails
	// in the copy just if it would fail in the original.
	MarkUnreadable bool
}

const unreadableTarget = "sortie-could-not-read-the-original"

// List describes the file or the folder at a path, which may be a link to one.
func List(top string, options Options) ([]api.FileEntry, error) {
	info, err := filestate.Stat(top)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is neither a file nor a folder", top)
	}
	l := lister{Options: options, top: top}
	err = l.add(".", info)
	return l.entries, err
}

type lister struct {
	Options
	top     string
	entries []api.FileEntry
	parents []fs.FileInfo // the folders that are being listed, to which a link may lead back
}

func (l *lister) add(name string, info fs.FileInfo) error {
	if len(l.entries) >= MaxEntries {
		return fmt.Errorf("%s holds over %d files; pack them into an archive", l.top, MaxEntries)
	}
	switch {
	case info.Mode().IsRegular():
		l.entries = append(l.entries, entryOf(name, info))
	case info.IsDir():
		return l.addFolder(name, info)
	}
	return nil
}

func entryOf(name string, file fs.FileInfo) api.FileEntry {
	return api.FileEntry{Path: name, Mode: file.Mode().Perm(), Size: file.Size(), Modified: task.At(file.ModTime())}
}

// Matches reports whether a file is still as its entry says.
func Matches(entry *api.FileEntry, file fs.FileInfo) bool {
	return file.Mode().IsRegular() && file.Size() == entry.Size && task.At(file.ModTime()) == entry.Modified
}

func (l *lister) addFolder(name string, info fs.FileInfo) error {
	path := filepath.Join(l.top, name)
	if slices.ContainsFunc(l.parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return &fs.PathError{Op: "list", Path: path, Err: syscall.ELOOP}
	}
	members, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	l.entries = append(l.entries, api.FileEntry{Path: name, Mode: fs.ModeDir | info.Mode().Perm()})
	l.parents = append(l.parents, info)
	defer func() { l.parents = l.parents[:len(l.parents)-1] }()
	for _, member := range members {
		within := filepath.Join(name, member.Name())
		err := l.addMember(within, member.Type())
		unreadable := filestate.Missing(err) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ELOOP)
		switch {
		case err != nil && (!unreadable || !l.MarkUnreadable):
			return err
		case filestate.Missing(err) && member.Type() != fs.ModeSymlink: // it has just been deleted
		case err != nil:
			l.entries = append(l.entries, api.FileEntry{Path: within, Mode: fs.ModeSymlink, Link: unreadableTarget})
		}
	}
	return nil
}

func (l *lister) addMember(name string, kind fs.FileMode) error {
	path := filepath.Join(l.top, name)
	if l.Ignore != nil && l.Ignore(path) {
		return nil
	}
	if kind == fs.ModeSymlink {
		if target := l.targetWithin(name); target != "" {
			l.entries = append(l.entries, api.FileEntry{Path: name, Mode: fs.ModeSymlink, Link: target})
			return nil
		}
	}
	info, err := filestate.Stat(path)
	if err != nil {
		return err
	}
	return l.add(name, info)
}

// targetWithin returns a link's target if that means the same in a copy of the tree, and otherwise "".
func (l *lister) targetWithin(name string) string {
	link := filepath.Join(l.top, name)
	target, err := os.Readlink(link)
	target = filepath.Clean(target)
	if err != nil || !staysWithin(name, target) {
		return ""
	}
	// Other links on the way may make a target lead elsewhere than it reads.
	actual, actualErr := os.Stat(link)
	meant, meantErr := os.Stat(filepath.Join(l.top, filepath.Dir(name), target))
	if (actualErr != nil && meantErr != nil) || os.SameFile(actual, meant) {
		return target
	}
	return ""
}

// staysWithin wants a clean target, because that has ".." only at its start, where no other link can redirect it.
func staysWithin(link, target string) bool {
	return target == filepath.Clean(target) && !filepath.IsAbs(target) &&
		filepath.IsLocal(filepath.Join(filepath.Dir(link), target))
}

// Stamp is a digest of the names, sizes and times of the files and links in a tree. It is "" if there are none.
func Stamp(entries []api.FileEntry) string {
	var text []byte
	for _, entry := range entries {
		if !entry.Mode.IsDir() {
			text = fmt.Appendf(text, "%q %q %d %d\n", entry.Path, entry.Link, entry.Size, entry.Modified)
		}
	}
	if text == nil {
		return ""
	}
	return filestate.Digest(text)
}
