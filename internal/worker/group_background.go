package worker

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

// background is a group's wait for what its commands left running when they exited with 0.
type background struct {
	left                *process.Background
	sought, over, noted bool
}

// await returns when to look again, or a zero time if there is nothing to wait for. All members must have exited.
func (b *background) await(g *group, now time.Time) time.Time {
	if b.over || g.verdict != nil || g.step.Service || g.isCall() {
		return time.Time{}
	}
	if !b.sought {
		b.sought, b.left = true, process.FindBackground(g.processes(false)...)
	}
	if b.left == nil {
		b.over = true
		g.blameAdoptedJobs()
		return time.Time{}
	}
	next, message := b.left.Check(now)
	if message != "" {
		g.print(1, []byte(message))
	}
	b.over = next.IsZero()
	if b.over {
		g.blameAdoptedJobs()
		if path := g.results.among(b.left.WrittenFiles()); path != "" {
			reason := "it left a process in the background that was still writing to " + path + "; end the script with `wait`"
			g.decide(task.Ending{Cause: task.Exited, ExitCode: program.CodeOtherFault, Reason: reason}, 0)
		}
	}
	if names := b.left.Overdue(now); names != "" && !b.over && !b.noted {
		b.noted = true
		g.print(1, []byte("sortie: the command has exited, and the task waits for what it left at work: "+names+"\n"))
	}
	return next
}
