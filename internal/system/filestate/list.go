package filestate

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

// Missing reports whether an error says that a path does not exist.
func Missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Of lists a file or a folder, and follows links. It leaves out the paths in the folder for which ignore is true.
func Of(path string, ignore func(path string) bool) (*Files, error) {
	l, listed := lister{ignore: ignore}, time.Now()
	if err := l.add("", path); err != nil {
		return nil, err
	}
	return newFiles(l.entries, listed), nil
}

// From joins a path to a task's directory, which may have yet to be made. It leaves a ".." to the kernel, which knows
// about symbolic links, unless it leads out of a folder that is missing.
func From(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	for first, rest, _ := strings.Cut(path, "/"); first == ".."; first, rest, _ = strings.Cut(path, "/") {
		parent, name := filepath.Split(strings.TrimRight(dir, "/"))
		_, err := os.Stat(dir)
		if !Missing(err) || parent == "" || name == "." || name == ".." {
			break
		}
		dir, path = parent, rest
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

// OfPattern is [Of] for the matches of a glob pattern, which starts from a directory. If nothing matches, the error is
// [fs.ErrNotExist].
func OfPattern(dir, pattern string, ignore func(path string) bool) (*Files, error) {
	l, listed := lister{ignore: ignore}, time.Now()
	base, matches, err := Glob(dir, pattern)
	if err != nil {
		return nil, err
	}
	base = From(dir, base)
	for _, match := range matches {
		if err := l.addMember(match, base+"/"+match); err != nil {
			return nil, err
		}
	}
	if l.entries == nil {
		return nil, fs.ErrNotExist
	}
	return newFiles(l.entries, listed), nil
}

// Glob returns the folder with which a pattern begins, and the sorted matches as seen from that folder.
func Glob(dir, pattern string) (base string, matches []string, err error) {
	base, rest := doublestar.SplitPattern(pattern)
	matches, err = doublestar.Glob(os.DirFS(From(dir, base)), rest, doublestar.WithNoHidden())
	slices.Sort(matches)
	return base, matches, err
}

type lister struct {
	ignore  func(path string) bool
	entries []entry
	parents []fs.FileInfo // the folders that are being listed, to which a link may lead back
}

func (l *lister) add(name, path string) error {
	info, err := Stat(path)
	if err != nil {
		return err
	}
	l.entries = append(l.entries, entry{name, path, info})
	isSame := func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }
	if !info.IsDir() || slices.ContainsFunc(l.parents, isSame) {
		return nil
	}
	members, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	l.parents = append(l.parents, info)
	defer func() { l.parents = l.parents[:len(l.parents)-1] }()
	for _, member := range members {
		err := l.addMember(name+"/"+member.Name(), strings.TrimSuffix(path, "/")+"/"+member.Name())
		if err != nil {
			return err
		}
	}
	return nil
}

// addMember passes over what no task could read either, such as a link that leads nowhere.
func (l *lister) addMember(name, path string) error {
	if l.ignore(path) {
		return nil
	}
	err := l.add(name, path)
	if Missing(err) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ELOOP) {
		return nil
	}
	return err
}

// Stat is [os.Stat], but sees what another node has just written. An NFS client answers a stat from its cache for up
// to a minute, and asks the server only when the file is opened.
func Stat(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || !onNFS(path, info) {
		return info, err
	}
	file, err := os.Open(path)
	if err != nil {
		return os.Stat(path)
	}
	defer file.Close()
	return file.Stat()
}

// nfsDevices says for each device whether it is an NFS mount.
var nfsDevices sync.Map

func onNFS(path string, info fs.FileInfo) bool {
	device := info.Sys().(*syscall.Stat_t).Dev
	isNFS, known := nfsDevices.Load(device)
	if !known {
		var system unix.Statfs_t
		isNFS = unix.Statfs(path, &system) == nil && system.Type == unix.NFS_SUPER_MAGIC
		nfsDevices.Store(device, isNFS)
	}
	return isNFS.(bool)
}
