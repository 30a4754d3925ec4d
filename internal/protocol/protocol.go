// Package protocol holds the messages between the server and its workers, and nothing that acts on them.
//
// The server opens each connection with a [Greeting]. The worker's first [FromWorker] holds its [Hello]. From then
// on both sides send batches, and an empty batch is a heartbeat.
package protocol

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Version is the version of these messages.
const Version = 2

// Greeting is the server's first frame.
type Greeting struct {
	Protocol int
	Release  string
	Epoch    uint32
	Embedded bool
}

// ToWorker is one batch from the server.
type ToWorker struct {
	Orders  []Order  `cbor:"1,keyasint,omitempty"`
	Signals []Signal `cbor:"2,keyasint,omitempty"`
	// Release lists jobs that have ended, whose runners and cached values can go.
	Release []task.JobID `cbor:"3,keyasint,omitempty"`
	// Refusal says why the worker may not join. The worker then exits.
	Refusal     string        `cbor:"4,keyasint,omitempty"`
	OutputRead  []OutputRead  `cbor:"9,keyasint,omitempty"`
	RecordsRead []RecordsRead `cbor:"10,keyasint,omitempty"`

	Stacks []StacksQuestion `cbor:"20,keyasint,omitempty"`
	// SampleFor asks the worker to send its load every [SampleInterval] for this length of time.
	SampleFor time.Duration `cbor:"40,keyasint,omitempty"`
	// DialBack asks the worker for one new connection to the server for each id. The server joins each to the
	// connection of a process that cannot reach the worker's own port.
	DialBack []uint64 `cbor:"60,keyasint,omitempty"`
}

// FromWorker is one batch from a worker. The server takes its fields in this order.
type FromWorker struct {
	Hello *Hello `cbor:"1,keyasint,omitempty"`
	// Jobs comes with the hello, and lists the jobs for which the worker has runners or cached values.
	Jobs    []task.JobID `cbor:"2,keyasint,omitempty"`
	Leaving bool         `cbor:"3,keyasint,omitempty"`
	// Unkillable replaces the server's list of this worker's unkillable processes. It comes with the hello, and after
	// each change.
	Unkillable *[]Unkillable `cbor:"50,keyasint,omitempty"`

	Values   *ValueNews     `cbor:"11,keyasint,omitempty"`
	Recalled *Recalled      `cbor:"4,keyasint,omitempty"`
	Signals  []Signal       `cbor:"5,keyasint,omitempty"`
	Chunks   []Chunk        `cbor:"6,keyasint,omitempty"`
	Pieces   []Piece        `cbor:"7,keyasint,omitempty"`
	Records  []Records      `cbor:"10,keyasint,omitempty"`
	Reports  []Report       `cbor:"8,keyasint,omitempty"`
	Stacks   []StacksAnswer `cbor:"20,keyasint,omitempty"`
	Ready    []Ready        `cbor:"30,keyasint,omitempty"`
	// Load comes in a frame of its own.
	Load *api.Load `cbor:"40,keyasint,omitempty"`
}
