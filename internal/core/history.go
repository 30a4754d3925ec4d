package core

import (
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// History keeps the attempts that have ended, so that the core holds only a [protocol.Ref] for each task.
// Whatever is added must be safe on disk before the records that follow it are committed.
type History interface {
	// Add keeps no reference to the Past.
	Add(task.JobID, protocol.AttemptID, *Past) protocol.Ref
	// AddValue keeps the arguments of a call, or a step's function.
	AddValue(task.JobID, []byte) protocol.Ref
}

// Past is an attempt that has ended.
type Past struct {
	Previous protocol.Ref       `cbor:"1,keyasint,omitempty"` // the task's attempt before this one
	Ending   task.Ending        `cbor:"2,keyasint"`
	Hosts    []string           `cbor:"3,keyasint"`
	Products []protocol.Product `cbor:"4,keyasint"` // one for each host
	// Decider is the position of the host whose ending is the attempt's.
	Decider int `cbor:"5,keyasint,omitempty"`
}

// Values returns what a call gave: each rank's value, the one exception that failed it, or an actor's saved state.
func (p *Past) Values() []task.Value {
	switch p.Ending.Cause {
	case task.Raised, task.Checkpointed:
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
