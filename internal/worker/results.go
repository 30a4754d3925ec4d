package worker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/creates"
	"github.com/sortie-hpc/sortie/internal/worker/creates/notestore"
)

// results holds the --creates paths of a launch, from before its start to its end. Of an attempt on
// several nodes the first has the claim, and the others tell it how they have ended.
// The methods do nothing on nil results, which are those of a task with no such paths.
type results struct {
	worker  *worker
	attempt *attempt
	cwd     string
	paths   []string
	ended   chan struct{}
	// madeBeforeWarning says that the paths were all there at the checkpoint signal.
	madeBeforeWarning bool

	// turn lets one operation at a time use the claim. Only goroutines that can be abandoned take it.
	turn  sync.Mutex
	claim *creates.Claim // nil on the other nodes
}

// claimResults gives a launch its results, or returns the ending of an attempt that need not or cannot start.
func (w *worker) claimResults(l *launch) *task.Ending {
	if len(l.command.Creates) == 0 {
		return nil
	}
	ctx, cancel := w.context(l.attempt)
	defer cancel()
	r := &results{worker: w, attempt: l.attempt, cwd: l.cwd, paths: l.command.Creates, ended: make(chan struct{})}
	var skip bool
	if l.onFirstNode() {
		var ending *task.Ending
		r.claim = newClaim(l, w.clusterID)
		if skip, ending = r.begin(); ending != nil {
			return ending
		}
		w.tellOthers(ctx, l.attempt, l.parts(), topicSkip, skip)
	} else {
		// A node that looked for itself might see what the first has just begun to write, or another disk.
		var told bool
		if skip, _, told = hear[bool](ctx, w, l.attempt, topicSkip); !told {
			return w.stopRequest(l.attempt)
		}
	}
	if skip {
		return &task.Ending{Skipped: true, Reason: describeSkip(l.command.Creates)}
	}
	if l.results = r; r.claim != nil {
		go r.renew()
	}
	return nil
}

func describeSkip(paths []string) string {
	if len(paths) == 1 {
		return "skipped, as " + paths[0] + " exists"
	}
	return "skipped, as " + strings.Join(paths, " and ") + " exist"
}

func newClaim(l *launch, cluster string) *creates.Claim {
	files := &notestore.Files{
		Dir: l.cwd, Homes: []string{l.step.jobCwd},
		Command: template.Command{Argv: l.command.Argv, Shell: l.command.Shell}.String(),
	}
	for _, path := range l.step.Creates {
		// All tasks of the step share the directory that comes before any placeholder, so one folder of notes serves them.
		fixed, _, _ := strings.Cut(program.Within(program.Within(l.step.jobCwd, l.step.Cwd), path), "{")
		for dir := filepath.Dir(fixed); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			files.Homes = append(files.Homes, dir)
		}
	}
	return &creates.Claim{
		Files: files, Paths: l.command.Creates,
		Owner: creates.Owner{
			Cluster: cluster, Job: l.Task.Job, Ordinal: l.Task.Ordinal, Attempt: uint64(l.Attempt), Worker: notestore.Self(),
		},
		MaySkip: !l.Again, Resumes: l.step.Resumes(), AfterLoss: l.AfterLoss, Ranks: l.MPI != nil,
	}
}

// begin waits until the claim is settled, unless the attempt is stopped or out of time first.
func (r *results) begin() (skip bool, ending *task.Ending) {
	var next creates.Next
	var err error
	ending = r.worker.unlessStuck(r.attempt, r.claim.Paths[0], func(ctx context.Context) {
		for told := ""; ctx.Err() == nil; {
			if next, err = r.claim.Begin(); err != nil || next.Wait == 0 {
				return
			}
			if next.Reason != "" && next.Reason != told {
				told = next.Reason
				fmt.Fprintln(&r.attempt.output[1], "sortie:", told)
				r.worker.printed(r.attempt, len(told))
			}
			select {
			case <-time.After(next.Wait):
			case <-ctx.Done():
			}
		}
	}, r.fail)
	if ending != nil {
		return false, ending
	}
	if err != nil {
		_ = r.useClaim(r.fail)
		return false, new(r.worker.notStarted(program.CodeOtherFault, err))
	}
	return next.Skip, nil
}

func (r *results) fail() {
	r.worker.mu.Lock()
	givenUp, alone := r.attempt.givenUp, r.attempt.parts() == 1 && len(r.attempt.unkillable) == 0
	r.worker.mu.Unlock()
	if !givenUp {
		r.claim.Fail(alone)
	}
}

// useClaim does some work with the claim, unless its files are hung.
func (r *results) useClaim(work func()) error {
	return r.worker.tryFiles(r.attempt, program.Within(r.cwd, r.paths[0]), func() error {
		r.turn.Lock()
		defer r.turn.Unlock()
		work()
		return nil
	})
}

// renew keeps the notes fresh, and ends the attempt if another takes its paths. While the server
// does not answer, that is the only way to learn that it has been given up.
func (r *results) renew() {
	ticker := time.NewTicker(creates.CheckEvery)
	defer ticker.Stop()
	for renewed := time.Now(); ; {
		select {
		case <-r.ended:
			return
		case <-ticker.C:
		}
		if time.Since(renewed) < creates.RenewEvery && r.worker.link.Load().sound() {
			continue
		}
		renewed = time.Now()
		if err := r.renewOnce(); errors.Is(err, creates.ErrSuperseded) {
			r.worker.mu.Lock()
			r.worker.abandon(r.attempt, supersededBy(err))
			r.worker.mu.Unlock()
			return
		}
	}
}

func (r *results) renewOnce() error {
	r.turn.Lock()
	defer r.turn.Unlock()
	select {
	case <-r.ended:
		return nil
	default:
		return r.claim.Renew()
	}
}

func supersededBy(err error) task.Ending {
	return task.Ending{Cause: task.NotCreated, ExitCode: program.CodeOtherFault, Reason: err.Error()}
}

// noteWarning is called just before the checkpoint signal is sent.
func (r *results) noteWarning() {
	if r != nil && r.claim != nil {
		_ = r.useClaim(func() { r.madeBeforeWarning = r.claim.Missing() == "" }) // the attempt is ending if that fails
	}
}

// provesFinished reports whether an attempt that exited with 0 after its checkpoint signal has finished,
// and not just saved. A path that was there before the signal proves nothing, as it may be half written.
// Nor does a folder, as the checkpoint may have made it. The other nodes leave the question to the first.
func (r *results) provesFinished() bool {
	if r == nil || r.claim == nil {
		return r != nil
	}
	isFile := func(path string) bool { return program.CheckDirectory(program.Within(r.cwd, path)) != nil }
	var proven bool
	err := r.useClaim(func() {
		proven = !r.madeBeforeWarning && r.claim.Missing() == "" && slices.ContainsFunc(r.claim.Paths, isFile)
	})
	return err == nil && proven
}

// among returns the first of some files that is a result, or is within one, or else "".
func (r *results) among(files []string) string {
	if r == nil || len(files) == 0 {
		return ""
	}
	for _, path := range r.paths {
		given := program.Within(r.cwd, path)
		whole, err := unlessHung(r.worker, r.attempt, given, func() (string, error) { return filepath.EvalSymlinks(given) })
		within := func(file string) bool { return file == whole || strings.HasPrefix(file, whole+"/") }
		if err == nil && slices.ContainsFunc(files, within) {
			return path
		}
	}
	return ""
}

// conclude records the results of a success, or moves aside those of a failure. It adds to the ending what it did.
func (r *results) conclude(ending task.Ending) task.Ending {
	if r == nil {
		return ending
	}
	ending = r.meetOthers(ending)
	if r.claim == nil {
		return ending
	}
	close(r.ended)
	var recorded task.Ending
	if r.useClaim(func() { recorded = r.record(ending) }) != nil {
		return ending // which explainHang lets be no success
	}
	return recorded
}

func (r *results) record(ending task.Ending) task.Ending {
	if ending.Cause == task.Succeeded && !r.worker.isGivenUp(r.attempt) {
		ending = r.succeed(ending)
	}
	if ending.Cause != task.Succeeded {
		r.fail()
	}
	return ending.With(r.claim.Remarks...)
}

// meetOthers makes the first part wait for the rest, as the results are complete only if all succeed.
func (r *results) meetOthers(ending task.Ending) task.Ending {
	ctx, cancel := r.worker.context(r.attempt)
	defer cancel()
	succeeded := ending.Cause == task.Succeeded
	if r.claim == nil {
		r.worker.tell(ctx, r.attempt, lead, topicEnded, succeeded)
	}
	if r.claim == nil || !succeeded {
		return ending
	}
	for range r.attempt.parts() - 1 {
		theirs, _, told := hear[bool](ctx, r.worker, r.attempt, topicEnded)
		if !told {
			return withUse(*r.worker.stopRequest(r.attempt), ending)
		}
		succeeded = succeeded && theirs
	}
	if !succeeded {
		ending.Cause = task.Stopped // the part that failed has the reason
	}
	return ending
}

func (r *results) succeed(ending task.Ending) task.Ending {
	if path := r.claim.Missing(); path != "" {
		ending.Cause, ending.Reason = task.NotCreated, "it ended well, but did not create "+path
		return ending
	}
	if err := r.claim.Succeed(); err != nil {
		ending.Cause, ending.Reason = task.NotCreated, "it ended well, but its result could not be recorded: "+err.Error()
		return ending
	}
	ending.Doubtful = r.claim.Doubt != ""
	return ending.With(r.claim.Doubt)
}
