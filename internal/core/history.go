package core

import "github.com/sortie-hpc/sortie/internal/task"

// History keeps the attempts that have ended, so that the core holds only a [Ref] for each task.
// What was added must be safe before the records that follow it are committed.
type History interface {
	// Add keeps no reference to the Past.
	Add(task.JobID, AttemptID, *Past) Ref
	// AddValue keeps the arguments of a call, or a step's function.
	AddValue(task.JobID, []byte) Ref
}

// Ref is a place in the history. 0 is none.
type Ref uint64

// Past is an attempt that has ended.
type Past struct {
	Previous Ref         `cbor:"1,keyasint,omitempty"` // the task's attempt before this one
	Ending   task.Ending `cbor:"2,keyasint"`
	Hosts    []string    `cbor:"3,keyasint"`
	Products []Product   `cbor:"4,keyasint"` // one for each host
	// Decider is the position of the host whose ending is the attempt's.
	Decider int `cbor:"5,keyasint,omitempty"`
}

// Product is what one worker's part of an attempt made.
type Product struct {
	Stdout Stream       `cbor:"1,keyasint,omitzero"`
	Stderr Stream       `cbor:"2,keyasint,omitzero"`
	Values []task.Value `cbor:"3,keyasint,omitempty"`
}

// Stream is output: the chunks that were sent while the attempt ran, and then the rest.
type Stream struct {
	Chunks []Chunk `cbor:"1,keyasint,omitempty"`
	Rest   []byte  `cbor:"2,keyasint,omitempty"`
	// Omitted counts the bytes that the worker left out between the head and the tail.
	Omitted int64 `cbor:"3,keyasint,omitempty"`
}

// Size counts the stream's bytes, with its gaps.
func (s Stream) Size() int64 {
	size := int64(len(s.Rest))
	for _, chunk := range s.Chunks {
		size += int64(chunk.Size)
	}
	return size
}

// Chunk is some output in the history.
type Chunk struct {
	_    struct{} `cbor:",toarray"`
	Ref  Ref
	Size int
	// Passing holds the bytes in place of Ref while they are on their way to a live reader.
	Passing []byte `cbor:"-"`
}

// IsGap reports whether the chunk stands for bytes that a live reader has had, and that were not kept.
func (c Chunk) IsGap() bool { return c.Ref == 0 && c.Passing == nil }

// Values returns what a call gave: each rank's value, or the one exception that failed it.
func (p *Past) Values() []task.Value {
	switch p.Ending.Cause {
	case task.Raised:
		return p.Products[p.Decider].Values
	case task.Succeeded:
		var values []task.Value
		for _, product := range p.Products {
			values = append(values, product.Values...)
		}
		return values
	default:
		return nil
	}
}
