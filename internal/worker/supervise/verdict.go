package supervise

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// peerGrace lets the other ranks print why they fail too, before they are killed.
const peerGrace = 200 * time.Millisecond

// Verdict is why a group must end, and how far its ending has come. Only this package changes it, and only this file
// sets the ending. The first reason stands, unless a later event shows that it was merely a consequence.
type Verdict struct {
	Ending *task.Ending // nil while all is well
	// Saving says that one rank has exited after the checkpoint signal, and that the others get their time to save.
	Saving bool

	killAt    time.Time // when the next kill is due, or after the last kill, when to give up
	killed    bool      // all members but the helpers
	allKilled bool
}

// Is reports whether there is a verdict with some cause.
func (v *Verdict) Is(cause task.Cause) bool { return v.Ending != nil && v.Ending.Cause == cause }

// blamesLauncher reports whether the verdict is against the launcher, and the ranks may still prove it wrong.
func (v *Verdict) blamesLauncher() bool { return v.Is(task.LauncherFailed) && !v.killed }

// Decide sets how the group ends, unless that is settled. What is left of the group is killed after a grace period.
func (g *Group) Decide(ending task.Ending, grace time.Duration) {
	v := &g.Verdict
	if v.Ending != nil {
		return
	}
	v.Saving = g.Launch.Checkpoint.OthersMaySave(ending)
	if v.Saving {
		grace = time.Until(g.Launch.Attempt.Host.End) + TermGrace
	}
	v.Ending, v.killAt = &ending, time.Now().Add(grace)
	if g.Hooks != nil {
		g.Hooks.Decided()
	}
}

// CannotStart ends the group because of an error in starting a member. It does nothing with a nil error.
func (g *Group) CannotStart(err error) {
	if err != nil {
		g.Decide(g.Launch.Attempt.NotStarted(err), 0)
	}
}

// Terminate asks the processes to end. It cuts short the time that they have to save a checkpoint.
func (g *Group) Terminate(ending task.Ending) {
	if g.Verdict.Ending != nil && !g.Verdict.Saving {
		return
	}
	g.Verdict.Ending = nil
	a := g.Launch.Attempt
	g.Decide(ending, Grace(a, ending))
	if !a.Abandoned() {
		process.Terminate(processesOf(g.members, false)...)
	}
}

// Blame makes a member's own failure the verdict, and reports whether that failure was the first.
func (g *Group) Blame(ending task.Ending) (first bool) {
	v, checkpoint := &g.Verdict, &g.Launch.Checkpoint
	switch {
	case v.blamesLauncher(): // the launcher only reacted to this failure
		v.Ending = nil
	case v.Saving && checkpoint.Saved(*v.Ending) && !checkpoint.Saved(ending): // one rank has saved, but not this rank
		v.Ending = nil
	}
	first = v.Ending == nil
	if g.Hooks == nil {
		g.Decide(ending, 0)
	} else {
		g.Decide(ending, peerGrace)
	}
	return first
}

// BlameLauncher blames the launcher, until a rank's own failure explains what the launcher did. OwnExit says that the
// launcher itself has exited, which tells more than the end of a shim or a daemon that may have been seen first.
func (g *Group) BlameLauncher(code int, reason string, ownExit bool) {
	ending := task.Ending{Cause: task.LauncherFailed, ExitCode: code, Reason: reason}
	if ownExit && g.Verdict.blamesLauncher() {
		g.Verdict.Ending = &ending
	}
	g.Decide(ending, peerGrace)
}

// BlameAbort blames a rank that has called MPI_Abort.
func (g *Group) BlameAbort(abort *task.Abort) {
	v := &g.Verdict
	ending := task.Ending{}.AbortedBy(abort)
	switch {
	case v.Saving && g.Launch.Checkpoint.Saved(*v.Ending):
		v.Ending = nil
	case v.Is(task.Exited) || v.Is(task.LauncherFailed): // what failed first did so because of the abort
		v.Ending = &ending
	}
	g.Decide(ending, peerGrace)
}
