// Package results holds the paths that an attempt names with --creates, from before its start until its end. The rules
// are in [creates]. Start with [Claim].
package results

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/creates/claims"
	"github.com/sortie-hpc/sortie/internal/creates/notestore"
	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
)

// Claimer is a [claims.Claim], on this node or at the server.
type Claimer interface {
	Begin() (next creates.Next, skipped *task.Ending, err error)
	Renew() error
	Conclude(api.Conclusion) task.Ending
}

// Results are an attempt's claimed paths.
// If the attempt has several parts, the lead holds the claim, and the other parts tell the lead how they have ended.
//
// A task with no such paths has nil results, on which the methods do nothing.
type Results struct {
	attempt *attempt.Attempt
	// cwd and paths say where the task makes its results.
	cwd   string
	paths []string
	first string // the first claimed path, for messages
	parts int    // that share the claim
	// running ends with the attempt, and with it the renewal of the notes.
	running context.Context
	end     context.CancelFunc
	// madeBeforeCheckpoint says that all paths were there when the checkpoint signal was sent.
	madeBeforeCheckpoint bool

	// claimUse lets one operation at a time use the claim. It is the one lock that is held across file operations,
	// which is safe because only goroutines that can be left behind take it.
	claimUse sync.Mutex
	claim    Claimer // nil on the other parts
}

// Claim takes the paths that a task creates. It returns an ending if the attempt need not start, or cannot.
// Cwd is the task's directory, and jobCwd that of its job.
func Claim(a *attempt.Attempt, t uptodate.Task, cwd, jobCwd string) (*Results, *task.Ending) {
	if len(t.Command.Creates)+len(t.Command.Reads) == 0 {
		return nil, nil
	}
	t.Files = claims.Files(t.Step, cwd, jobCwd)
	if len(t.Command.Creates) == 0 {
		return nil, checkReads(a, &t)
	}
	rules := creates.Claim{Owner: ownerOf(a), MaySkip: !a.Again, AfterLoss: a.AfterLoss, Ranks: a.MPI != nil}
	return Hold(a, claims.New(t, rules), cwd, t.Command.Creates)
}

// Hold is [Claim] with a given claim, which only the lead uses.
func Hold(a *attempt.Attempt, claim Claimer, cwd string, paths []string) (*Results, *task.Ending) {
	r := &Results{attempt: a, cwd: cwd, paths: paths, parts: a.Parts()}
	if a.IsLead() {
		r.claim = claim
	}
	return r.start()
}

// Clear takes, for the lead alone, the paths at which a task makes results that count only once they have left the
// node. Whatever is there is moved away, so that it cannot pass for a new result.
func Clear(a *attempt.Attempt, t uptodate.Task, cwd, jobCwd string) (*Results, *task.Ending) {
	t.Step, t.Force = new(*t.Step), true
	t.Step.Checkpoint = task.Checkpoint{}
	t.Files = claims.Files(t.Step, cwd, jobCwd)
	claim := claims.New(t, creates.Claim{Owner: ownerOf(a), Clears: true, AfterLoss: a.AfterLoss, Ranks: a.MPI != nil})
	return (&Results{attempt: a, cwd: cwd, paths: t.Command.Creates, parts: 1, claim: claim}).start()
}

func (r *Results) start() (*Results, *task.Ending) {
	r.first = program.Within(r.cwd, r.paths[0])
	if ending := r.begin(); ending != nil {
		return nil, ending
	}
	if r.claim != nil {
		r.running, r.end = context.WithCancel(context.Background())
		go r.renew()
	}
	return r, nil
}

// MadeIn says that the task makes its results at other paths than those that are claimed.
func (r *Results) MadeIn(cwd string, paths []string) {
	if r != nil {
		r.cwd, r.paths = cwd, paths
	}
}

func checkReads(a *attempt.Attempt, t *uptodate.Task) *task.Ending {
	if len(t.Command.Reads) == 0 || !a.IsLead() {
		return nil
	}
	var err error
	ending := a.UnlessStopped(t.Command.Reads[0].Path, func(context.Context) { err = t.CheckReads() }, nil)
	if ending == nil && err != nil {
		return new(a.NotStarted(err))
	}
	return ending
}

func ownerOf(a *attempt.Attempt) creates.Owner {
	return creates.Owner{
		Cluster: a.Host.Link.Cluster().ID, Job: a.Task.Job, Ordinal: a.Task.Ordinal, Attempt: uint64(a.Attempt),
		Worker: notestore.Self(),
	}
}

// begin waits until the claim is settled. It returns an ending if the task is up to date, or if the attempt is stopped
// or out of time first.
func (r *Results) begin() *task.Ending {
	a := r.attempt
	if r.claim == nil {
		// A part that looked for itself might see what the lead has just begun to write, or another disk.
		skip, _, ok := peers.Receive[bool](a.Context(), a.Peers, peers.Skip)
		if !ok {
			return a.StopRequest()
		}
		if skip {
			return &task.Ending{Skipped: true}
		}
		return nil
	}
	var skipped *task.Ending
	var err error
	settle := func(ctx context.Context) { skipped, err = r.awaitClaim(ctx) }
	if ending := a.UnlessStopped(r.paths[0], settle, r.fail); ending != nil {
		return ending
	}
	if err != nil {
		_ = r.useClaim(r.fail)
		return new(a.NotStarted(err))
	}
	a.Peers.Broadcast(a.Context(), r.parts, peers.Skip, skipped != nil)
	return skipped
}

// awaitClaim says in the task's stderr why it waits, if the wait may be long.
func (r *Results) awaitClaim(ctx context.Context) (skipped *task.Ending, err error) {
	a := r.attempt
	for told := ""; ctx.Err() == nil; {
		next, skipped, err := r.claim.Begin()
		if skipped != nil || err != nil || next.Wait == 0 {
			return skipped, err
		}
		if next.Reason != "" && next.Reason != told {
			told = next.Reason
			a.Tell(told)
		}
		attempt.Sleep(ctx, next.Wait)
	}
	return nil, ctx.Err()
}

func (r *Results) fail() { r.record(task.Ending{Cause: task.NotStarted}, "") }

// useClaim does some work with the claim, unless the claim's files are hung.
func (r *Results) useClaim(work func()) error {
	return r.attempt.TryFiles(r.first, func() error {
		r.claimUse.Lock()
		defer r.claimUse.Unlock()
		work()
		return nil
	})
}

// renew keeps the notes fresh, and ends the attempt if another attempt takes its paths. While the server does not
// answer, the notes are the only way to learn that the attempt has been given up, so they are checked more often.
func (r *Results) renew() {
	for renewed := time.Now(); attempt.Sleep(r.running, creates.CheckEvery); {
		if time.Since(renewed) < creates.RenewEvery && r.attempt.Host.Link.Healthy() {
			continue
		}
		renewed = time.Now()
		if err := r.renewOnce(); errors.Is(err, creates.ErrSuperseded) {
			r.attempt.Abandon()
			r.attempt.Stop(task.Ending{Cause: task.NotCreated, ExitCode: program.CodeOtherFault, Reason: err.Error()})
			return
		}
	}
}

func (r *Results) renewOnce() error {
	r.claimUse.Lock()
	defer r.claimUse.Unlock()
	if err := r.running.Err(); err != nil {
		return err
	}
	return r.claim.Renew()
}

// Check returns [creates.ErrSuperseded] if another attempt has taken the paths. It can block, on a hung mount.
func (r *Results) Check() error {
	if r == nil || r.claim == nil {
		return nil
	}
	if err := r.renewOnce(); errors.Is(err, creates.ErrSuperseded) {
		return err
	}
	return nil
}

// BeforeCheckpoint must be called just before the checkpoint signal is sent.
func (r *Results) BeforeCheckpoint() {
	if r != nil && r.claim != nil {
		// If the files are hung, the attempt is ending anyway.
		_ = r.useClaim(func() { r.madeBeforeCheckpoint = r.allThere() })
	}
}

func (r *Results) allThere() bool {
	return !slices.ContainsFunc(r.paths, func(path string) bool {
		_, err := os.Stat(program.Within(r.cwd, path))
		return err != nil
	})
}

// ProvesFinished reports whether an attempt that exited with 0 after its checkpoint signal has finished, and has not
// just saved. A path that was there before the signal proves nothing, because it may be half written. Nor does a
// folder, because saving may have made it. The other parts leave the question to the lead.
func (r *Results) ProvesFinished() bool {
	if r == nil || r.claim == nil {
		return r != nil
	}
	isFile := func(path string) bool { return program.CheckDirectory(program.Within(r.cwd, path)) != nil }
	var proven bool
	err := r.useClaim(func() {
		proven = !r.madeBeforeCheckpoint && r.allThere() && slices.ContainsFunc(r.paths, isFile)
	})
	return err == nil && proven
}

// Among returns the first path that is one of some files or holds one of them, or else "".
func (r *Results) Among(files []string) string {
	if r == nil || len(files) == 0 {
		return ""
	}
	for _, path := range r.paths {
		given := program.Within(r.cwd, path)
		resolve := func() (string, error) { return filepath.EvalSymlinks(given) }
		whole, err := attempt.UnlessHung(r.attempt, given, resolve)
		within := func(file string) bool { return file == whole || strings.HasPrefix(file, whole+"/") }
		if err == nil && slices.ContainsFunc(files, within) {
			return path
		}
	}
	return ""
}

// Conclude records the results of a success, or moves aside those of a failure. It adds to the ending what it did.
func (r *Results) Conclude(ending task.Ending, lastLine string) task.Ending {
	if r == nil {
		return ending
	}
	if a := r.attempt; r.claim == nil {
		a.Peers.Send(a.Context(), peers.Lead, peers.Ended, ending.Cause == task.Succeeded)
		return ending
	}
	ending = r.awaitOtherParts(ending)
	r.end()
	var recorded task.Ending
	if r.useClaim(func() { recorded = r.record(ending, lastLine) }) != nil {
		return ending // the report of an attempt that has hung is never a success
	}
	return recorded
}

// awaitOtherParts holds back the lead's success, because the results are complete only if every part succeeds.
func (r *Results) awaitOtherParts(ending task.Ending) task.Ending {
	if ending.Cause != task.Succeeded {
		return ending
	}
	a := r.attempt
	for range r.parts - 1 {
		succeeded, _, ok := peers.Receive[bool](a.Context(), a.Peers, peers.Ended)
		if !ok {
			return attempt.WithUse(*a.StopRequest(), ending)
		}
		if !succeeded {
			ending.Cause = task.Stopped // the part that failed has the reason
		}
	}
	return ending
}

// record touches nothing for an attempt that has been given up.
func (r *Results) record(ending task.Ending, lastLine string) task.Ending {
	a := r.attempt
	if a.Abandoned() {
		if ending.Cause == task.Succeeded {
			ending.Cause, ending.Reason = task.NotCreated, "it ended well, but another attempt has taken over"
		}
		return ending
	}
	return r.claim.Conclude(api.Conclusion{
		Ending: ending, Took: time.Since(a.Began), LastLine: lastLine,
		Alone: a.Parts() == 1 && len(a.Unkillable()) == 0,
	})
}
