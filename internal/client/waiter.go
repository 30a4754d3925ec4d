package client

import (
	"context"
	"net/http"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Waiter is the task that a client runs in. Each poll of a job names that task to the server, which lends the task's
// cores to the awaited job meanwhile. Any goroutine may call its methods.
type Waiter struct {
	mu      sync.Mutex
	current api.Waiter // its job is 0 for a client that runs in no task of its cluster
	told    task.ID    // the task that the last poll named
}

// SetTask says that the client runs in a task of the cluster that it talks to.
func (w *Waiter) SetTask(id task.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current.Task = id
}

// SetOrdinal says that the client now serves another task of the same job, as happens when a client outlives a Python
// call. It has no effect on a client outside a task.
func (w *Waiter) SetOrdinal(ordinal task.Ordinal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current.Task.Ordinal = ordinal
}

// RunsIn reports whether the client runs in a task of a job.
func (w *Waiter) RunsIn(job task.JobID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current.Task.Job == job
}

// SetMayGiveUp says whether the client can stop waiting although the job makes no progress, as at a timeout.
// The server does not count such a wait toward a deadlock.
func (w *Waiter) SetMayGiveUp(may bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current.MayGiveUp = may
}

type waitingKey struct{}

// waiting marks the requests by which a client waits for a job.
func waiting(ctx context.Context) context.Context { return context.WithValue(ctx, waitingKey{}, true) }

// announce names the task in a request that [waiting] has marked.
func (w *Waiter) announce(request *http.Request) {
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

// changed reports whether the last poll named another task than the current one.
func (w *Waiter) changed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.told.Job != 0 && w.told != w.current.Task
}
