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

// StacksAnswer has the ID of its question.
type StacksAnswer struct {
	ID    uint64
	Trees map[AttemptID][]api.ProcessTree // their Task and Host are left to the server
	Notes []string
	Fault string // why there are no trees at all
}
