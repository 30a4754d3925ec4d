// Package wire is how sortie's processes reach each other: one mutually authenticated TLS port,
// which speaks HTTP to clients and length-prefixed CBOR frames to workers.
//
// On a worker's connection the server sends a [Greeting]. The worker's first [FromWorker] holds
// its hello, and from then on both sides send batches, and an empty one as a heartbeat.
package wire

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// Protocol is the version of these messages.
const Protocol = 2

// Heartbeat is the longest that either side stays silent.
const Heartbeat = 3 * time.Second

// SampleInterval is shorter than [Heartbeat], so that samples take the place of heartbeats.
const SampleInterval = 2 * time.Second

// Greeting is the server's first frame.
type Greeting struct {
	Protocol int
	Release  string
	Epoch    uint32
	Embedded bool
}

// ToWorker is one batch from the server.
type ToWorker struct {
	Orders  []core.Order `cbor:"1,keyasint,omitempty"`
	Signals []Signal     `cbor:"2,keyasint,omitempty"`
	// Release lists jobs that have ended, whose runners and cached values can go.
	Release []task.JobID `cbor:"3,keyasint,omitempty"`
	// Refusal says why the worker may not join. It exits.
	Refusal     string        `cbor:"4,keyasint,omitempty"`
	OutputRead  []OutputRead  `cbor:"9,keyasint,omitempty"`
	RecordsRead []RecordsRead `cbor:"10,keyasint,omitempty"`

	Stacks []StacksQuestion `cbor:"20,keyasint,omitempty"`
	// SampleFor asks the worker to send its load every [SampleInterval], for so long.
	SampleFor time.Duration `cbor:"40,keyasint,omitempty"`
}

// FromWorker is one batch from a worker. The server takes its fields in this order.
type FromWorker struct {
	Hello *core.Hello `cbor:"1,keyasint,omitempty"`
	// Jobs come with the hello, and are those for which the worker keeps something.
	Jobs    []task.JobID `cbor:"2,keyasint,omitempty"`
	Leaving bool         `cbor:"3,keyasint,omitempty"`
	// Unkillable replaces the list of such processes. It comes with the hello, and after each change.
	Unkillable *[]core.Unkillable `cbor:"50,keyasint,omitempty"`

	Recalled *core.Recalled `cbor:"4,keyasint,omitempty"`
	Signals  []Signal       `cbor:"5,keyasint,omitempty"`
	Chunks   []Chunk        `cbor:"6,keyasint,omitempty"`
	Pieces   []Piece        `cbor:"7,keyasint,omitempty"`
	Records  []Records      `cbor:"10,keyasint,omitempty"`
	Reports  []core.Report  `cbor:"8,keyasint,omitempty"`
	Stacks   []StacksAnswer `cbor:"20,keyasint,omitempty"`
	Ready    []core.Ready   `cbor:"30,keyasint,omitempty"`
	// Load comes in a frame of its own.
	Load *api.Load `cbor:"40,keyasint,omitempty"`
}

// Signal passes between the parts of an MPI attempt.
type Signal struct {
	Attempt core.AttemptID `cbor:"1,keyasint"`
	// It is PMI's, of a world with so many parts, or else a note.
	Signal pmi1.Signal `cbor:"2,keyasint,omitzero"`
	World  int         `cbor:"3,keyasint,omitempty"`
	Parts  int         `cbor:"4,keyasint,omitempty"`
	Note   *Note       `cbor:"5,keyasint,omitempty"`
}

// Note goes from one part to another. The server keeps nothing of it.
type Note struct {
	Part  int   `cbor:"1,keyasint"` // to which it goes, which the server changes to from which it comes
	Topic Topic `cbor:"2,keyasint"`
	// Number counts from 1. With 0, the note only confirms that so many have been Read.
	Number uint64 `cbor:"3,keyasint,omitempty"`
	Read   uint64 `cbor:"4,keyasint,omitempty"`
	Body   []byte `cbor:"5,keyasint,omitempty"`
}

// Topic says what a note's body is.
type Topic uint8

// Chunk is output of an attempt. On each connection, each stream is sent in order from its start.
type Chunk struct {
	Attempt core.AttemptID `cbor:"1,keyasint"`
	Stderr  bool           `cbor:"2,keyasint,omitempty"`
	Data    []byte         `cbor:"4,keyasint"`
	// Passing says that Data is beyond the log of a live stream. Gap stands for such bytes that were released.
	Passing bool  `cbor:"5,keyasint,omitempty"`
	Gap     int64 `cbor:"6,keyasint,omitempty"`
}

// OutputRead says up to where a live reader has had an attempt's stdout and stderr.
type OutputRead struct {
	Attempt core.AttemptID `cbor:"1,keyasint"`
	Offsets [2]int64       `cbor:"2,keyasint"`
}

// Piece is part of a blob that a call returned. Pieces come in order, before the call's report.
type Piece struct {
	Job    task.JobID `cbor:"1,keyasint"`
	Blob   string     `cbor:"2,keyasint"`
	Offset int64      `cbor:"3,keyasint"`
	Data   []byte     `cbor:"4,keyasint"`
	Last   bool       `cbor:"5,keyasint,omitempty"`
	Size   int64      `cbor:"6,keyasint,omitempty"` // of the whole blob
}
