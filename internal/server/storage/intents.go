package storage

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Intents are the cancels and forgets that the journal had no space for. Those two requests are the way out of a full
// disk, so they cannot wait for the journal. They go to a file whose space was taken beforehand, and are erased from
// that file once the journal has them. A server that finds some at its start carries them out again.
type Intents struct {
	file  *intent.Log
	claim *clusterdir.Claim
	left  []intent.Intent // by an earlier server
}

// Keep writes a request that the core's records up to mark have carried out.
// It reports whether every later server will know of the request.
func (in *Intents) Keep(request intent.Intent, mark uint64) bool {
	return in.claim.Check() == nil && in.file.Add(request, mark) == nil && in.claim.Check() == nil
}

// CancelLeft cancels the tasks that an earlier server was asked to cancel or forget. It touches no file.
func (in *Intents) CancelLeft(state *core.State) {
	in.left = slices.DeleteFunc(in.left, func(i intent.Intent) bool { return state.View.ClientOf(i.Job) != i.Client })
	for _, request := range in.left {
		// The journal may lack the end of a job that was forgotten, and some of the tasks that a cancel names.
		unknown := func(o task.Ordinal) bool { return int(o) >= state.View.Size(request.Job) }
		cancel := request.Cancel
		cancel.Tasks = slices.DeleteFunc(cancel.Tasks, unknown)
		if cancel.Tasks == nil || len(cancel.Tasks) > 0 {
			_ = state.Jobs.Cancel(request.Job, cancel) // a cancel fails only for a task that the job lacks
		}
	}
}

// ForgetLeft forgets the jobs that an earlier server was asked to forget, and reports whether all are gone.
// A job can be forgotten only once its canceled tasks have stopped, so the caller repeats this. It touches no file.
func (in *Intents) ForgetLeft(state *core.State, forget func(task.JobID) error) (done bool) {
	in.left = slices.DeleteFunc(in.left, func(i intent.Intent) bool {
		return !i.Forget || state.View.ClientOf(i.Job) == "" || forget(i.Job) == nil
	})
	return len(in.left) == 0
}

// Adopt says that the records up to mark have carried out all that was left, so their commit may erase it.
func (in *Intents) Adopt(mark uint64) { in.file.Adopt(mark) }
