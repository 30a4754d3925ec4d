// Package scratch is the worker's folder on the node, which a cleaner of /tmp may empty or remove at any time.
package scratch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Folder is the path of a worker's scratch folder.
type Folder string

// Make creates the folder and a path within it, unless they exist. Call it before each use. Other users may have seen
// the folder's name before it was removed, so Make refuses a folder that someone else has put in its place.
func (f Folder) Make(within string) error {
	info, err := os.Lstat(string(f))
	if err != nil {
		if err := os.MkdirAll(string(f), 0o700); err != nil {
			return fmt.Errorf("cannot make the worker's folder: %w; check $TMPDIR on this node", err)
		}
		info, err = os.Lstat(string(f))
	}
	// It was removed again at once. The slash lets [Folder.Lost] recognise this error.
	if err != nil {
		return fmt.Errorf("%s/: %w", f, err)
	}
	// It goes by the owner and not by the mode, as some file systems keep no modes.
	if !info.IsDir() || !mayOwn(info.Sys().(*syscall.Stat_t).Uid) {
		return fmt.Errorf("%s is no longer the worker's own folder; "+
			"start the worker again, with $TMPDIR set to a folder of yours", f)
	}
	if within == "" {
		return nil
	}
	return os.MkdirAll(filepath.Join(string(f), within), 0o700)
}

// mayOwn allows for file systems that show all files as root's or as nobody's.
func mayOwn(uid uint32) bool {
	const root, nobody = 0, 65534
	return int(uid) == os.Geteuid() || uid == root || uid == nobody
}

// Lost reports whether an error's text, from Go or Python, says that a file in the folder has gone.
func (f Folder) Lost(text string) bool {
	return strings.Contains(text, filepath.Base(string(f))+"/") &&
		strings.Contains(strings.ToLower(text), syscall.ENOENT.Error())
}

// Subfolder is a folder within the worker's, which is made on first use.
type Subfolder struct {
	In   Folder
	Name string
}

// Dir is the folder's path.
func (s *Subfolder) Dir() string { return filepath.Join(string(s.In), s.Name) }

// MakeDir makes the folder, unless it is there.
func (s *Subfolder) MakeDir() error { return s.In.Make(s.Name) }
