package mpi

import (
	"cmp"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

const (
	// earlyExitGrace lets a program end well whose ranks all exit without MPI_Finalize.
	earlyExitGrace = time.Second
	// firstProbe spares ranks that end together a walk through /proc.
	firstProbe = 100 * time.Millisecond
)

// earlyExitCheck finds a rank that has exited with 0 and left the other ranks waiting for it.
type earlyExitCheck struct {
	since time.Time // when ranks were first seen to wait for such a rank

	// Open MPI does not speak PMI, so its ranks are probed.
	probeAt      time.Time
	probed       bool
	openMPIWaits bool // by the latest probe
}

// check fails the world if ranks have waited too long, and returns when to look again.
func (c *earlyExitCheck) check(r *ranks, now time.Time) (next time.Time) {
	var rank int
	var gone, waiting bool
	r.pmi.inspect(func(engine *pmi1.Engine) {
		rank, gone = engine.FirstGone()
		_, waiting = engine.ExitedEarly()
	})
	if gone && r.group.Verdict.Ending == nil {
		next = c.probe(r, now)
		waiting = waiting || c.openMPIWaits
	}
	// After the checkpoint signal, one rank may exit while the others are still saving.
	if !waiting || r.group.Launch.Checkpoint.Signaled {
		c.since = time.Time{}
		return next
	}
	c.since = cmp.Or(c.since, now)
	if now.Sub(c.since) >= earlyExitGrace {
		reason := rankName(r.attempt, rank) + " exited early, without MPI_Finalize, while other ranks went on"
		r.group.Decide(task.Ending{Cause: task.Exited, ExitCode: program.CodeOtherFault, Reason: reason}, 0)
	}
	return c.since.Add(earlyExitGrace)
}

// probe looks whether a rank of Open MPI has yet to reach MPI_Finalize, which no rank gets through before all have
// reached it. It returns when the first probe is due.
func (c *earlyExitCheck) probe(r *ranks, now time.Time) time.Time {
	c.probeAt = cmp.Or(c.probeAt, now.Add(firstProbe))
	if !now.Before(c.probeAt) {
		c.probed, c.probeAt = true, now.Add(earlyExitGrace/2)
		c.openMPIWaits = false
		for _, stage := range r.openMPIStages() {
			c.openMPIWaits = c.openMPIWaits || stage == pmi1.Meeting || stage == pmi1.Started
		}
	}
	if c.probed {
		return time.Time{}
	}
	return c.probeAt
}
