package api

import "github.com/sortie-hpc/sortie/internal/task"

// PlaceQuestion asks where a task runs, in order to connect to it.
type PlaceQuestion struct {
	Ordinal task.Ordinal `json:"ordinal"`
	// Client, if set, is the [task.Submission.Client] of the job that is meant. Another cluster's job may have its id.
	Client string `json:"client,omitempty"`
	// Wait says that the caller waits for the task. The answer then waits a moment for the task to start or end.
	Wait bool `json:"wait,omitempty"`
	// Waiter is the task that the caller runs in, if any.
	Waiter *task.ID `json:"waiter,omitempty"`
}

// Place answers a [PlaceQuestion].
type Place struct {
	State  task.State `json:"state"`
	Reason string     `json:"reason,omitempty"` // why the task waits, or how it has ended
	// These are set while the task runs. The worker is the one with its first rank.
	Worker  *Peer  `json:"worker,omitempty"`
	Socket  string `json:"socket,omitempty"` // of that worker, for callers on its host
	Attempt int    `json:"attempt,omitempty"`
}
