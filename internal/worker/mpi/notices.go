package mpi

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// notices is what the output of a world under a launcher has told about a failure. Under Open MPI, only a printed
// notice tells MPI_Abort from an exit. The rank prints that notice in version 4, and mpirun prints it in version 5.
type notices struct {
	abort        *pmi1.Abort
	failedInInit bool // a rank has said that MPI_Init failed
	helperSpoke  bool
	outOfSteps   bool // srun has said that its Slurm job may have no more Slurm job steps
	// helperTail keeps the end of the helpers' output, because mpirun 5 writes its notice line by line.
	helperTail []byte
}

// hearRank only takes note of an abort, because a healthy rank may be printing an old log.
func (n *notices) hearRank(rank int, lines []byte) {
	n.failedInInit = n.failedInInit || launcher.FailedInInit(lines)
	// The number in the notice is the rank's in the communicator that it aborted, which need not be the world.
	if _, code, found := launcher.AbortIn(lines); found && n.abort == nil {
		n.abort = &pmi1.Abort{Rank: rank, Code: code}
	}
}

// hearHelper reports whether a launcher has announced an abort in a world of so many ranks.
func (n *notices) hearHelper(lines []byte, size int) (aborted bool) {
	n.helperSpoke = n.helperSpoke || len(lines) > 0
	n.failedInInit = n.failedInInit || launcher.FailedInInit(lines)
	n.outOfSteps = n.outOfSteps || launcher.OutOfSteps(lines)
	text := slices.Concat(n.helperTail, lines)
	n.helperTail = text[max(0, len(text)-launcher.NoticeLength):]
	rank, code, found := launcher.AbortIn(text)
	if !found || rank >= size {
		return false
	}
	n.abort = &pmi1.Abort{Rank: rank, Code: code}
	return true
}

// explain adds to a part's ending what the notices have told.
func (n *notices) explain(a *attempt.Attempt, ending task.Ending, pmi *pmiServer) task.Ending {
	failed := ending.Cause == task.Exited || ending.Cause == task.LauncherFailed
	switch {
	case n.abort != nil && failed:
		return ending.AbortedBy(describeAbort(a, n.abort))
	case n.abort != nil: // this part did not fail by itself, so task.Combine judges the abort
		ending.Abort = describeAbort(a, n.abort)
	case ending.Cause == task.LauncherFailed && n.outOfSteps:
		ending.Cause, ending.Reason = task.OutOfSteps, "its Slurm job has reached the limit on Slurm job steps"
	case ending.Cause == task.LauncherFailed || (failed && n.failedInInit):
		// The launcher fails, and so does MPI_Init, when the launcher gives up on a rank that has already exited.
		if rank, found := pmi.firstGone(); found {
			ending.Reason += ", after " + rankName(a, rank) + " had exited"
		}
		if ending.Cause == task.LauncherFailed && n.helperSpoke {
			ending.Reason += "; its stderr says more"
		}
	}
	return ending
}
