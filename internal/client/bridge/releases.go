package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// releaseRetryPause is the time between two tries to reach an embedded server, whose client gives up quickly.
const releaseRetryPause = time.Second

// releases tells the server which futures and blobs Python has finished with. It works beside the bridge's loop, so
// that no submission waits for a release, and so that a release can make room for a submission that waits for room.
// Any goroutine may use it.
type releases struct {
	mu       sync.Mutex
	accepted task.Ordinal // the server has every task before this one
	waiting  []release
	due      chan struct{}
}

// release is a blob, or else a future. It is held back until the server has the tasks before neededBy, which use it.
type release struct {
	blob     string
	future   task.Ordinal
	neededBy task.Ordinal
}

func newReleases() *releases { return &releases{due: make(chan struct{}, 1)} }

func (r *releases) add(more ...release) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = append(r.waiting, more...)
	if slices.ContainsFunc(more, r.isDue) {
		r.wake()
	}
}

// accept notes that the server has every task before this one.
func (r *releases) accept(next task.Ordinal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted = next
	if len(r.waiting) > 0 {
		r.wake()
	}
}

func (r *releases) isDue(each release) bool { return each.neededBy <= r.accepted }

func (r *releases) wake() {
	select {
	case r.due <- struct{}{}:
	default:
	}
}

// take removes the releases that are due.
func (r *releases) take() (due api.Release) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, each := range r.waiting {
		switch {
		case !r.isDue(each):
		case each.blob != "":
			due.Blobs = append(due.Blobs, each.blob)
		default:
			due.Futures = append(due.Futures, each.future)
		}
	}
	r.waiting = slices.DeleteFunc(r.waiting, r.isDue)
	return due
}

// takeFutures removes the futures that may go with a submission of the tasks before next.
func (r *releases) takeFutures(next task.Ordinal) (futures []task.Ordinal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = slices.DeleteFunc(r.waiting, func(each release) bool {
		goes := each.blob == "" && !r.isDue(each) && each.neededBy <= next
		if goes {
			futures = append(futures, each.future)
		}
		return goes
	})
	return futures
}

// run sends the releases until ctx ends. The server refuses one only if the job has gone, and its values with it.
func (r *releases) run(ctx context.Context, c *client.Client, job task.JobID) {
	for {
		select {
		case <-r.due:
		case <-ctx.Done():
			return
		}
		due := r.take()
		for len(due.Futures)+len(due.Blobs) > 0 && errors.Is(c.Release(ctx, job, due), client.ErrNoServer) {
			pause(ctx, releaseRetryPause)
		}
	}
}

// pause waits for some time, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
