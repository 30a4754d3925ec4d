package supervise

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

// background is a group's wait for the processes that its commands left running when they exited with 0.
type background struct {
	left      *process.Background // nil if there are none
	next      time.Time           // when to look at them again
	over      bool
	announced bool // the task's stderr has said what the task waits for
}

// awaitsBackground looks at the processes in the background, and reports whether the group must wait for any.
// All members must have exited.
func (g *Group) awaitsBackground(now time.Time) bool {
	b, l := &g.background, g.Launch
	if b.over || g.Verdict.Ending != nil || l.Step.Service || l.IsCall() {
		return false
	}
	if b.left == nil {
		b.left = process.FindBackground(processesOf(g.members, false)...)
	}
	if b.left != nil {
		var message string
		b.next, message = b.left.Check(now)
		if message != "" {
			g.print(1, []byte(message))
		}
	}
	b.over = b.next.IsZero()
	if b.over {
		g.blameBackground()
		return false
	}
	if names := b.left.Overdue(now); names != "" && !b.announced {
		b.announced = true
		const notice = "sortie: the command has exited, and the task waits for its background processes: "
		g.print(1, []byte(notice+names+"\n"))
	}
	return true
}

// blameBackground looks for a background job that has failed, or that is still writing a result. It must come before
// the worker kills what is left, because such a kill is not a failure of the background job.
func (g *Group) blameBackground() {
	for _, m := range g.members {
		if failure := m.shell.LateFailure(m.Name, g.Launch.Attempt.Host.Reaper); failure != nil {
			g.Decide(*failure, 0)
		}
	}
	if g.background.left == nil {
		return
	}
	if path := g.Launch.Results.Among(g.background.left.WrittenFiles()); path != "" {
		reason := "it left a process in the background that was still writing to " + path +
			"; end the script with `wait`"
		g.Decide(task.Ending{Cause: task.Exited, ExitCode: program.CodeOtherFault, Reason: reason}, 0)
	}
}
