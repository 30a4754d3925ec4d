package protocol

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ValueID names a large value: an argument, a result or a file. A name always stands for the same bytes.
type ValueID struct {
	Job  task.JobID `cbor:"1,keyasint"`
	Name string     `cbor:"2,keyasint"`
}

// resultFormat differs from the names that format 1 gave to results, because the server has no record of those.
const resultFormat = "value-%d-%d"

// ResultName names what one rank of an attempt has returned. A checksum may be added to the name.
func ResultName(attempt AttemptID, rank int) string {
	return fmt.Sprintf(resultFormat, uint64(attempt), rank)
}

// MakerOf returns the attempt in a [ResultName], or 0 for any other name.
func MakerOf(name string) AttemptID {
	var attempt uint64
	if _, err := fmt.Sscanf(name, resultFormat, &attempt, new(int)); err != nil {
		return 0
	}
	return AttemptID(attempt)
}

// Copy is a whole value on a worker.
type Copy struct {
	ValueID `cbor:"1,keyasint"`
	Size    int64 `cbor:"2,keyasint"`
	// Kept says that the worker removes the copy only when it is told to. It may evict any other copy.
	Kept    bool `cbor:"3,keyasint,omitempty"`
	Spilled bool `cbor:"4,keyasint,omitempty"` // from memory to a disk
}

// ValueNews is what has changed about a worker's values. With the hello it lists all copies and wants instead.
type ValueNews struct {
	Held []Copy    `cbor:"1,keyasint,omitempty"`
	Gone []ValueID `cbor:"2,keyasint,omitempty"`
	// Wanted values get a [ValueOrder] with a Source, once one is free. A want ends with Held or Unwanted.
	Wanted   []Want    `cbor:"3,keyasint,omitempty"`
	Unwanted []ValueID `cbor:"4,keyasint,omitempty"`
	// Stored values are in the cluster's directory now. Unstored are those that could not be put there.
	Stored   []ValueID `cbor:"5,keyasint,omitempty"`
	Unstored []ValueID `cbor:"6,keyasint,omitempty"`
}

// Want asks where to fetch a value.
type Want struct {
	ValueID `cbor:"1,keyasint"`
	// Failed is the token of the source that the worker has just tried in vain, if any.
	Failed string `cbor:"2,keyasint,omitempty"`
}

// ValueOrder tells a worker what to do about one value.
type ValueOrder struct {
	ValueID `cbor:"1,keyasint"`
	// Source answers a [Want]. Together with Keep it moves a value here that the worker has not asked for.
	Source *Source `cbor:"2,keyasint,omitempty"`
	Keep   bool    `cbor:"3,keyasint,omitempty"`
	Store  bool    `cbor:"4,keyasint,omitempty"` // upload it to the cluster's directory
	Drop   bool    `cbor:"5,keyasint,omitempty"`
	// Missing answers a [Want] for a value that no one has. The attempts that wait for it end with [task.InputLost].
	Missing bool `cbor:"6,keyasint,omitempty"`
}

// Source is a place to fetch from. Without a Peer it is the server.
type Source struct {
	Peer *api.Peer `cbor:"1,keyasint,omitempty"`
	// Relay says that there is no other source, so a peer that does not answer is tried through the server's relay.
	Relay bool `cbor:"2,keyasint,omitempty"`
}

// Holding says what may become of a call's large value.
type Holding uint8

// The ways to hold a value.
const (
	// StoreFirst puts the value into the cluster's directory before the call is reported.
	StoreFirst Holding = iota
	// Hold lets the value stay on the worker, as a kept [Copy].
	Hold
	// HandOver is Hold for a value that only one call will ever read. It may stay in its runner for that call to take.
	HandOver
)
