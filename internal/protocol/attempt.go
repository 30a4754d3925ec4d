package protocol

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// AttemptID names an attempt. It carries its epoch in the high bits, so ids rise across restarts,
// and a dispatch that was never synced cannot be confused with a later one.
type AttemptID uint64

const epochShift = 40

// EpochStart is the id that comes before all of an epoch's attempts.
func EpochStart(epoch uint32) AttemptID { return AttemptID(epoch) << epochShift }

// Epoch is that of the server which issued the id.
func (id AttemptID) Epoch() uint32 { return uint32(id >> epochShift) }

func (id AttemptID) String() string {
	return fmt.Sprintf("%d.%d", id>>epochShift, id&(1<<epochShift-1))
}

// Held is enough of an [Assignment] to record it again, should its dispatch have been lost in a crash.
type Held struct {
	Attempt AttemptID       `cbor:"1,keyasint"`
	Task    task.ID         `cbor:"2,keyasint"`
	Slot    AttemptID       `cbor:"3,keyasint"`
	Share   placement.Share `cbor:"4,keyasint"`
}
