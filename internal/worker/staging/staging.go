// Package staging brings an attempt's inputs to its node, and gives its results and output files back. Start with
// [For], and then read [Files.Begin] and [Files.Return].
//
// Files travel if the worker shares none with the submitter, or if the task asks for --scratch. They come from an
// [origin.Side], which is at the server in the first case and in this process in the second. A task that is given any
// file runs in a fresh folder. Any other task runs in its usual directory, where its user may have put files for it.
package staging

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/creates/origin"
	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/results"
)

// Submitted is a job and a step as the server has sent them, before the worker has adapted them to its node.
type Submitted struct {
	Job  *task.Job
	Step *task.Step
}

// Files are the files of one attempt that travel. They are nil if it has none, and the methods then do nothing.
type Files struct {
	attempt     *attempt.Attempt
	task        uptodate.Task
	cwd, jobCwd string // where the task would run if nothing travelled
	request     api.FileTask
	source      source
	viaServer   bool

	results     []string // the paths that the task makes, and that come back
	outputFiles []string // the output files that come back

	folder *folder
	// claimed is the claim on the submitter's side. Cleared holds the same paths on the node, if the task runs in its
	// usual directory.
	claimed, cleared *results.Results
	atServer         *serverClaim // nil unless the server holds the claim
	started          bool
	// returned says that the results are on the submitter's side. Stranded says that the task ended well, but that its
	// files could not be brought there.
	returned, stranded bool
}

// CheckReads refuses a task whose files travel, and that would not get the results of a step that it waits for. It
// might find none or some of them, and succeed even so.
func CheckReads(step *task.Step, command *template.Command) error {
	if step.ReadsFrom == "" || (filepath.IsAbs(command.Cwd) && !step.Scratch) {
		return nil
	}
	return fmt.Errorf("it waits for step %s, but gets that step's results only if it names them; "+
		"give it a reads key with the files that it needs", step.ReadsFrom)
}

// For returns nil if no file of an attempt can travel. It touches no file.
func For(a *attempt.Attempt, t uptodate.Task, submitted Submitted, cwd, jobCwd string) *Files {
	command := t.Command
	viaServer := a.Host.OwnEnv && !filepath.IsAbs(command.Cwd)
	made, outputFiles := origin.Outputs(command)
	reads := slices.ContainsFunc(command.Reads, func(read template.Read) bool { return origin.Travels(read.Path) })
	namesFiles := len(made)+len(outputFiles) > 0 || reads
	if !t.Step.Scratch && (!viaServer || (!namesFiles && !t.MayNameRelativeProgram())) {
		return nil
	}
	f := &Files{attempt: a, task: t, cwd: cwd, jobCwd: jobCwd, viaServer: viaServer}
	f.results, f.outputFiles, f.folder = made, outputFiles, &folder{dir: cwd}
	if viaServer {
		f.request, f.source = describe(a, &t, submitted), server{a}
		return f
	}
	f.request, f.source = describe(a, &t, Submitted{t.Job, t.Step}), sharedDisk{a}
	f.request.Step.Container = "" // the image is used where it is
	// An output file can be written in its place, where its user can watch it, unless a result will replace that place.
	f.outputFiles = slices.DeleteFunc(outputFiles, func(path string) bool { return origin.Around(command, path) == "" })
	return f
}

func describe(a *attempt.Attempt, t *uptodate.Task, submitted Submitted) api.FileTask {
	job, step := submitted.Job, *submitted.Step
	step.Setup, step.Function = task.Value{}, task.Value{}
	return api.FileTask{
		ID: a.Task, Attempt: uint64(a.Attempt), Step: step, Item: t.Item, Ranks: t.Ranks,
		Job:        task.Job{Cwd: job.Cwd, Env: job.Env, Settings: job.Settings, Stdin: job.Stdin},
		CallDigest: t.CallDigest, Upstream: t.Upstream, Force: t.Force, Again: a.Again, AfterLoss: a.AfterLoss,
	}
}

// Begin claims the attempt's results and fetches its inputs. It returns an ending if the attempt need not start, or
// cannot. Either way the caller must conclude the results, between [Files.Return] and [Files.Close].
func (f *Files) Begin() (*results.Results, *task.Ending) {
	creates := f.task.Command.Creates
	staysOnNode := f.viaServer && !slices.ContainsFunc(creates, origin.Travels)
	var ending *task.Ending
	if !staysOnNode {
		f.claimed, ending = f.claim()
	}
	if ending == nil {
		ending = f.fetch()
	}
	if ending == nil && staysOnNode {
		t := f.task
		t.InFreshFolder = f.Fresh()
		f.claimed, ending = results.Claim(f.attempt, t, f.Dir(), f.jobCwd)
	}
	f.claimed.MadeIn(f.Dir(), f.made())
	f.started = ending == nil
	return f.claimed, ending
}

// made lists the --creates paths that the task makes by itself, which are all but its output files that travel.
func (f *Files) made() []string {
	return slices.DeleteFunc(slices.Clone(f.task.Command.Creates), func(path string) bool {
		return slices.Contains(f.outputFiles, filepath.Clean(path))
	})
}

func (f *Files) claim() (*results.Results, *task.Ending) {
	a, creates := f.attempt, f.task.Command.Creates
	if !f.viaServer {
		return results.Claim(a, f.task, f.cwd, f.jobCwd)
	}
	if slices.ContainsFunc(creates, filepath.IsAbs) {
		return nil, new(a.NotStarted(errors.New("its pool shares no files with you, so a relative result comes back " +
			"and an absolute result stays on the node; give only one kind with --creates")))
	}
	if a.IsLead() {
		var found map[string]string
		var err error
		ending := a.UnlessStopped(f.cwd, func(context.Context) { found, err = f.findOnNode() }, nil)
		if ending == nil && err != nil {
			ending = new(a.NotStarted(err))
		}
		if ending != nil {
			return nil, ending
		}
		f.request.OnNode = found
	}
	f.atServer = &serverClaim{attempt: a, task: f.request}
	return results.Hold(a, f.atServer, f.cwd, creates)
}

// findOnNode returns digests of the node's own files that decide the results.
func (f *Files) findOnNode() (map[string]string, error) {
	t := f.task
	t.Files, t.Command = &notestore.Files{Dir: f.cwd}, new(*t.Command)
	t.Command.Reads = slices.DeleteFunc(slices.Clone(t.Command.Reads), func(read template.Read) bool {
		return origin.Travels(read.Path)
	})
	reads, err := t.Reads()
	found := map[string]string{}
	for _, source := range append(reads, t.Programs()...) {
		found[source.Path] = source.Content
	}
	return found, err
}

// maxListings is how often the inputs are listed, if they change or the server restarts while they are on their way.
const maxListings = 4

// fetch makes the attempt's folder.
func (f *Files) fetch() *task.Ending {
	a := f.attempt
	defer transferring(a, "its input files are on their way")()
	for listings := 1; ; listings++ {
		var inputs api.TaskInputs
		var err error
		list := func(ctx context.Context) { inputs, err = f.source.inputs(ctx, &f.request) }
		ending := a.UnlessStopped("the list of its input files", list, nil)
		if ending == nil && err == nil {
			ending, err = f.enter(&inputs)
		}
		switch {
		case ending != nil || err == nil:
			return ending
		case listings == maxListings || !errors.As(err, new(staleListing)):
			return new(a.NotStarted(err))
		}
	}
}

// enter chooses where the task runs, and puts its inputs there.
func (f *Files) enter(inputs *api.TaskInputs) (*task.Ending, error) {
	a, fresh := f.attempt, f.task.Step.Scratch || len(inputs.Reads) > 0
	if !fresh && len(f.results) > 0 && a.IsLead() && f.cleared == nil {
		if ending := f.clear(); ending != nil {
			return ending, nil
		}
	}
	made := &folder{dir: f.cwd, fresh: fresh}
	plan := layout{
		attempt: a, command: f.task.Command, inputs: inputs, source: f.source,
		results: f.results, outputFiles: f.outputFiles,
	}
	if !f.viaServer {
		plan.imageDirs = []string{f.cwd, f.jobCwd}
	}
	var err error
	fill := func(ctx context.Context) { err = plan.make(ctx, made) }
	if ending := a.UnlessStopped("its input files", fill, made.discard); ending != nil {
		return ending, nil
	}
	if err != nil {
		_ = a.TryFiles(made.root, func() error { made.discard(); return nil })
		return nil, err
	}
	f.folder = made
	return nil, nil
}

// clear takes the results' paths on the node. If the submitter's claim shows at one, the two places are one, as on
// hosts that mount the user's home. That result is then made in its place, and need not travel.
func (f *Files) clear() (ending *task.Ending) {
	a := f.attempt
	all := slices.Clone(f.results)
	apart, err := attempt.UnlessHung(a, f.cwd, func() ([]string, error) {
		return slices.DeleteFunc(all, func(path string) bool { return isClaimed(a, f.cwd, path) }), nil
	})
	if err != nil {
		return new(a.NotStarted(err))
	}
	f.results = apart
	if len(apart) == 0 {
		return nil
	}
	t := f.task
	t.Command = new(*t.Command)
	t.Command.Creates, t.Command.Reads = f.results, nil
	f.cleared, ending = results.Clear(a, t, f.cwd, f.jobCwd)
	return ending
}

// isClaimed reports whether an attempt holds a path as this node sees it.
func isClaimed(a *attempt.Attempt, dir, path string) bool {
	note, _ := (&notestore.Files{Dir: dir}).Note(path)
	return note != nil && note.Owner.Cluster == a.Host.Link.Cluster().ID && note.Owner.Attempt == uint64(a.Attempt)
}

// Dir is where the task runs.
func (f *Files) Dir() string { return f.folder.dir }

// Fresh reports whether the task's directory was made for the attempt.
func (f *Files) Fresh() bool { return f != nil && f.folder.fresh }

// Image is the path of the task's container image, if its own name would not lead there from a fresh folder.
func (f *Files) Image() string { return f.folder.image }

// OutputFiles returns the files to which stdout and stderr are appended. One that is "" is opened as the user has
// named it.
func (f *Files) OutputFiles() (files [2]string) {
	if f == nil {
		return files
	}
	for i, path := range []string{f.task.Command.Stdout, f.task.Command.Stderr} {
		if position := slices.Index(f.outputFiles, filepath.Clean(path)); position >= 0 {
			files[i] = f.folder.outputFile(position)
		}
	}
	return files
}

// OutputDir is the directory from which such an output file is named.
func (f *Files) OutputDir() string {
	if f.viaServer {
		return f.Dir()
	}
	return f.cwd
}

// Close removes the attempt's folder, and adds to the ending what stays on the node.
func (f *Files) Close(ending task.Ending) task.Ending {
	if f == nil {
		return ending
	}
	a := f.attempt
	// The node keeps no result, so its claim ends as that of a failure does.
	if onNode := f.cleared.Conclude(task.Ending{Cause: task.Stopped}, ""); onNode.Reason != "" {
		ending.Stayed = "on " + a.Host.Name + ", " + onNode.Reason
	}
	var returned []string
	if f.returned && f.Fresh() {
		returned = f.results
	}
	folder, rescues := *f.folder, f.stranded && f.folder.scratch && !a.Abandoned()
	left, _ := afterTask(a, func(context.Context) []string {
		if rescues {
			folder.rescue()
		}
		return folder.tidy(returned)
	})
	if ending.Cause == task.Checkpointed && f.Fresh() && !f.returned && len(left) > 0 && !a.Step.Service {
		// Each attempt would start from nothing, and the task would use blocks for ever.
		ending.Cause, ending.ExitCode = task.NotCreated, program.CodeOtherFault
		ending.Reason = "its next attempt would not find what it has saved, such as " + left[0] +
			"; let it save into a folder, and name that folder with --creates too"
	}
	if len(left) > 0 && !folder.scratch {
		ending.Stayed = describeLeft(a, &folder, left)
	}
	return ending.With(ending.Stayed)
}
