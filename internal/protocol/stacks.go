package protocol

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
)

// StacksQuestion asks a worker what its parts of some attempts are doing.
type StacksQuestion struct {
	ID       uint64
	Attempts []AttemptID
	Timeout  time.Duration
}

// StacksAnswer answers the [StacksQuestion] with the same ID.
type StacksAnswer struct {
	ID    uint64
	Trees map[AttemptID][]api.ProcessTree // the server fills in each tree's Task and Host
	Notes []string
	Fault string // why there are no trees at all
}
