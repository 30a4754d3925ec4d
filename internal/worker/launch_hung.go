package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Any operation on a user's file may block for ever, as on a hung mount or a FIFO. So it runs on a goroutine
// of its own, through this file's functions, and its attempt can still be stopped or run out of time.
// Work that is abandoned must share nothing that changes with the attempt.

const (
	// hungAfter is how long an operation may take in an attempt that must end, which still clears up if it can.
	hungAfter = 3 * time.Second
	// hungPoll is how often an attempt that waits for a file looks whether it must end.
	hungPoll = 100 * time.Millisecond
)

// unlessStuck is for work before the start. If the attempt is stopped or out of time first, it returns
// that ending, and undo follows whenever the work returns.
func (w *worker) unlessStuck(a *attempt, what string, work func(context.Context), undo func()) *task.Ending {
	ctx, cancel := w.context(a)
	defer cancel()
	if a.Time > 0 {
		defer time.AfterFunc(time.Until(a.began.Add(a.Time)), cancel).Stop()
	}
	done := make(chan struct{})
	go func() {
		if work(ctx); ctx.Err() == nil {
			select {
			case done <- struct{}{}:
				return
			case <-ctx.Done():
			}
		}
		undo()
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	if stop := w.stopRequest(a); stop != nil {
		return stop
	}
	ending := timedOut(a.Time)
	ending.Reason += fmt.Sprintf(" before it could start, waiting for %s; look for a hung mount or a FIFO with no reader", what)
	return &ending
}

var errHung = errors.New("its file system has not answered")

// unlessHung returns what some work on a path gives. It abandons the work, with errHung, once that has taken
// long and the attempt must end.
func unlessHung[T any](w *worker, a *attempt, path string, work func() (T, error)) (value T, err error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work()
		done <- outcome{value, err}
	}()
	for giveUp := w.giveUpOn(a, path); ; {
		select {
		case o := <-done:
			return o.value, o.err
		case <-time.After(hungPoll):
		}
		if giveUp() {
			return value, errHung
		}
	}
}

// tryFiles is [unlessHung] for work that gives only an error.
func (w *worker) tryFiles(a *attempt, path string, work func() error) error {
	_, err := unlessHung(w, a, path, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// hang is the first operation that an attempt has given up on.
type hang struct {
	path string
	// ending is what was due then. It is kept, as a call's time limit later counts from another moment.
	ending task.Ending
}

// giveUpOn returns what says whether to give up on an operation that begins now.
func (w *worker) giveUpOn(a *attempt, path string) (giveUp func() bool) {
	began := time.Now()
	return func() bool {
		if time.Since(began) >= hungAfter {
			if due := w.dueEnding(a); due != nil {
				a.hungOn.CompareAndSwap(nil, &hang{path, *due})
			}
		}
		return a.hungOn.Load() != nil
	}
}

// dueEnding is nil unless an attempt has been stopped, or is out of time.
func (w *worker) dueEnding(a *attempt) *task.Ending {
	if stop := w.stopRequest(a); stop != nil || a.Time == 0 || time.Since(a.began) < a.Time {
		return stop
	}
	return new(timedOut(a.Time))
}

// explainHang names the path that an attempt has given up on, which can then not have succeeded.
func (w *worker) explainHang(a *attempt, ending task.Ending) task.Ending {
	hung := a.hungOn.Load()
	if hung == nil {
		return ending
	}
	if slices.Contains([]task.Cause{task.Succeeded, task.Checkpointed, task.NotStarted}, ending.Cause) {
		ending = withUse(*cmp.Or(w.stopRequest(a), &hung.ending), ending)
	}
	return ending.With(fmt.Sprintf("%s did not answer on %s; look for a hung mount", hung.path, w.identity.Host))
}

// userFile writes to a user's file through [unlessHung].
type userFile struct {
	worker  *worker
	attempt *attempt
	path    string
	file    io.Writer
}

func (f userFile) Write(data []byte) (int, error) {
	own := slices.Clone(data)
	return unlessHung(f.worker, f.attempt, f.path, func() (int, error) { return f.file.Write(own) })
}
