// Package api holds the bodies of the server's HTTP requests and replies, which are also what `--json` prints. Start
// with [Status], [Job] and [Task]. The JSON fields are stable: add new ones, but never rename or remove one.
package api

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// CBOR is the Content-Type with which a request asks to speak CBOR both ways, in place of JSON.
const CBOR = "application/cbor"

// Submitted answers a submission.
type Submitted struct {
	ID task.JobID `json:"id"`
}

// Status is the whole cluster.
type Status struct {
	Server Server `json:"server"`
	Jobs   []Job  `json:"jobs"`
	// Notices are faults that no single job explains, such as a node that is excluded after failures.
	Notices []string `json:"notices"`
	// Resources lists the counted resources.
	Resources []Resource `json:"resources"`
	// SiteChanged says that the site file differs from what the server last read.
	SiteChanged bool `json:"site_changed,omitempty"`
	// Storage is set while the disk of the cluster's directory is full or stalled.
	Storage *Storage `json:"storage,omitempty"`
}

// Server describes the server process. PID is 0 when the directory was read without one.
type Server struct {
	PID     int    `json:"pid"`
	Host    string `json:"host"`
	Version string `json:"version"`
	Epoch   uint32 `json:"epoch"`
	// Embedded servers live inside a `run` or an executor, and end with it.
	Embedded bool `json:"embedded"`
}

// Job is the summary of one job.
type Job struct {
	ID     task.JobID  `json:"id"`
	Name   string      `json:"name"`
	State  task.State  `json:"state"`
	Counts task.Counts `json:"counts"`
	// Reason says why the job makes no progress, or why it was canceled. Advice says what to do about that.
	Reason      string     `json:"reason"`
	Advice      string     `json:"advice"`
	Priority    int        `json:"priority"`
	Submitted   time.Time  `json:"submitted"`
	Ended       *time.Time `json:"ended"`
	Executor    bool       `json:"executor"` // the job belongs to a Python executor
	Attached    bool       `json:"attached"` // the job is canceled when its client goes
	Clients     int        `json:"clients"`  // that keep the job alive now
	Fingerprint string     `json:"fingerprint,omitempty"`
	Cursor      int        `json:"cursor"` // how many results there are
	// Rate is how many tasks have ended each second, lately. SecondsLeft is null when it cannot be estimated.
	Rate        float64  `json:"rate"`
	SecondsLeft *float64 `json:"seconds_left"`
	// Skipped counts the done tasks that did not run, because their results were up to date.
	Skipped int `json:"skipped,omitempty"`
	// Unplaced counts the failed tasks that no worker could take. Any retry or resume tries them again.
	Unplaced int `json:"unplaced,omitempty"`
	// Lists has the lists that earlier steps make and that have not been read. Counts lacks their tasks.
	Lists []List `json:"lists,omitempty"`
	// Added counts the tasks that were not in the submission: those from such lists, and those of `sortie add`.
	Added int `json:"added,omitempty"`
	// Stranded says that some tasks wait for pools that are paused, down, stalled or out of budget.
	Stranded bool `json:"stranded,omitempty"`
	// Notices are things that the job's owner should be told once, such as that a task restarts after its checkpoint.
	Notices []string `json:"notices,omitempty"`
	// Lending counts the running tasks that wait for a stream, an actor or a reader, and lend their cores meanwhile.
	Lending int `json:"lending,omitempty"`
	// Services lists the job's services that have not ended.
	Services []Service `json:"services,omitempty"`
	// Notification is set once a job with --notify has ended.
	Notification *Notification `json:"notification,omitempty"`
	// Unrecorded says that the job has ended, but is reported as running until its end is on disk.
	Unrecorded bool `json:"unrecorded,omitempty"`
}

// Task is the summary of one task. Its exit code, hosts and times are those of its last attempt.
type Task struct {
	Index    int64        `json:"index"`
	Name     string       `json:"name"` // the name of the task's step, or else of its job
	State    task.State   `json:"state"`
	ExitCode *int         `json:"exit_code"`
	Attempts int          `json:"attempts"`
	Hosts    []string     `json:"hosts"`
	Started  *time.Time   `json:"started"`
	Ended    *time.Time   `json:"ended"`
	Reason   string       `json:"reason"`
	Item     string       `json:"item"`
	Location string       `json:"location,omitempty"` // the item's file and line, as in params.csv:17
	Ordinal  task.Ordinal `json:"ordinal"`
	History  []Attempt    `json:"history"`           // the attempts that have ended, oldest first
	Address  string       `json:"address,omitempty"` // of a service that is ready
	// Output is everything that a finished task printed. It is set only if it was asked for, and is short.
	Output *Output `json:"output,omitempty"`
}

// TaskDetail is the answer to a question about a single task.
type TaskDetail struct {
	Task
	Command string `json:"command"` // as shell text; empty for a Python call
	Needs   string `json:"needs"`   // in words
	task.OutputFiles
}

// Attempt is one try at a task.
type Attempt struct {
	Hosts      []string   `json:"hosts"`
	Started    time.Time  `json:"started"`
	Ended      time.Time  `json:"ended"`
	ExitCode   *int       `json:"exit_code"` // null if the worker was lost
	Signal     int        `json:"signal"`
	CPUSeconds float64    `json:"cpu_seconds"`
	PeakMem    int64      `json:"peak_mem"` // bytes
	Cause      task.Cause `json:"cause"`    // empty for a success
	Reason     string     `json:"reason"`
	StdinRead  int64      `json:"stdin_read,omitempty"` // bytes
}

// Tasks is one page of a job's tasks.
type Tasks struct {
	Tasks []Task `json:"tasks"`
	// Next is the ordinal at which the next page starts, or null after the last.
	Next *task.Ordinal `json:"next"`
}

// Worker describes one worker.
type Worker struct {
	ID          uint32            `json:"id"`
	Host        string            `json:"host"`
	PID         int               `json:"pid"`
	State       string            `json:"state"` // idle, busy, absent, set_aside or leaving
	CPUs        int               `json:"cpus"`
	GPUs        int               `json:"gpus"`
	Block       *uint32           `json:"block"`
	Pool        string            `json:"pool"`
	SchedulerID string            `json:"scheduler_id"` // of the allocation that it runs in
	Mem         int64             `json:"mem"`
	UsedCPUs    int               `json:"used_cpus"`
	UsedMem     int64             `json:"used_mem"` // reserved by tasks, as are UsedCPUs and UsedGPUs
	UsedGPUs    float64           `json:"used_gpus"`
	Labels      map[string]string `json:"labels"`
	Resources   []Resource        `json:"resources"` // the worker's own counted resources
	Reason      string            `json:"reason"`
	Ends        *time.Time        `json:"ends"` // when the walltime ends
	Load        *Load             `json:"load"` // null with no fresh sample
	Values      Copies            `json:"values"`
	OwnEnv      bool              `json:"own_env"` // it shares no files with those who submit tasks
}

// Load is what a worker's tasks really use.
type Load struct {
	CPUs float64 `json:"cpus"` // cores kept busy
	Mem  int64   `json:"mem"`
	// GPUs is the summed utilisation of the GPUs that tasks hold. GPUs and GPUMem are null if the driver gives no
	// figures.
	GPUs   *float64 `json:"gpus"`
	GPUMem *int64   `json:"gpu_mem"`
}

// Block describes one block.
type Block struct {
	ID          uint32     `json:"id"`
	Pool        string     `json:"pool"`
	State       string     `json:"state"` // requested, queued, running, releasing, ended or failed
	SchedulerID string     `json:"scheduler_id"`
	Reason      string     `json:"reason"`
	Nodes       int        `json:"nodes"`
	Workers     int        `json:"workers"`
	Requested   time.Time  `json:"requested"`
	Started     *time.Time `json:"started"`
	Ended       *time.Time `json:"ended"`
	Ends        *time.Time `json:"ends"`       // when the walltime ends; null until the block runs
	NodeHours   float64    `json:"node_hours"` // paid so far
	// Stalled says that the block is queued for a reason that waiting will not fix.
	Stalled bool `json:"stalled"`
}

// Usage is where the node-hours went.
type Usage struct {
	Pools []PoolUsage `json:"pools"`
	// BudgetLeft counts the whole walltime of each live block as spent. Both fields are null if there is no budget.
	Budget     *float64 `json:"budget_node_hours"`
	BudgetLeft *float64 `json:"budget_left_node_hours"`
}

// PoolUsage is one pool's part of [Usage]. A task counts as using the share of a node that its cores make up.
type PoolUsage struct {
	Pool   string  `json:"pool"`
	Blocks int     `json:"blocks"` // that have not ended
	Paid   float64 `json:"paid_node_hours"`
	Used   float64 `json:"used_node_hours"`
	Paused bool    `json:"paused"`
	Reason string  `json:"reason"` // of the last failure, until a worker joins
}

// Results are a job's outcomes in the order in which they were recorded, from some cursor on.
type Results struct {
	Results []Result `json:"results"`
	Cursor  int      `json:"cursor"` // the cursor for the next request; it equals Job.Cursor once all are read
	Job     Job      `json:"job"`
	// Order lists the tasks step by step, as far as they are known. It is absent if that is the order of the ordinals.
	Order []Span `json:"order,omitempty"`
	// Running lists tasks that are running now. It is filled at most ten times a second.
	Running []task.Ordinal `json:"running,omitempty"`
	// Records are log records, for the one reader that asks for them. That reader's next request starts at
	// RecordsCursor.
	Records       []Records `json:"records,omitempty"`
	RecordsCursor uint64    `json:"records_cursor,omitempty"`
}

// Result is the outcome of one task.
type Result struct {
	Ordinal task.Ordinal `json:"ordinal" cbor:"1,keyasint"`
	State   task.State   `json:"state" cbor:"2,keyasint"`
	// Ending is that of the last attempt. A task that never started has only a Reason.
	Ending task.Ending `json:"ending" cbor:"3,keyasint"`
	// Values holds what a call returned, one for each rank, or the one exception that it raised.
	Values []task.Value `json:"values,omitempty" cbor:"4,keyasint,omitempty"`
	// Stdout and Stderr hold the whole output, unless Long is set. Then they are empty, and the output must be fetched.
	Stdout []byte `json:"stdout,omitempty" cbor:"5,keyasint,omitempty"`
	Stderr []byte `json:"stderr,omitempty" cbor:"6,keyasint,omitempty"`
	Long   bool   `json:"long,omitempty" cbor:"7,keyasint,omitempty"`
	Cursor int    `json:"cursor" cbor:"8,keyasint"` // this result's place among the job's results
	// Index and Name are those of the [Task]. They are set only if it printed something.
	Index int64  `json:"index,omitempty" cbor:"9,keyasint,omitempty"`
	Name  string `json:"name,omitempty" cbor:"10,keyasint,omitempty"`
}

// Output is a piece of one attempt's output.
type Output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	Cursor string `json:"cursor"` // ask from here next
	// More says that more output is ready after Cursor. Final says that the task has its outcome.
	More  bool `json:"more"`
	Final bool `json:"final"`
	// These count the bytes of each stream that were not kept. They are set in the piece that follows the gap.
	StdoutCut int64 `json:"stdout_cut,omitempty"`
	StderrCut int64 `json:"stderr_cut,omitempty"`
	// Superseded marks the last piece of an attempt whose work the next attempt does again from the start.
	Superseded bool `json:"superseded,omitempty"`
}

// Cancel asks for tasks to be canceled: all of the job's, when Tasks is empty.
type Cancel struct {
	Tasks []task.Ordinal `json:"tasks,omitempty"`
	// Unstarted spares every task that may have started.
	Unstarted bool   `json:"unstarted,omitempty"`
	Reason    string `json:"reason,omitempty"`
}

// Canceled answers a [Cancel] that named tasks. It lists the tasks that were canceled before they started.
type Canceled struct {
	Tasks []task.Ordinal `json:"tasks"`
}

// Retry asks for tasks to run again, together with the tasks that were canceled because of them.
type Retry struct {
	// Tasks limits the retry to these tasks, unless it is empty.
	Tasks    []task.Ordinal `json:"tasks,omitempty"`
	Failed   bool           `json:"failed,omitempty"`
	Canceled bool           `json:"canceled,omitempty"`
	Change   task.Change    `json:"change,omitzero"`
	// StepChanges take the place of Change for the tasks of some steps, by the step's position.
	StepChanges map[int]task.Change `json:"step_changes,omitempty"`
	// Corrections apply to the tasks that are still to run after the retry.
	Corrections []task.Correction `json:"corrections,omitempty"`
	// Origins are the files that the corrections are from, by the ordinal of each batch's first task.
	Origins map[int]*task.Origin `json:"origins,omitempty"`
	// KeepInput, or any correction, keeps the server from reading the job's files again.
	KeepInput bool `json:"keep_input,omitempty"`
	// Attach makes the job end with this client, as a job of `run` does.
	Attach bool `json:"attach,omitempty"`
}

// Retried answers a [Retry].
type Retried struct {
	Tasks     int `json:"tasks"`
	Cursor    int `json:"cursor"` // the retried tasks' results come after this cursor
	Corrected int `json:"corrected,omitempty"`
	// Lists names the files of the late steps that will be read after all.
	Lists []string `json:"lists,omitempty"`
	// Notices name the job's files that could not be read again, and warn of what the retry will not mend.
	Notices []string `json:"notices,omitempty"`
}

// Update changes a job and its waiting tasks. A field that is absent changes nothing.
type Update struct {
	Priority   *int        `json:"priority,omitempty"`
	MaxRunning *int        `json:"max_running,omitempty"`
	Attached   *bool       `json:"attached,omitempty"`
	Change     task.Change `json:"change,omitzero"`
}

// Error is the body of a refusal.
type Error struct {
	Status  int    `json:"-"` // the HTTP status
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }
