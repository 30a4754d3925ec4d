package core

import (
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// AttemptID names an attempt. It carries its epoch in the high bits, so ids rise across restarts,
// and a dispatch that was never synced cannot be confused with a later one.
type AttemptID uint64

const epochShift = 40

// EpochStart is the id that comes before all of an epoch's attempts.
func EpochStart(epoch uint32) AttemptID { return AttemptID(epoch) << epochShift }

// Epoch is that of the server which issued the id.
func (id AttemptID) Epoch() uint32 { return uint32(id >> epochShift) }

func (id AttemptID) String() string {
	return fmt.Sprintf("%d.%d", id>>epochShift, id&(1<<epochShift-1))
}

// Identity is what a worker says about itself.
type Identity struct {
	Token string `cbor:"Token"` // random, and new for each worker process
	Host  string `cbor:"Host"`
	Node  string `cbor:"Node"` // the host's name in Slurm, if it is in a job
	PID   int    `cbor:"PID"`
	Birth uint64 `cbor:"Birth"` // the process's start time, which tells it from a later user of its pid
	// Local numbers the workers that the server starts on its own host, from 1.
	Local int `cbor:"Local"`
	// Tag names the block that the server asked for, and Allocation the scheduler's job, if there is one.
	Tag        string         `cbor:"Tag"`
	Allocation string         `cbor:"Allocation"`
	Size       placement.Size `cbor:"Size"`
	// FirstPort starts a row of free ports, one for each core.
	FirstPort int `cbor:"FirstPort"`
	// SetupFailure is only in workers that format 1 kept, and the migration clears it.
	SetupFailure string `cbor:"SetupFailure,omitempty"`
}

// Hello is a worker's first message on each connection.
type Hello struct {
	Identity
	// Held lists, by rising id, each attempt that it has started and the server has not acknowledged.
	Held []Held `cbor:"Held"`
	// Dial rises with each of the worker's connections.
	Dial uint64 `cbor:"Dial"`
}

// Held is enough of an [Assignment] to record it again, should its dispatch have been lost in a crash.
type Held struct {
	Attempt AttemptID       `cbor:"1,keyasint"`
	Task    task.ID         `cbor:"2,keyasint"`
	Slot    AttemptID       `cbor:"3,keyasint"`
	Share   placement.Share `cbor:"4,keyasint"`
}

// Order is one thing that the server tells a worker. One field is set.
type Order struct {
	Welcome *Welcome    `cbor:"1,keyasint,omitempty"`
	Start   *Assignment `cbor:"2,keyasint,omitempty"`
	// Recall asks for attempts that were sent ahead. The worker answers with [Recalled].
	Recall []AttemptID `cbor:"3,keyasint,omitempty"`
	// Stop ends an attempt. The worker answers with its [Report], or [Recalled] if it had not started.
	Stop AttemptID `cbor:"4,keyasint,omitempty"`
	// Retire goes with Stop for a service that has outlived its job's other tasks, which gets [RetireGrace] to end.
	Retire bool `cbor:"12,keyasint,omitempty"`
	// Ack lets the worker forget an attempt, whose end is now safe.
	Ack AttemptID `cbor:"5,keyasint,omitempty"`
	// Leave tells the worker to end its attempts, report them and exit.
	Leave bool `cbor:"6,keyasint,omitempty"`
	// Dismiss says that the worker was given up on. Its connection is closed, and it may join anew.
	Dismiss bool `cbor:"7,keyasint,omitempty"`
}

// Welcome answers a [Hello].
type Welcome struct {
	// Stale attempts count no longer. The worker ends them before it starts anything.
	Stale []AttemptID
}

// Assignment tells a worker to run its part of an attempt. The attempts of one slot share its
// cores, and run one after another.
type Assignment struct {
	Held
	Number    int           `cbor:"5,keyasint"` // counts the task's attempts from 1
	StepIndex int           `cbor:"6,keyasint,omitempty"`
	Index     int64         `cbor:"7,keyasint,omitempty"`
	Values    []string      `cbor:"8,keyasint,omitempty"`
	Time      time.Duration `cbor:"9,keyasint,omitempty"`
	MPI       *Layout       `cbor:"10,keyasint,omitempty"`
	Args      *task.Value   `cbor:"11,keyasint,omitempty"`
	// InputRefs say where the values of a call's inputs are. The server turns them into Inputs.
	InputRefs []Ref          `cbor:"-"`
	Inputs    [][]task.Value `cbor:"12,keyasint,omitempty"`
	// The server sends each Job and Step once on a connection.
	Job  *task.Job  `cbor:"13,keyasint,omitempty"`
	Step *task.Step `cbor:"14,keyasint,omitempty"`
	// Fault says why the server could not send all that the attempt needs, which then fails.
	Fault string `cbor:"16,keyasint,omitempty"`
	// Exclusive says that the task asked for whole nodes.
	Exclusive bool `cbor:"15,keyasint,omitempty"`
	// Again says that the task may have started before, though perhaps in no attempt that counts.
	// AfterLoss says that one of its attempts was, or may have been, lost with a worker.
	Again     bool    `cbor:"17,keyasint,omitempty"`
	AfterLoss bool    `cbor:"18,keyasint,omitempty"`
	Reading   Reading `cbor:"19,keyasint,omitempty"`
	// BackOff delays the start of a service that has just failed.
	BackOff time.Duration `cbor:"20,keyasint,omitempty"`
	// Services are the variables that hold the addresses of those that the task waited for.
	Services []string `cbor:"21,keyasint,omitempty"`
}

// Layout is where the ranks of an MPI task are.
type Layout struct {
	Hosts []string
	Nodes []string // their names in the scheduler
	Ranks []int
	Part  int // this worker's position in each
	Port  int // free on the first host
}

// Report is how one worker's part of an attempt ended.
type Report struct {
	Attempt AttemptID   `cbor:"1,keyasint"`
	Ending  task.Ending `cbor:"2,keyasint"`
	Product Product     `cbor:"3,keyasint"`
}

// Recalled gives back attempts that never started. Kept lists the recalled ones that had.
type Recalled struct {
	Returned []AttemptID `cbor:"1,keyasint,omitempty"`
	Kept     []AttemptID `cbor:"2,keyasint,omitempty"`
}
