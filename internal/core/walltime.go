package core

import (
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// judgeWalltime looks at an attempt that the end of its block cut off. It costs the task nothing,
// but shows that the task needs more time than it had, which is returned. So each try gets more,
// until the task is done or no block is long enough, and then the ending becomes a failure.
func (s *State) judgeWalltime(a *attempt, ending *task.Ending) (minTime time.Duration) {
	sl, j := a.slot, a.slot.job
	if sl.End == 0 || ending.Ended < sl.End.Add(-protocol.LeaveMargin) || (ending.Cause != task.Interrupted && ending.Cause != task.Lost) {
		return 0
	}
	ending.Cause, ending.Reason = task.Interrupted, "its block reached its walltime"
	b := s.Blocks[sl.Block]
	// News that comes long after the end does not say how long the task ran.
	if b == nil || a.service() != nil || j.Steps[sl.Step].Checkpoint.Signal != 0 || ending.Ended > sl.End.Add(protocol.LeaveMargin+protocol.SilenceTimeout) {
		return 0
	}
	ran, life := sl.End.Since(ending.Started), sl.End.Since(sl.Joined)
	// A block counts as whole but for what start-ups differ by. Tenths of it keep the classes few.
	whole, tenth := (life - min(max(life/50, protocol.LeaveMargin), life/4)).Truncate(time.Second), max(life/10, 1)
	tries := []time.Duration{min(((ran/tenth + 1) * tenth).Round(time.Second), whole), ran}
	if ran >= whole {
		tries = []time.Duration{b.Pool.Walltime + time.Second}
	} else if ran < tenth {
		return 0
	}
	needs := j.needsOf(j.batchOf(a.Ordinal), a.Ordinal)
	for _, needs.MinTime = range tries {
		if s.site == nil || s.findSuppliers(needs).pools != nil || s.ledger.Obstacle(needs) == "" {
			return needs.MinTime
		}
	}
	ending.Cause = task.OutlastsBlocks
	ending.Reason = fmt.Sprintf("it had a whole block of pool %s, and its walltime of %s was not enough; "+
		"use --checkpoint, or a longer walltime", b.Pool.Name, b.Pool.Walltime)
	return 0
}
