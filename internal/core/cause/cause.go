// Package cause holds the core's answers to "why?": why a job or a task waits, how it ended, why a pool gives no block.
// Each answer is a value of one of the types here. It holds facts and no wording, and points to no state that
// changes. Package explain turns it into a reason and advice.
//
// This file has the types that several causes share. The others group the causes by what they are about.
package cause

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cause is a value of one of this package's types, or nil when there is nothing to explain.
type Cause any

// Wording gives a cause's reason, and the advice on what to do next. Either may be empty, and both are for nil.
type Wording func(Cause) (reason, advice string)

// Reason gives the reason alone.
func (w Wording) Reason(c Cause) string {
	reason, _ := w(c)
	return reason
}

// Line gives the reason and the advice in one line.
func (w Wording) Line(c Cause) string {
	reason, advice := w(c)
	if advice == "" {
		return reason
	}
	return reason + "; " + advice
}

// Several is causes that all hold at once.
type Several []Cause

// Verbatim is a reason that was worded elsewhere: read from the journal, or given by the server.
type Verbatim struct{ Reason, Advice string }

// Job identifies a job.
type Job struct {
	ID   task.JobID
	Name string
}

// String gives the job's id, and its name if it has one.
func (j Job) String() string {
	if j.Name == "" {
		return fmt.Sprint("job ", j.ID)
	}
	return fmt.Sprintf("job %d (%s)", j.ID, j.Name)
}

// Task identifies a task. Its Name is what commands take after the job: INDEX, or STEP:INDEX.
type Task struct {
	Job  Job
	Name string
}

// Worker identifies a worker.
type Worker struct {
	ID   placement.WorkerID
	Host string
}

// String gives the worker's id and host.
func (w Worker) String() string { return fmt.Sprintf("worker %d on %s", w.ID, w.Host) }

// Output is where a task's output goes. Files is empty if the server keeps all of it.
type Output struct {
	Task  Task
	Files task.OutputFiles
}

// Holding is what some running tasks of one job hold.
type Holding struct {
	Job          Job
	Tasks, Cores int
	Mem          int64
	GPUs         task.MilliGPUs
	Units        int // of the counted resource that is short
}

// Simple is a cause that needs no further facts.
type Simple int

// The simple causes.
const (
	ExecutorIdle   Simple = iota // the job's Python executor is open, and has no call to run
	OtherRun                     // the server is part of another job's run, and runs only that job
	ServerStopping               // the cluster is being shut down
	ServiceQueued                // the service has not been sent to a worker
	Unplaced                     // no worker could hold the task, and the journal no longer has the details
	Disconnected                 // the worker has no connection
	FetchingInputs               // the call's worker is fetching a large input or argument
	ValueRemade                  // the call runs again, as its value was lost
	InputRemade                  // the call waits for another that runs again
)
