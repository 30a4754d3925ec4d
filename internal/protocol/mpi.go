package protocol

import (
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

// Signal passes between the workers that run one MPI attempt, through the server. Each worker's ranks are called a
// part.
type Signal struct {
	Attempt AttemptID `cbor:"1,keyasint"`
	// Either Note is set, or Signal is a PMI barrier message of the MPI_COMM_WORLD numbered World, which spans Parts
	// workers.
	Signal barrier.Signal `cbor:"2,keyasint,omitzero"`
	World  int            `cbor:"3,keyasint,omitempty"`
	Parts  int            `cbor:"4,keyasint,omitempty"`
	Note   *Note          `cbor:"5,keyasint,omitempty"`
}

// Note is a message from one part of an attempt to another. The server forwards it and keeps no copy.
type Note struct {
	// Part is the receiver. The server replaces it with the sender when it forwards the note.
	Part  int   `cbor:"1,keyasint"`
	Topic Topic `cbor:"2,keyasint"`
	// Number counts the sender's notes from 1. A note with Number 0 only acknowledges the first Read notes.
	Number uint64 `cbor:"3,keyasint,omitempty"`
	Read   uint64 `cbor:"4,keyasint,omitempty"`
	Body   []byte `cbor:"5,keyasint,omitempty"`
}

// Topic says what a note's body is.
type Topic uint8
