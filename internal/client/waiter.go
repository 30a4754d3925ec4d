package client

import (
	"context"
	"net/http"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// waiter is the task that a client runs in. The server hears of it with each poll, and lends its cores meanwhile.
type waiter struct {
	mu sync.Mutex
	// The job is 0 for a client that runs in no task of its cluster.
	current api.Waiter
	told    task.ID // in the last poll
}

// SetTask says that the client runs in a task of the cluster that it talks to.
func (c *Client) SetTask(id task.ID) {
	c.waiter.mu.Lock()
	defer c.waiter.mu.Unlock()
	c.waiter.current.Task = id
}

// SetOrdinal says that the client now serves another task of the same job, as one that outlives a Python call does.
// Any goroutine may call it. It has no effect on a client outside a task.
func (c *Client) SetOrdinal(ordinal task.Ordinal) {
	c.waiter.mu.Lock()
	defer c.waiter.mu.Unlock()
	c.waiter.current.Task.Ordinal = ordinal
}

// RunsIn reports whether the client runs in a task of a job.
func (c *Client) RunsIn(job task.JobID) bool {
	c.waiter.mu.Lock()
	defer c.waiter.mu.Unlock()
	return c.waiter.current.Task.Job == job
}

// SetMayGiveUp says whether the client's waits can end although the job does not move, as at a timeout.
func (c *Client) SetMayGiveUp(may bool) {
	c.waiter.mu.Lock()
	defer c.waiter.mu.Unlock()
	c.waiter.current.MayGiveUp = may
}

type waitingKey struct{}

// waiting marks the requests by which a client waits for a job.
func waiting(ctx context.Context) context.Context { return context.WithValue(ctx, waitingKey{}, true) }

// announce names the task in a request that waits.
func (w *waiter) announce(request *http.Request) {
	if request.Context().Value(waitingKey{}) == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current.Task.Job != 0 {
		w.told = w.current.Task
		request.Header.Set(api.WaiterHeader, w.current.String())
	}
}

// changed reports whether the last poll named another task.
func (w *waiter) changed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.told.Job != 0 && w.told != w.current.Task
}
