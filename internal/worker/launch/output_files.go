package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

// ownStreams are the paths that stand for the task's own streams. If the worker opened them, it would get its own.
var ownStreams = map[string]int{"/dev/stdout": 0, "/dev/stderr": 1}

// openOutput opens the files that --stdout and --stderr name, unless the attempt ends first.
func (l *Launch) openOutput() *task.Ending {
	if l.Command.Stdout == "" && l.Command.Stderr == "" {
		return nil
	}
	a := l.Attempt
	o := &opener{attempt: a, local: l.Step.Job.Local, cwd: l.outputDir(), staged: l.staged.OutputFiles()}
	o.paths = [2]string{l.Command.Stdout, l.Command.Stderr}
	if ending := a.UnlessStopped("its output file", o.openAll, o.undo); ending != nil {
		return ending
	}
	l.Output.files, l.Output.crossed = o.files, o.crossed
	a.Leftovers = append(a.Leftovers, o.leftovers...)
	if o.err != nil {
		return new(a.NotStarted(fmt.Errorf("cannot write the output: %w", o.err)))
	}
	return nil
}

// opener opens an attempt's output files. It may be left behind, so it changes only its own fields.
type opener struct {
	attempt *attempt.Attempt
	local   *inherit.Local
	cwd     string
	paths   [2]string
	staged  [2]string // the files that stand in for those of the paths that travel

	files     [2]*os.File
	crossed   [2]bool
	leftovers []string
	err       error
}

func (o *opener) openAll(ctx context.Context) {
	for i, path := range o.paths {
		switch stream, own := ownStreams[path]; {
		case own:
			o.crossed[i] = stream != i
		case path == "" || o.err != nil:
		case i == 1 && o.paths[0] != "" && program.Within(o.cwd, path) == program.Within(o.cwd, o.paths[0]):
			o.files[1] = o.files[0]
		case o.staged[i] != "":
			o.files[i], o.err = o.local.OpenFile(o.staged[i], appending)
		default:
			o.files[i], o.err = o.open(ctx, program.Within(o.cwd, path))
		}
	}
}

func (o *opener) undo() {
	for _, file := range o.files {
		_ = file.Close()
	}
	for _, path := range o.leftovers {
		_ = os.Remove(path)
	}
}

const appending = os.O_WRONLY | os.O_CREATE | os.O_APPEND

func (o *opener) open(ctx context.Context, path string) (*os.File, error) {
	if err := program.CheckDirectory(o.cwd); err != nil {
		return nil, err
	}
	if err := o.local.MkdirAll(filepath.Dir(path)); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if ctx.Err() != nil { // the file may belong to a later attempt by now
		return nil, ctx.Err()
	}
	regular := err == nil && info.Mode().IsRegular()
	// A path such as /dev/fd/3 leads to a file that someone else has opened, so that file must stay in its place.
	borrowed := strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/fd/")
	switch a := o.attempt; {
	case a.Again && a.Step.Resumes():
		return o.local.OpenFile(path, appending)
	case a.Again && a.Parts() == 1 && regular && !borrowed:
		return replaceFile(path, info.Mode().Perm())
	case a.Parts() == 1 || (err == nil && !regular):
		return o.local.OpenFile(path, appending|os.O_TRUNC)
	default:
		return o.openShared(path)
	}
}

// openShared opens a file that several nodes write. No node may empty a file that another is already writing. So all
// nodes append to a hidden file that is new with this attempt, and the lead links the wanted name to that file.
func (o *opener) openShared(path string) (*os.File, error) {
	a := o.attempt
	hidden := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%s.%d.%s", filepath.Base(path), a.Task.Job, a.Attempt))
	o.leftovers = append(o.leftovers, hidden)
	file, err := o.local.OpenFile(hidden, appending)
	if err != nil || !a.IsLead() {
		return file, err
	}
	_ = os.Remove(path)
	if err := os.Link(hidden, path); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// replaceFile puts a new file in the place of an earlier attempt's, because that attempt may still be writing.
func replaceFile(path string, mode os.FileMode) (*os.File, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(target) // if its folder forbids this, the file is emptied instead
	file, err := os.OpenFile(target, appending|os.O_TRUNC, mode)
	if err == nil {
		_ = file.Chmod(mode) // the worker's umask is not the job's, and some file systems have no modes
	}
	return file, err
}
