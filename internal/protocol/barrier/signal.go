package barrier

import (
	"slices"
)

// Signal passes between a worker's PMI engine and the [Relay]. Code that only carries a signal must not change it.
type Signal struct {
	Kind Kind `json:"kind" cbor:"1,keyasint"`
	// Round counts the attempt's barriers from 1.
	Round uint64 `json:"round,omitempty" cbor:"2,keyasint,omitempty"`
	// Puts is lines of a key, a space and a value. They need not be UTF-8.
	Puts []byte `json:"puts,omitempty" cbor:"3,keyasint,omitempty"`
	Rank int    `json:"rank,omitempty" cbor:"4,keyasint,omitempty"`
}

// Kind says what a [Signal] means.
type Kind uint8

// These numbers are part of the wire protocol.
const (
	Entered    Kind = 1 // all the part's ranks are in Round, having made Puts since the last
	Released   Kind = 2 // all parts were in Round, and Puts has those of them all
	Gone       Kind = 3 // Rank exited without finalizing
	Overflowed Kind = 4 // the puts of Round are too large to release
)

// NonZero returns the signals that have been set.
func NonZero(signals ...Signal) []Signal {
	return slices.DeleteFunc(signals, func(s Signal) bool { return s.Kind == 0 })
}

// MaxPuts bounds the keys and values of one attempt, and so the size of a [Signal].
// A rank puts a few hundred bytes.
const MaxPuts = 64 << 20
