package worker

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// Under Open MPI only a printed notice tells MPI_Abort from an exit. The rank prints it in version 4,
// and mpirun in version 5.

// noticeGrace is how long an mpirun that may still print the notice has to end by itself, after its ranks.
const noticeGrace = 2 * time.Second

// findRanksAbort ends nothing, as a healthy rank may only be printing an old log.
func (g *group) findRanksAbort(m *member, data []byte) {
	o := g.world.outside
	if o == nil || m.aide || o.abort != nil {
		return
	}
	// The notice has the rank's number in the communicator that it named, which need not be the world.
	if _, code, found := launcher.AbortIn(data); found {
		o.abort = &pmi1.Abort{Rank: g.rankOf(m), Code: code}
	}
}

func (g *group) findAidesAbort(data []byte) {
	o := g.world.outside
	text := slices.Concat(o.lastOutput, data)
	o.lastOutput = text[max(0, len(text)-launcher.NoticeLength):]
	if rank, code, found := launcher.AbortIn(text); found && rank < g.world.Layout.Size() {
		o.abort = &pmi1.Abort{Rank: rank, Code: code}
		g.aborted(o.abort)
	}
}

// awaitsAbortNotice reports whether the launcher may yet show the verdict to be the result of an abort.
func (g *group) awaitsAbortNotice() bool {
	started := !slices.Contains(g.world.ranks, nil)
	doubtful := slices.Contains([]task.Cause{task.Exited, task.LauncherFailed, task.Stopped}, g.verdict.Cause)
	return g.world.PrintsAbort() && started && doubtful
}

// withAbort puts a notice into this part's ending. If the part did not fail by itself, [task.Combine] judges it.
func (g *group) withAbort(ending task.Ending) task.Ending {
	if g.world.outside.abort == nil {
		return ending
	}
	abort := g.describeAbort(g.world.outside.abort)
	if ending.Cause == task.Exited || ending.Cause == task.LauncherFailed {
		return ending.AbortedBy(abort)
	}
	ending.Abort = abort
	return ending
}
