package origin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
)

// Arrival is what an attempt gives back. It waits under hidden names beside its places until all of it is there.
type Arrival struct {
	side   *Side
	local  *inherit.Local
	given  map[string]string
	drafts []draft
}

type draft struct {
	api.FileTree
	isOutputFile bool
	folder       string // which holds the tree, and is this draft's alone
}

func (d *draft) top() string { return filepath.Join(d.folder, "new") }

// Receive reads the files of some outputs. The caller must discard the arrival, also after an error.
func (s *Side) Receive(outputs *api.TaskOutputs, contents io.Reader) (*Arrival, error) {
	a := &Arrival{side: s, local: inherit.Resolve(s.attempt.Job.Settings, nil), given: outputs.Given}
	results, outputFiles := Outputs(s.task.Command)
	fill := func(entry *api.FileEntry, to *os.File) error {
		_, err := io.CopyN(to, contents, entry.Size)
		return err
	}
	for _, tree := range outputs.Trees {
		d := draft{FileTree: tree, isOutputFile: slices.Contains(outputFiles, tree.Path)}
		if !d.isOutputFile && !slices.Contains(results, tree.Path) {
			return a, fmt.Errorf("%q is not among the task's results and output files", tree.Path)
		}
		err := a.begin(&d)
		if err == nil {
			err = filetree.Unpack(d.top(), d.Entries, fill)
		}
		if err != nil {
			return a, fmt.Errorf("%s cannot be written: %w", tree.Path, withoutPath(err))
		}
	}
	// The sender looks at a file again after its last byte, and may then withdraw it.
	_, err := io.Copy(io.Discard, contents)
	return a, err
}

// withoutPath drops the hidden name of a draft, which would mean nothing to the user.
func withoutPath(err error) error {
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		return number
	}
	return err
}

// begin makes a draft's folder on the file system of its place. An output file inside a result waits beside it.
func (a *Arrival) begin(d *draft) (err error) {
	beside := a.side.task.Files.Place(cmp.Or(Around(a.side.task.Command, d.Path), d.Path))
	if d.isOutputFile && Around(a.side.task.Command, d.Path) == "" {
		// Other jobs may be giving back the same output file, and Install must not remove their drafts.
		beside = fmt.Sprint(a.outputPlace(d.Path), "-", a.side.attempt.ID.Job, "-", a.side.attempt.ID.Ordinal)
	}
	drafts := notestore.Drafts(beside)
	if err := a.local.MkdirAll(drafts); err != nil {
		return err
	}
	d.folder, err = os.MkdirTemp(drafts, "")
	if err == nil {
		a.drafts = append(a.drafts, *d)
	}
	return err
}

// outputPlace follows a link, as a task that opened the file would.
func (a *Arrival) outputPlace(path string) string {
	place, _ := filepath.EvalSymlinks(a.side.Path(path))
	return cmp.Or(place, a.side.task.Files.Place(path))
}

// Install renames everything into its place, the results first. It returns what the task's owner should be told.
// It may be repeated with a new arrival of the same outputs.
func (a *Arrival) Install() (remarks []string, err error) {
	for _, outputFiles := range []bool{false, true} {
		for _, d := range a.drafts {
			remark := ""
			switch {
			case d.isOutputFile != outputFiles:
			case d.isOutputFile:
				err = a.installOutputFile(&d)
			default:
				remark, err = a.installResult(&d)
			}
			if err != nil {
				return remarks, fmt.Errorf("%s cannot be put in its place: %w", d.Path, withoutPath(err))
			}
			if remark != "" {
				remarks = append(remarks, remark)
			}
		}
	}
	for _, d := range a.drafts {
		_ = filetree.Remove(filepath.Dir(d.folder)) // with the drafts that a killed server has left
	}
	return remarks, nil
}

func (a *Arrival) installOutputFile(d *draft) error {
	place := a.outputPlace(d.Path)
	info, err := os.Stat(place)
	if err == nil && !info.Mode().IsRegular() {
		return errors.New("something other than a file has that name")
	}
	if err == nil {
		_ = os.Chmod(d.top(), info.Mode().Perm()) // some file systems have no modes
	}
	return cmp.Or(a.local.MkdirAll(filepath.Dir(place)), os.Rename(d.top(), place))
}

// installResult deletes what is in the way only if that is what the attempt went on from, or is the result itself.
func (a *Arrival) installResult(d *draft) (remark string, _ error) {
	files := a.side.task.Files
	place := files.Place(d.Path)
	if _, err := os.Lstat(place); err != nil {
		return "", os.Rename(d.top(), place)
	}
	entries, err := a.side.listOutput(a.side.Path(d.Path))
	known := []string{"", a.given[d.Path], filetree.Stamp(d.Entries)}
	if err == nil && slices.Contains(known, filetree.Stamp(entries)) {
		return "", replace(place, d)
	}
	moved, err := files.MoveAside(d.Path)
	if err != nil {
		return "", err
	}
	remark = fmt.Sprintf("something else wrote to %s meanwhile, and that is now %s", d.Path, moved)
	return remark, os.Rename(d.top(), place)
}

// replace leaves the earlier tree in the draft's folder. Where the file system can swap two names, no crash can find
// the place empty.
func replace(place string, d *draft) error {
	if unix.Renameat2(unix.AT_FDCWD, d.top(), unix.AT_FDCWD, place, unix.RENAME_EXCHANGE) == nil {
		return nil
	}
	old := filepath.Join(d.folder, "old")
	if err := os.Rename(place, old); err != nil {
		return err
	}
	err := os.Rename(d.top(), place)
	if err != nil {
		_ = os.Rename(old, place)
	}
	return err
}

// Discard removes whatever has not been installed.
func (a *Arrival) Discard() {
	for _, d := range a.drafts {
		_ = filetree.Remove(d.folder)
		_ = syscall.Rmdir(filepath.Dir(d.folder)) // unless a later attempt is using it
	}
}
