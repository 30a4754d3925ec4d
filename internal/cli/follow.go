package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxHeld bounds the output that --keep-order holds. What comes after is fetched again in its turn.
const maxHeld = 64 << 20

// follower prints a job's output as its tasks end.
type follower struct {
	client   *client.Client
	job      api.Job
	cursor   int
	progress *progress
	stdout   *bufio.Writer
	stderr   taskErrors
	// attached says that the job is this client's own, and retries that it asked for more attempts after a failure.
	attached, retries bool
	// incomplete says that some output was wrong or missing, and that the user has been told.
	incomplete bool

	// For --keep-order. A nil result stands for a task that has nothing to print.
	next      task.Ordinal
	held      map[task.Ordinal]*api.Result
	heldBytes int
	// printFrom is where the results of this run begin. Nothing is released before the cursor is at settled.
	printFrom, settled int

	repetition *repetition // nil unless what earlier runs printed is printed again
}

// taskErrors passes the tasks' stderr on to ours.
type taskErrors struct{ midLine atomic.Bool }

func (e *taskErrors) Write(data []byte) (int, error) {
	if len(data) > 0 {
		e.midLine.Store(data[len(data)-1] != '\n')
	}
	return os.Stderr.Write(data)
}

// endLine lets our own words start a line, whatever the tasks printed last.
func (e *taskErrors) endLine() {
	if onTerminal() {
		fmt.Fprint(os.Stderr, freshLine(false))
	} else if e.midLine.Swap(false) {
		fmt.Fprintln(os.Stderr)
	}
}

func newFollower(c *client.Client, id task.JobID, cursor int, keepOrder bool) *follower {
	f := &follower{client: c, job: api.Job{ID: id}, cursor: cursor, progress: newProgress(), stdout: bufio.NewWriterSize(os.Stdout, 64<<10)}
	if keepOrder {
		f.held = map[task.Ordinal]*api.Result{}
	}
	return f
}

// follow returns when the job has ended and all is printed. Once hurry is closed it leaves out
// the long list of tasks that were canceled before they started.
func (f *follower) follow(ctx context.Context, hurry <-chan struct{}) (err error) {
	defer f.progress.stop()
	if f.job, err = f.client.Job(ctx, fmt.Sprint(f.job.ID)); err != nil {
		return err
	}
	if f.job.Counts.Total() == 1 {
		return f.stream(ctx)
	}
	if f.repetition != nil {
		f.cursor = 0
	}
	f.printFrom = f.cursor
	if f.held != nil {
		f.cursor = 0 // to learn which tasks of a resumed job not to wait for
	}
	for ended := false; !ended; {
		page, err := f.client.Results(ctx, f.job.ID, f.cursor)
		if err != nil {
			return err
		}
		if err := f.takePage(ctx, &page); err != nil {
			return err
		}
		started := slices.ContainsFunc(page.Results, func(r api.Result) bool { return r.Ending.Started != 0 })
		f.job, f.cursor = page.Job, page.Cursor
		f.progress.show(&f.job)
		ended = f.job.State.Final() && (f.cursor == f.job.Cursor || (closed(hurry) && !started))
	}
	for _, ordinal := range slices.Sorted(maps.Keys(f.held)) {
		if err := f.print(ctx, f.held[ordinal]); err != nil {
			return err
		}
	}
	return f.stdout.Flush()
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (f *follower) takePage(ctx context.Context, page *api.Results) error {
	for i := range page.Results {
		result := &page.Results[i]
		if f.repetition.repeats(result) {
			continue
		}
		if result.Cursor < f.printFrom {
			// The task may have run again and ended since. It is then listed once more, before the job's cursor.
			result, f.settled = &api.Result{Ordinal: result.Ordinal}, page.Job.Cursor
		}
		if err := f.take(ctx, result); err != nil {
			return err
		}
	}
	if page.Cursor >= f.settled {
		if err := f.release(ctx); err != nil {
			return err
		}
	}
	return f.stdout.Flush()
}

func (f *follower) take(ctx context.Context, result *api.Result) error {
	if f.held == nil || result.Ordinal < f.next {
		return f.print(ctx, result)
	}
	size := len(result.Stdout) + len(result.Stderr)
	if size == 0 && !result.Long {
		f.held[result.Ordinal] = nil
	} else if f.heldBytes+size > maxHeld {
		f.held[result.Ordinal] = &api.Result{Ordinal: result.Ordinal, Long: true}
	} else {
		f.held[result.Ordinal], f.heldBytes = new(*result), f.heldBytes+size
	}
	return nil
}

// release prints the held results whose turn has come.
func (f *follower) release(ctx context.Context) error {
	for due, ok := f.held[f.next]; ok; due, ok = f.held[f.next] {
		delete(f.held, f.next)
		if f.next++; due != nil {
			f.heldBytes -= len(due.Stdout) + len(due.Stderr)
		}
		if err := f.print(ctx, due); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) print(ctx context.Context, result *api.Result) error {
	if result == nil || (!result.Long && len(result.Stdout)+len(result.Stderr) == 0) {
		return nil
	}
	f.progress.clear()
	if result.Long {
		if err := f.stdout.Flush(); err != nil {
			return err
		}
		return f.tolerateCut(f.client.ReadOutput(ctx, task.ID{Job: f.job.ID, Ordinal: result.Ordinal}, client.OutputQuery{}, os.Stdout, &f.stderr))
	}
	if _, err := f.stdout.Write(result.Stdout); err != nil || len(result.Stderr) == 0 {
		return err
	}
	if err := f.stdout.Flush(); err != nil {
		return err
	}
	_, err := f.stderr.Write(result.Stderr)
	return err
}

// stream prints a lone task's output as it comes.
func (f *follower) stream(ctx context.Context) error {
	p := &progress{}
	if !f.job.State.Final() || f.job.Cursor > f.cursor || f.repetition != nil {
		watching, stop := context.WithCancel(ctx)
		defer stop()
		var explaining sync.WaitGroup
		id := f.job.ID
		explaining.Go(func() { explainWaits(watching, f.client, id, p) })
		if err := f.copyLive(ctx); err != nil {
			return err
		}
		stop()
		explaining.Wait()
	}
	var err error
	if f.job, err = f.client.Job(ctx, fmt.Sprint(f.job.ID)); err == nil && f.job.Unrecorded {
		f.job, err = f.client.Await(ctx, f.job.ID)
	}
	if f.job.Notices != nil {
		f.stderr.endLine()
		p.tell(&f.job)
	}
	return err
}

// copyLive returns when the lone task has its outcome.
func (f *follower) copyLive(ctx context.Context) error {
	query := client.OutputQuery{Follow: true, Live: f.attached}
	if f.cursor == 0 {
		query.Attempt = 1
	}
	stdout := newLoneStdout(f.retries)
	var spoiled error
	err := f.client.EachPiece(ctx, task.ID{Job: f.job.ID}, query, func(piece *api.Output) error {
		err := client.WriteOutput(piece, stdout, &f.stderr)
		if piece.Superseded {
			spoiled = cmp.Or(spoiled, stdout.restart())
		}
		return err
	})
	if err := f.tolerateCut(err); err != nil {
		return err
	}
	if err = stdout.finish(); errors.Is(err, errMixedAttempts) {
		spoiled, err = err, nil
	}
	if spoiled != nil {
		f.reportIncomplete(spoiled)
	}
	return err
}

// tolerateCut lets the printing go on after output of which some is missing.
func (f *follower) tolerateCut(err error) error {
	if _, cut := errors.AsType[*client.CutError](err); cut {
		f.reportIncomplete(err)
		return nil
	}
	return err
}

func (f *follower) reportIncomplete(err error) {
	f.stderr.endLine()
	notice("%v", err)
	f.incomplete = true
}

// outcome is an exit code of 1 if what was printed cannot be relied on.
func (f *follower) outcome() error {
	if f.incomplete {
		return exitCode(exitFailed)
	}
	return nil
}

// explainWaits says why a job does not move, for as long as ctx lasts.
func explainWaits(ctx context.Context, c *client.Client, id task.JobID, p *progress) {
	select {
	case <-time.After(time.Second): // most lone tasks have ended by then
	case <-ctx.Done():
	}
	var address string
	for job, err := c.Await(ctx, id); err == nil && !job.State.Final(); job, err = c.Await(ctx, id) {
		p.show(&job)
		if len(job.Services) > 0 && job.Services[0].Ready && job.Services[0].Address != address {
			address = job.Services[0].Address
			notice("%s", describeReady(job.Services))
		}
	}
}
