package worker

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// A group's verdict is how it ends, and only this file sets it. The first reason stands, but for one
// that a later event shows to be a mere consequence: see terminate, blame, launcherFailed and aborted.

// decide sets how the attempt ends, unless that is settled, and when what is left of it is killed.
func (g *group) decide(ending task.Ending, grace time.Duration) {
	if g.verdict == nil {
		if g.saving = g.othersMaySave(ending); g.saving {
			grace = time.Until(g.worker.End) + termGrace
		}
		g.verdict, g.killAt = &ending, time.Now().Add(grace)
		if g.world != nil {
			g.noteMissing()
			g.world.segments = append(g.world.segments, launcher.Segments(g.world.groups())...)
		}
	}
}

// terminate asks the processes to end. It cuts short the time that they have to save a checkpoint.
func (g *group) terminate(ending task.Ending) {
	if g.saving {
		g.verdict = nil
	}
	if g.verdict == nil {
		grace := graceFor(ending)
		if g.MPI != nil && ending.Cause == task.Stopped && grace == termGrace {
			grace = termGrace / 2 // a peer on another node may have died, and the task must fail soon
		}
		if g.worker.isGivenUp(g.attempt) {
			g.decide(ending, 0)
			return
		}
		g.decide(ending, grace)
		process.Terminate(g.processes(false)...)
	}
}

// blame makes a member's own failure the verdict, and reports whether it was the first.
func (g *group) blame(ending task.Ending) (first bool) {
	if g.blamesLauncher() {
		g.verdict = nil // the launcher only reacted to this
	}
	if g.saving && g.stoppedAsTold(*g.verdict) && !g.stoppedAsTold(ending) {
		g.verdict = nil // one rank has saved, but this one has not
	}
	first = g.verdict == nil
	if g.world == nil {
		g.decide(ending, 0)
	} else {
		g.decide(ending, peerGrace)
	}
	return first
}

// unlaunched blames the launcher.
func (g *group) unlaunched(code int, what string) {
	g.decide(task.Ending{Cause: task.LauncherFailed, ExitCode: code, Reason: what}, peerGrace)
}

// launcherFailed is [group.unlaunched] for the launcher's own exit, which says more than the end of a shim or a daemon.
func (g *group) launcherFailed(code int, what string) {
	if g.blamesLauncher() {
		g.verdict.ExitCode, g.verdict.Reason = code, what
	}
	g.unlaunched(code, what)
}

// blamesLauncher reports whether the verdict is against the launcher, and the ranks may still show it to be wrong.
func (g *group) blamesLauncher() bool {
	return g.verdict != nil && g.verdict.Cause == task.LauncherFailed && !g.killed
}

func (g *group) describeAbort(abort *pmi1.Abort) *task.Abort {
	what := cmp.Or(abort.Message, fmt.Sprint("called MPI_Abort with code ", abort.Code))
	code := cmp.Or(abort.Code&0xff, program.CodeOtherFault)
	return &task.Abort{ExitCode: code, Reason: g.rankName(abort.Rank) + " " + what}
}

// aborted blames a rank that has called MPI_Abort.
func (g *group) aborted(abort *pmi1.Abort) {
	ending := task.Ending{}.AbortedBy(g.describeAbort(abort))
	if g.saving && g.stoppedAsTold(*g.verdict) {
		g.verdict = nil
	}
	if g.verdict != nil && slices.Contains([]task.Cause{task.Exited, task.LauncherFailed}, g.verdict.Cause) {
		g.verdict = &ending // the peer that crashed first did so because of this
	}
	g.decide(ending, peerGrace)
}
