package api

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// WaitingHeader is sent in an interim answer to a request that waits for the disk. It holds the reason, escaped as in a
// URL's path.
const WaitingHeader = "Sortie-Waiting"

// The states of a disk that is not working. A disk that fails for any reason other than lack of space counts as
// stalled.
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
	// Jobs lists the jobs that take the most space, if the disk is full.
	Jobs []JobSize `json:"jobs,omitempty"`
}

// JobSize is the space that forgetting a job would free.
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
