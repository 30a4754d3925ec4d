package python

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// resultFile is the file that a runner has asked for, to write its call's large value into. The runner waits while the
// store makes room, which is how a full node holds its calls back. The zero value has no file.
type resultFile struct {
	draft    chan *valuestore.Draft // gives nil if there was no room
	cancel   context.CancelFunc
	answered *atomic.Pointer[time.Time]
}

// provide answers a runner's request in the background, so that the call's limits are enforced meanwhile.
// A second request says that the first file could not be written.
func (f *resultFile) provide(l *launch.Launch, r *runner.Runner, size int64) {
	if failed := f.take(); failed != nil {
		failed.Refuse()
	}
	// A stop does not end the wait for room, because an actor saves its state only after it is told to stop.
	ctx, cancel := context.WithCancel(context.Background())
	reserved := make(chan *valuestore.Draft, 1)
	answered := new(atomic.Pointer[time.Time])
	*f = resultFile{draft: reserved, cancel: cancel, answered: answered}
	go func() {
		draft, err := l.Pins.Reserve(ctx, l.Attempt, size)
		answered.Store(new(time.Now()))
		reserved <- draft
		if err != nil {
			r.RefuseFile(err)
		} else {
			r.GiveFile(draft.Name())
		}
	}()
}

// limitFrom says from when a call's time limit counts. A call that has returned in time must not fail because it then
// waits for room, so the limit starts again for the writing of its value.
func (f *resultFile) limitFrom(began, now time.Time) time.Time {
	if f.draft == nil {
		return began
	}
	if answered := f.answered.Load(); answered != nil {
		return *answered
	}
	return now
}

// take returns the file, or nil. It ends the wait for room.
func (f *resultFile) take() *valuestore.Draft {
	if f.draft == nil {
		return nil
	}
	f.cancel()
	draft := <-f.draft
	*f = resultFile{}
	return draft
}

// discard does not wait, because making room may hang on a disk.
func (f *resultFile) discard() {
	if unused := *f; f.draft != nil {
		*f = resultFile{}
		go func() { unused.take().Discard() }()
	}
}

// keep adds a runner's result to the attempt's values.
func (f *resultFile) keep(a *attempt.Attempt, rank int, result *runner.Result) {
	if result.InGivenFile && f.draft != nil {
		data.KeepDraft(a, rank, f.take(), result.Raised)
		return
	}
	f.discard()
	data.Keep(a, rank, result.Value, result.File)
}

// drop is for a result that does not count, which may be nil.
func (f *resultFile) drop(a *attempt.Attempt, result *runner.Result) {
	f.discard()
	if result != nil && result.File != "" {
		a.Leftovers = append(a.Leftovers, result.File)
	}
}
