package api

import "time"

// These bound how long a request for [Stacks] may wait for the workers.
const (
	LeastStacksTimeout   = 2 * time.Second
	DefaultStacksTimeout = 15 * time.Second
	MostStacksTimeout    = time.Minute
)

// Stacks is what running tasks are doing at one moment.
type Stacks struct {
	Groups  []StackGroup   `json:"groups"` // the largest first
	Missing []MissingStack `json:"missing"`
	// Notes say what could not be seen, and why.
	Notes []string `json:"notes"`
}

// StackGroup is the ranks or tasks that are doing the same.
type StackGroup struct {
	Members []ProcessTree `json:"members"`
}

// MissingStack is a task, or its part on one worker, of which nothing was seen.
type MissingStack struct {
	Task   string `json:"task"`
	Host   string `json:"host"`
	Worker uint32 `json:"worker"`
	Reason string `json:"reason"`
}

// ProcessTree is one rank, or one task that has no ranks.
type ProcessTree struct {
	Task      string    `json:"task"` // INDEX, or STEP:INDEX
	Rank      *int      `json:"rank"`
	Host      string    `json:"host"`
	Processes []Process `json:"processes"` // each before its children
}

// The states of a [Process].
const (
	ProcessRunning  = "running"
	ProcessSleeping = "sleeping"
	ProcessBlocked  = "blocked" // beyond the reach of signals, as on a disk or a file server
	ProcessStopped  = "stopped"
	ProcessExited   = "exited"
)

// Process is one process. Its state, system call and wait channel are those in which its main thread was seen most
// often.
type Process struct {
	PID         int      `json:"pid"`
	Depth       int      `json:"depth"` // 0 for the root of the tree
	Name        string   `json:"name"`
	Command     []string `json:"command"`
	State       string   `json:"state"`
	CPUPercent  int      `json:"cpu_percent"` // of one core, over all its threads
	Syscall     string   `json:"syscall"`
	File        string   `json:"file"` // on which the system call waits
	WaitChannel string   `json:"wait_channel"`
	// Python and Native begin with the main thread.
	Python []Stack `json:"python,omitempty"`
	Native []Stack `json:"native,omitempty"`
}

// Stack is the frames of one or more threads, the innermost first.
type Stack struct {
	Threads int     `json:"threads"`
	Frames  []Frame `json:"frames"`
}

// Frame is one call. Where native code has no line numbers, File is its program or library.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}
