package api

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// WaitingHeader holds, escaped as in a path, the reason in an interim answer to a request that waits for the disk.
const WaitingHeader = "Sortie-Waiting"

// The states of a disk that is not sound. One that fails for another reason than room counts as stalled.
const (
	StorageFull    = "full"
	StorageStalled = "stalled"
)

// Storage says what is wrong with the disk of the cluster's directory.
type Storage struct {
	State  string    `json:"state"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`
	Advice string    `json:"advice"`
	// Jobs are those that take the most room, if it is full.
	Jobs []JobSize `json:"jobs,omitempty"`
}

// JobSize is the room that forgetting a job would free.
type JobSize struct {
	ID    task.JobID `json:"id"`
	Name  string     `json:"name"`
	Bytes int64      `json:"bytes"`
	Ended bool       `json:"ended"`
}

// Stopped answers a request to stop the cluster.
type Stopped struct {
	// Notice says what could not be recorded, if anything.
	Notice string `json:"notice,omitempty"`
}
