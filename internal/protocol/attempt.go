package protocol

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// AttemptID names an attempt. Its high bits hold the server's epoch, so ids keep rising across restarts, and an attempt
// whose record was lost in a crash cannot be confused with a later attempt.
type AttemptID uint64

const epochShift = 40

// EpochStart is the id that comes before all of an epoch's attempts.
func EpochStart(epoch uint32) AttemptID { return AttemptID(epoch) << epochShift }

// Epoch returns the epoch of the server that issued the id.
func (id AttemptID) Epoch() uint32 { return uint32(id >> epochShift) }

func (id AttemptID) String() string {
	return fmt.Sprintf("%d.%d", id>>epochShift, id&(1<<epochShift-1))
}

// Held is the part of an [Assignment] that a worker reports back in its [Hello]. It is enough for the server to record
// the attempt again if the first record was lost in a crash.
type Held struct {
	Attempt AttemptID       `cbor:"1,keyasint"`
	Task    task.ID         `cbor:"2,keyasint"`
	Slot    AttemptID       `cbor:"3,keyasint"`
	Share   placement.Share `cbor:"4,keyasint"`
}
