package core

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Attended reports whether a job is attached to a client that is present, or has been away for less than so long.
func (s *State) Attended(id task.JobID, patience time.Duration) bool {
	j := s.Jobs[id]
	return j != nil && j.Attached && (j.clients > 0 || s.now.Since(j.lastSeen) < patience)
}
