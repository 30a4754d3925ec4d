package api

import "github.com/sortie-hpc/sortie/internal/task"

// Copies sums up some large values on one worker, and lists those that are on their way there.
type Copies struct {
	Count int   `json:"count"`
	Bytes int64 `json:"bytes"`
	// OnlyCopyBytes are neither on another worker nor in the cluster's directory.
	OnlyCopyBytes int64      `json:"only_copy_bytes"`
	SpilledBytes  int64      `json:"spilled_bytes"` // on the worker's disk, for lack of memory
	Transfers     []Transfer `json:"transfers"`
}

// Holder is a worker with its copies of some values.
type Holder struct {
	Worker uint32 `json:"worker"`
	Host   string `json:"host"`
	Copies
}

// Transfer is a value that a worker is fetching.
type Transfer struct {
	Job    task.JobID `json:"job"`
	Task   string     `json:"task"`  // the call that returned it; empty for an argument or a file
	Bytes  int64      `json:"bytes"` // 0 if the server does not know the size
	Source Source     `json:"source"`
	From   string     `json:"from"` // the host of the source, if that is a worker
}

// Source is the kind of place that a [Transfer] comes from.
type Source string

// The sources.
const (
	NoSource   Source = "none" // every worker that has the value is busy, or does not answer
	FromWorker Source = "worker"
	FromServer Source = "server"
)

// Values says where the large values of a job or of a task are. Those of a task are its inputs until it has ended, and
// then its result.
type Values struct {
	Holders     []Holder `json:"holders"`      // the one with the most bytes first
	StoredBytes int64    `json:"stored_bytes"` // results in the cluster's directory
	// LostBytes are results that are nowhere. They are made again when something needs them.
	LostBytes int64 `json:"lost_bytes"`
}
