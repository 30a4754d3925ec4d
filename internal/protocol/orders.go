package protocol

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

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
	// Ack says that an attempt's end is in the journal, so the worker may forget the attempt.
	Ack AttemptID `cbor:"5,keyasint,omitempty"`
	// Leave tells the worker to end its attempts, report them and exit.
	Leave bool `cbor:"6,keyasint,omitempty"`
	// Dismiss says that the server has given the worker up as lost. The connection is closed, and the worker may join
	// again as a new one.
	Dismiss bool        `cbor:"7,keyasint,omitempty"`
	Value   *ValueOrder `cbor:"13,keyasint,omitempty"`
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
	// CallDigest is the [task.Call.Digest] of a call.
	CallDigest string `cbor:"25,keyasint,omitempty"`
	// InputRefs say where the values of a call's inputs are. The server turns them into Inputs.
	InputRefs []Ref          `cbor:"-"`
	Inputs    [][]task.Value `cbor:"12,keyasint,omitempty"`
	Holding   Holding        `cbor:"29,keyasint,omitempty"`
	// FirstBegan is set for a call that runs again for its lost value. It is when that value began to be made.
	FirstBegan task.Instant `cbor:"65,keyasint,omitempty"`
	// The server sends each Job and Step once on a connection.
	Job  *task.Job  `cbor:"13,keyasint,omitempty"`
	Step *task.Step `cbor:"14,keyasint,omitempty"`
	// Fault says why the server could not send all that the attempt needs, which then fails.
	Fault string `cbor:"16,keyasint,omitempty"`
	// Exclusive says that the task asked for whole nodes.
	Exclusive bool `cbor:"15,keyasint,omitempty"`
	// Again says that the task may have started before, even if no earlier attempt was recorded. AfterLoss says that an
	// earlier attempt was, or may have been, lost with its worker.
	Again     bool    `cbor:"17,keyasint,omitempty"`
	AfterLoss bool    `cbor:"18,keyasint,omitempty"`
	Reading   Reading `cbor:"19,keyasint,omitempty"`
	// Upstream is set for a task with --creates.
	Upstream task.Upstream `cbor:"22,keyasint,omitzero"`
	// Force runs a summary again after `sortie add`, even if its --reads do not show the new items.
	Force bool `cbor:"28,keyasint,omitempty"`
	// Restores says that the last of the Inputs is the state that an actor has saved.
	Restores bool `cbor:"95,keyasint,omitempty"`
	// BackOff delays the start of a service that has just failed.
	BackOff time.Duration `cbor:"20,keyasint,omitempty"`
	// Services are environment variables with the addresses of the services that the task waited for.
	Services []string `cbor:"21,keyasint,omitempty"`
}

// Layout is where the ranks of an MPI task are.
type Layout struct {
	Hosts []string
	Nodes []string // the scheduler's names for the hosts
	Ranks []int
	Part  int // this worker's position in Hosts, Nodes and Ranks
	Port  int // a port that is free on the first host
}

// Reading says who reads an attempt's output, and so how much of it must arrive.
type Reading uint8

// The ways to read.
const (
	// Unread output is a log, of which the head and the tail are kept.
	Unread Reading = iota
	// ReadAtEnd output is kept whole, as its client takes it when the task has ended.
	ReadAtEnd
	// ReadLive output goes to its client as it comes, and the task waits while that client is behind.
	ReadLive
)

// RetireGrace is how long a service has to save its data and exit, once its job's other tasks have ended.
const RetireGrace = time.Minute

// ServiceVariable holds the addresses of a task's services. With a suffix it holds those of one name.
const ServiceVariable = "SORTIE_SERVICE"
