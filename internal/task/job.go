// Package task describes what users ask for. Start with [Submission]: it holds a [Job], the job's [Step]s, and the
// [Batch]es that fill each step in with tasks. [Needs] says what a task must be given, and [Ending] how an attempt
// went.
//
// The package does no I/O. The same types are sent as JSON and as CBOR, and are kept in the journal, so a field's tag
// never changes.
package task

import (
	"cmp"
	"slices"
	"time"
)

// JobID numbers a cluster's jobs from 1.
type JobID uint32

// Ordinal is a task's position in its job, from 0. Users see the index instead: see [Item].
type Ordinal uint32

// ID names one task.
type ID struct {
	_       struct{} `cbor:",toarray"`
	Job     JobID    `json:"job"`
	Ordinal Ordinal  `json:"ordinal"`
}

// Job holds what all the tasks of one submission or one executor share.
type Job struct {
	Name       string  `json:"name,omitempty"`
	Priority   int     `json:"priority,omitempty"`
	MaxRunning int     `json:"max_running,omitempty"` // 0 is no limit
	After      []JobID `json:"after,omitempty"`
	// AfterAny lists the jobs that must have ended, in whatever way.
	AfterAny []JobID `json:"after_any,omitempty"`
	// Notify is shell text that the server runs each time that the job ends.
	Notify string `json:"notify,omitempty"`
	// Env and Cwd are the submitter's. Env is empty under --clean-env.
	Env []string `json:"env,omitempty"`
	Cwd string   `json:"cwd,omitempty"`
	// Settings are the submitter's umask and limits. If they are nil, tasks get those of their worker.
	Settings *Settings `json:"settings,omitempty"`
	// Stdin is nil if the tasks' standard input is empty.
	Stdin *Stdin `json:"stdin,omitempty"`
	// Attached jobs are canceled when their client has gone.
	Attached bool `json:"attached,omitempty"`
	// Grace is how long an attached job's client may be away. It applies only if it is longer than the server's
	// default.
	Grace time.Duration `json:"grace,omitempty"`
	// Outdated says which of the tasks that had results were out of date at the submission, and why.
	Outdated []string `json:"outdated,omitempty"`
	// Sources holds a digest of each program and shared input at the submission, by its path, so that --resume notices
	// an edit.
	Sources map[string]string `json:"sources,omitempty"`
	// Fingerprint is equal for jobs that ask for the same commands, so that --resume finds its job.
	Fingerprint string  `json:"fingerprint,omitempty"`
	Python      *Python `json:"python,omitempty"`
	Workflow    *Origin `json:"workflow,omitempty"` // the workflow file, if the steps came from one
}

// Source says what a step's tasks are made from, and therefore which placeholders the step has.
type Source string

// The sources of a step.
const (
	Single   Source = ""         // one task; braces are plain text
	Array    Source = "array"    // a task per number of Batch.Range
	Lines    Source = "lines"    // a task per value
	Rows     Source = "rows"     // a task per len(Step.InputColumns()) values
	Commands Source = "commands" // a task per value, which is its shell text
	Calls    Source = "calls"    // a task per Batch.Calls
	// Combinations is a task per combination of Batch.Grid. An array, lines and rows may have a grid too.
	Combinations Source = "grid"
)

// Step is the template of some of a job's tasks. A [Batch] fills it in.
type Step struct {
	Name    string   `json:"name,omitempty"`
	Source  Source   `json:"source,omitempty"`
	Columns []string `json:"columns,omitempty"` // the names of each task's values
	// Axes counts the last Columns, which come from a grid. Before them is a table's header, [ArrayColumn] or
	// [LineColumn].
	Axes int `json:"axes,omitempty"`

	// A command is Argv or Shell. Steps of Commands and Calls have neither.
	Argv  []string `json:"argv,omitempty"`
	Shell string   `json:"shell,omitempty"`
	// Setup prepares a runner for the step's calls. Function is empty when each call carries its own.
	Setup    Value `json:"setup,omitzero"`
	Function Value `json:"function,omitzero"`

	Env       []string `json:"env,omitempty"`       // K=V, over the job's
	CleanEnv  bool     `json:"clean_env,omitempty"` // leave out the job's Env
	Cwd       string   `json:"cwd,omitempty"`       // relative to the job's
	Stdout    string   `json:"stdout,omitempty"`    // Stdout, Stderr and Creates are relative to the task's directory
	Stderr    string   `json:"stderr,omitempty"`
	Creates   Paths    `json:"creates,omitempty"`
	MaxOutput int64    `json:"max_output,omitempty"` // bytes for each stream; 0 is DefaultMaxOutput
	Container string   `json:"container,omitempty"`  // an image, in place of the pool's

	// Reads are the paths or glob patterns that the tasks need. Force runs the tasks even if they are up to date.
	Reads []string `json:"reads,omitempty"`
	Force bool     `json:"force,omitempty"`

	// Scratch runs each task in a fresh folder on its node, which gets the Reads and gives back the Creates.
	Scratch bool `json:"scratch,omitempty"`

	// HideUnfinished hides what a failed attempt has made at once, because a later step runs even after the failure.
	HideUnfinished bool `json:"hide_unfinished,omitempty"`
	// ReadsFrom names a step that this one waits for, and whose results it may use although it has no Reads.
	ReadsFrom string `json:"reads_from,omitempty"`

	// JobCwd and JobEnv are what an executor's script has changed since it made the job. JobCwd replaces the
	// job's Cwd unless it is empty. JobEnv changes the job's Env: K=V sets a variable, and K deletes it.
	JobCwd string   `json:"job_cwd,omitempty"`
	JobEnv []string `json:"job_env,omitempty"`

	// Service makes tasks that stay up. The time limit of such a task covers all its attempts together.
	Service bool `json:"service,omitempty"`
	// Actor makes each service hold a Python object, whose methods other processes call.
	Actor bool `json:"actor,omitempty"`
	// FatalExits are the exit codes with which a service cancels its whole job. Each maps to the reason for the user.
	FatalExits map[int]string `json:"last_exits,omitempty"`

	// Stream says that the step's calls run generators, and hand each value to a reader as it is yielded.
	Stream bool `json:"stream,omitempty"`

	Launcher Launcher `json:"launcher,omitempty"`
	// Startup bounds the start-up of MPI or of a service, and is 0 for the default. Silence bounds how long a task may
	// print nothing, and is 0 for no limit.
	Startup time.Duration `json:"startup,omitempty"`
	Silence time.Duration `json:"silence,omitempty"`

	Retries     int `json:"retries,omitempty"`
	LostRetries int `json:"lost_retries,omitempty"`
	// OwnLostRetries says that the user stated LostRetries, which then wins over a pool's.
	OwnLostRetries bool       `json:"own_lost_retries,omitempty"`
	Checkpoint     Checkpoint `json:"checkpoint,omitzero"`
	Priority       int        `json:"priority,omitempty"`    // added to the job's
	MaxRunning     int        `json:"max_running,omitempty"` // 0 is no limit
	// SharesLimit is 0, or else 1 + the position of an earlier step. That step's MaxRunning then counts the tasks of
	// both steps.
	SharesLimit int `json:"shares_limit,omitempty"`

	// After and AfterEach hold positions of earlier steps. A task waits for every task of
	// each step in After, and for the task at its own position in each step of AfterEach.
	After     []int `json:"after,omitempty"`
	AfterEach []int `json:"after_each,omitempty"`
	// Resources holds the resource flags, if the needs of added tasks cannot be copied from those of the first task.
	Resources map[string][]string `json:"resources,omitempty"`
	// Inherits is 0, or else 1 + the position of the step in AfterEach whose items this step has too.
	Inherits int   `json:"inherits,omitempty"`
	Late     *Late `json:"late,omitempty"` // nil unless an earlier step makes the step's list
	// AfterAny holds those steps of After whose tasks need only have ended, in whatever way.
	AfterAny []int `json:"after_any,omitempty"`
	// AfterAnyJobs and Notify add to the AfterAny and the Notify of the job. Only the step's own tasks wait.
	AfterAnyJobs []JobID `json:"after_any_jobs,omitempty"`
	Notify       string  `json:"notify,omitempty"`
}

// Checkpoint is a signal that a task gets some time before its block ends. A Signal of 0 means no checkpoint.
type Checkpoint struct {
	Signal int           `json:"signal"`
	Before time.Duration `json:"before"`
}

// Defaults of the task flags.
const (
	DefaultMaxOutput   = 100 << 20
	DefaultLostRetries = 3
)

// Waits lists the positions of all the steps that a step waits for.
func (s *Step) Waits() []int { return slices.Concat(s.After, s.AfterEach) }

// Following marks the chosen steps, and all the steps that wait for one of them, however indirectly.
func Following(steps []Step, chosen func(position int) bool) []bool {
	marked := make([]bool, len(steps))
	for position := range steps { // a step waits only for steps before it
		waits := slices.ContainsFunc(steps[position].Waits(), func(earlier int) bool { return marked[earlier] })
		marked[position] = waits || chosen(position)
	}
	return marked
}

// Resumes reports whether an attempt continues from what the previous attempt has saved.
func (s *Step) Resumes() bool { return s.Checkpoint.Signal != 0 }

// OutputLimit is how many bytes of each stream a log keeps.
func (s *Step) OutputLimit() int64 { return cmp.Or(s.MaxOutput, DefaultMaxOutput) }

// Python is how an executor's runners start.
type Python struct {
	Executable string `json:"executable"`
	// Source is a program that holds the runner and the client's cloudpickle, so that nodes need not have either
	// installed.
	Source []byte `json:"source"`
	// MaxCalls is how many calls a runner takes before another replaces it. 0 is no limit.
	MaxCalls int `json:"max_calls,omitempty"`
	// HashSeed makes all the job's runners hash strings alike. With 0, each interpreter draws its own.
	HashSeed uint32 `json:"hash_seed,omitempty"`
}

// Value is a Python pickle, which Go never opens. A large value is stored as a blob of its job.
type Value struct {
	Data []byte `json:"data,omitempty"`
	Blob string `json:"blob,omitempty"`
	// Held says that the blob stayed on the worker that made it. Size is set for the blob of a result.
	Held bool  `json:"held,omitempty"`
	Size int64 `json:"size,omitempty"`
	// Parts are more blobs, which a call's Args refer to and other calls may share.
	Parts []string `json:"parts,omitempty"`
	// Stored is where the server keeps Data, which is then empty. Neither a client nor a worker sees it.
	Stored uint64 `cbor:"stored,omitempty" json:"-"`
}

// Call is one Python call.
type Call struct {
	Args Value `json:"args"`
	// Inputs are earlier tasks of the job. The call waits for them and receives their values.
	Inputs []Ordinal `json:"inputs,omitempty"`
	// Digest is equal for calls that have the same code and arguments, in any run of a script. Only the calls of a step
	// with Creates have one.
	Digest string `json:"digest,omitempty"`
	// Once says that the call must not run again once it has succeeded, so its value is stored at once.
	Once bool `json:"once,omitempty"`
	// Handles are the actors and streams that the call uses.
	Handles []ID `json:"handles,omitempty"`
}
