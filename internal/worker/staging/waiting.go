package staging

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

const (
	// stopGrace is how long an attempt that has been stopped may still take to give its files back.
	stopGrace = 30 * time.Second
	// quietTransfer is how long files may be on their way before the user is told.
	quietTransfer = 30 * time.Second
	pollPause     = 100 * time.Millisecond
)

var errGivenUp = errors.New("the attempt was ended first")

// whileWanted returns a context that outlasts a stop by stopGrace, because the output of a task that was stopped must
// come back too. It ends at once if the server has given the attempt up.
func whileWanted(a *attempt.Attempt) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	unwatch := context.AfterFunc(a.Context(), func() {
		for stopped := time.Now(); !a.Abandoned() && time.Since(stopped) < stopGrace; {
			if !attempt.Sleep(ctx, pollPause) {
				return
			}
		}
		cancel(errGivenUp)
	})
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

// afterTask does some work that the task's time limit must not cut short. It reports false if the work was left behind,
// so the work must share nothing that changes.
func afterTask[T any](a *attempt.Attempt, work func(context.Context) T) (value T, finished bool) {
	ctx, done := whileWanted(a)
	defer done()
	values := make(chan T, 1)
	go func() { values <- work(ctx) }()
	select {
	case value = <-values:
		return value, true
	case <-ctx.Done():
		return value, false
	}
}

// transferring keeps a wait for files from counting against --silence. If the wait is long, it gives a reason in the
// task's stderr.
func transferring(a *attempt.Attempt, reason string) (done func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var helpers sync.WaitGroup
	helpers.Go(func() {
		if attempt.Sleep(ctx, quietTransfer) {
			a.Tell(reason)
		}
	})
	if a.Step.Silence > 0 {
		helpers.Go(func() {
			for a.ResetSilence(); attempt.Sleep(ctx, a.Step.Silence/4); {
				a.ResetSilence()
			}
		})
	}
	return func() {
		cancel()
		helpers.Wait()
	}
}
