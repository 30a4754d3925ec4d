package worker

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/process"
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
		return time.Time{}
	}
	next, message := b.left.Look(now)
	if message != "" {
		g.print(1, []byte(message))
	}
	b.over = next.IsZero()
	if names := b.left.Overdue(now); names != "" && !b.over && !b.noted {
		b.noted = true
		g.print(1, []byte("sortie: the command has exited, and the task waits for what it left at work: "+names+"\n"))
	}
	return next
}
