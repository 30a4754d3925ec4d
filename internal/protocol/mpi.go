package protocol

import (
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
)

// Signal passes between the parts of an MPI attempt.
type Signal struct {
	Attempt AttemptID `cbor:"1,keyasint"`
	// It is PMI's, of a world with so many parts, or else a note.
	Signal barrier.Signal `cbor:"2,keyasint,omitzero"`
	World  int            `cbor:"3,keyasint,omitempty"`
	Parts  int            `cbor:"4,keyasint,omitempty"`
	Note   *Note          `cbor:"5,keyasint,omitempty"`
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
