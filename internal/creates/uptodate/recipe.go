package uptodate

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/system/filestate"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Recipe is the [creates.Recipe] of one attempt.
type Recipe struct {
	Task
	// Maker is the task itself.
	Maker notestore.Maker
	// Verdict is that of the last check. It is zero if the results were not complete.
	Verdict Verdict
	// Remarks are what the task's owner should be told.
	Remarks []string

	record   notestore.Record // of the inputs as they were at the start
	lastLine string
}

// Progress is what a recipe has learned before its task starts.
type Progress struct {
	Reason  string
	Record  notestore.Record
	Checked []string // the results whose records were read
}

// Save returns what [Recipe.Restore] takes.
func (r *Recipe) Save() Progress {
	return Progress{r.Verdict.Reason, r.record, slices.Collect(maps.Keys(r.checked))}
}

// Restore lets a new recipe of the same attempt go on from where a saved recipe was.
func (r *Recipe) Restore(saved Progress) {
	r.Verdict.Reason, r.record, r.checked = saved.Reason, saved.Record, map[string]*notestore.Record{}
	for _, path := range saved.Checked {
		r.checked[path], _ = r.Files.Record(path) // without its record, an earlier result is kept
	}
}

// UpToDate checks the results.
func (r *Recipe) UpToDate() (upToDate bool, err error) {
	if err := r.checkDirectory(); err != nil {
		return false, err
	}
	r.Shared, r.checked = &Shared{}, map[string]*notestore.Record{} // so that neither Begin nor Record looks again
	r.Verdict, err = r.Check()
	return r.Verdict.Reason == "" && err == nil, err
}

// Skip returns the ending of an attempt that is not needed. It records the results that the user has made, so that
// later changes are noticed. A failure to do so is no fault, because the results may be in a read-only folder.
func (r *Recipe) Skip() task.Ending {
	for path, record := range r.Verdict.Found {
		record.Printed = r.Verdict.Making.LineLost
		_ = r.Files.AddRecord(path, record, r.Verdict.Making.LastLine)
	}
	return task.Skip(r.Verdict.Version, r.Verdict.Making)
}

// Begin looks at the inputs before the task starts, so that an input which changes while the task runs makes the result
// out of date. Its digest leaves out the programs, because a corrected program may go on from a checkpoint.
func (r *Recipe) Begin() (inputs string, err error) {
	if err := cmp.Or(r.checkDirectory(), r.checkMakers(), r.checkFinished()); err != nil {
		return "", err
	}
	r.record, err = r.describe()
	r.record.Maker, r.Shared = r.Maker, nil
	text := []byte(r.record.Command)
	if r.FollowsUpstream() {
		text = fmt.Append(text, r.Upstream.Digest)
	}
	for _, read := range r.record.Reads {
		text = append(text, read.Content...)
	}
	return filestate.Digest(text), err
}

// checkDirectory refuses a result that holds the directory in which the work starts, which would be hidden with it.
// The submitter checks that too, but not for every kind of task, and not through links.
func (r *Recipe) checkDirectory() error {
	dirs := []string{r.Files.RealDir()}
	if strings.Contains(r.Step.Cwd, "{") { // that directory is made for the task
		dirs = nil
	}
	if r.Step.Cwd != "" {
		dirs = append(dirs, (&notestore.Files{Dir: r.Job.Cwd}).RealDir())
	}
	for _, path := range r.Command.Creates {
		folder := strings.TrimSuffix(r.Files.Place(path), "/") + "/"
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(dir+"/", folder) }) {
			return fmt.Errorf("its result %s holds the directory in which the work starts; "+
				"name a file or a folder that the task makes", path)
		}
	}
	return nil
}

// checkMakers refuses to replace what another task of the same job has made. Calls may do so, because one executor can
// serve a whole notebook.
func (r *Recipe) checkMakers() error {
	for path, record := range r.checked {
		sameJob := record != nil && record.Maker.Job == r.Maker.Job && r.Step.Source != task.Calls
		if sameJob && record.Maker.Ordinal != r.Maker.Ordinal {
			return fmt.Errorf("another task of this job has made %s; give each task a path of its own", path)
		}
	}
	return nil
}

// Succeeded must be called before [Recipe.Record]. It returns the version of the new results.
func (r *Recipe) Succeeded(making task.Making, readStdin bool) task.Version {
	r.record.Version = task.Version(time.Now().UnixNano())
	r.record.Took, r.record.PeakMem, r.lastLine = making.Took, making.PeakMem, making.LastLine
	if readStdin || r.stdin() == noStdin {
		r.record.Stdin = r.stdin()
	}
	return r.record.Version
}

// Record deletes the hidden result only if it is just as a task left it.
func (r *Recipe) Record(path string) error {
	if err := r.Files.Sync(path); err != nil {
		return err
	}
	if err := r.Files.HidePartials(path); err != nil {
		return err
	}
	result, err := filestate.Of(r.Files.Place(path), notestore.IsOwn)
	if err != nil {
		return err
	}
	record := r.record
	record.Result, record.Count = result.State(), result.Count()
	hidden, replaces := r.Files.Hidden(path)
	earlier := r.checked[path]
	if replaces && earlier == nil { // otherwise no log need be read, which keeps a first run quick
		earlier, _ = r.Files.Record(path)
	}
	if earlier != nil {
		record.Time = earlier.Time
	}
	if err := r.Files.AddRecord(path, record, r.lastLine); err != nil || !replaces {
		return err
	}
	if earlier != nil && !earlier.ByHand && isAsRecorded(hidden, earlier) {
		_ = os.RemoveAll(hidden) // if that fails, the next hiding gives it a number
		return nil
	}
	if syscall.Rmdir(hidden) == nil { // an empty folder is not worth keeping
		return nil
	}
	kept, err := r.Files.Keep(path)
	r.Remarks = append(r.Remarks, fmt.Sprintf("the earlier %s was made or changed by something else, "+
		"so it is kept as %s", path, kept))
	return err
}

func isAsRecorded(path string, record *notestore.Record) bool {
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink != 0 {
		return true // to delete a link loses no data
	}
	files, err := filestate.Of(path, notestore.IsOwn)
	return err == nil && files.Same(record.Result)
}

// Recorded reports whether a task has made a path before.
func (r *Recipe) Recorded(path string) bool {
	record, _ := r.Files.Record(path)
	return record != nil
}

// Hide moves a complete result out of the way.
func (r *Recipe) Hide(path string) error { return r.Files.Hide(path) }

// StillHidden says where the earlier results are after a failure. They stay there, because a later step would take them
// for results of this task.
func (r *Recipe) StillHidden() (remarks []string) {
	for _, path := range r.Command.Creates {
		if hidden, exists := r.Files.Hidden(path); exists {
			remarks = append(remarks, fmt.Sprintf("the earlier %s is hidden as %s", path, r.Files.Short(path, hidden)))
		}
	}
	return remarks
}
