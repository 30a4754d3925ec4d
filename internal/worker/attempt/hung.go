package attempt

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

// An operation on a user's file may block for ever, as on a hung mount or a FIFO. So the functions here run it on a
// goroutine of its own, and its attempt can still be stopped or run out of time. The goroutine may be left behind,
// so the work must share nothing with the attempt that changes.

const (
	// hungAfter is how long an operation may take in an attempt that must end, so that it can still clean up.
	hungAfter = 3 * time.Second
	// hungPoll is how often an attempt that waits for a file looks whether it must end.
	hungPoll = 100 * time.Millisecond
)

// ErrHung says that an operation was given up.
var ErrHung = errors.New("its file system has not answered")

// UnlessStopped does some work before the attempt's processes start, and returns nil. If the attempt is stopped or out
// of time first, it returns that ending at once, and undo is called whenever the work returns. Undo may be nil.
// What names the thing that the work waits for.
func (a *Attempt) UnlessStopped(what string, work func(context.Context), undo func()) *task.Ending {
	ctx, cancel := context.WithCancel(a.Context())
	defer cancel()
	if a.Time > 0 {
		defer time.AfterFunc(time.Until(a.Began.Add(a.Time)), cancel).Stop()
	}
	done := make(chan struct{})
	go func() {
		work(ctx)
		if ctx.Err() == nil {
			select {
			case done <- struct{}{}:
				return
			case <-ctx.Done():
			}
		}
		if undo != nil {
			undo()
		}
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	ending := timedOut(a.Time)
	ending.Reason += " before it could start, waiting for " + what + "; look for a hung mount or a FIFO with no reader"
	return cmp.Or(a.StopRequest(), &ending)
}

// UnlessHung returns what some work on a path returns. It gives the work up, with [ErrHung], once the work has taken
// long and the attempt must end.
func UnlessHung[T any](a *Attempt, path string, work func() (T, error)) (value T, err error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work()
		done <- outcome{value, err}
	}()
	giveUp := a.GiveUpOn(path)
	for {
		select {
		case o := <-done:
			return o.value, o.err
		case <-time.After(hungPoll):
		}
		if giveUp() {
			return value, ErrHung
		}
	}
}

// TryFiles is [UnlessHung] for work that returns only an error.
func (a *Attempt) TryFiles(path string, work func() error) error {
	_, err := UnlessHung(a, path, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// hang is the first operation that an attempt has given up.
type hang struct {
	path string
	// ending was due at that moment. It cannot be worked out later, because a call's time limit then counts from
	// another moment.
	ending task.Ending
}

// GiveUpOn returns a function that says whether to give up an operation that begins now.
func (a *Attempt) GiveUpOn(path string) (giveUp func() bool) {
	began := time.Now()
	return func() bool {
		if due := a.DueEnding(a.Began); due != nil && time.Since(began) >= hungAfter {
			a.hung.CompareAndSwap(nil, &hang{path, *due})
		}
		return a.HungEnding() != nil
	}
}

// HungEnding is the ending that was due when the attempt first gave up an operation, or nil if it has given up none.
func (a *Attempt) HungEnding() *task.Ending {
	if hung := a.hung.Load(); hung != nil {
		return &hung.ending
	}
	return nil
}

// explainHang names the path that the attempt has given up on. Such an attempt cannot have succeeded.
func (a *Attempt) explainHang(ending task.Ending) task.Ending {
	hung := a.hung.Load()
	if hung == nil {
		return ending
	}
	if slices.Contains([]task.Cause{task.Succeeded, task.Checkpointed, task.NotStarted}, ending.Cause) {
		ending = WithUse(*cmp.Or(a.StopRequest(), &hung.ending), ending)
	}
	return ending.With(fmt.Sprintf("%s did not answer on %s; look for a hung mount", hung.path, a.Host.Name))
}

// UserFile writes to a user's file through [UnlessHung].
type UserFile struct {
	Attempt *Attempt
	Path    string
	File    io.Writer
}

func (f UserFile) Write(data []byte) (int, error) {
	own := slices.Clone(data)
	return UnlessHung(f.Attempt, f.Path, func() (int, error) { return f.File.Write(own) })
}
