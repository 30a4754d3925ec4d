package worker

import "time"

// throttleCheck is how often a group that waits for its reader looks again, if nothing wakes it.
const throttleCheck = 100 * time.Millisecond

// throttle leaves a group's pipes unread while the reader of its output is behind. Its processes then
// wait as they would in a shell's pipeline, and the worker can still enforce their limits.
type throttle struct {
	paused []int
	// draining says that the processes have ended, so no more can come than their pipes hold.
	draining bool
}

func (a *attempt) readerIsBehind() bool { return a.output[0].Full() || a.output[1].Full() }

// afterRead pauses a pipe that has just been read, if the reader is behind.
func (t *throttle) afterRead(g *group, fd int) {
	if !t.draining && g.readerIsBehind() {
		g.watch.Remove(fd)
		t.paused = append(t.paused, fd)
	}
}

// resume watches the paused pipes again if it may, or else returns when to look again.
func (t *throttle) resume(g *group, now time.Time) (next time.Time) {
	if len(t.paused) == 0 {
		return time.Time{}
	}
	g.noteSound() // a task that is held back is not silent
	if !t.draining && g.readerIsBehind() {
		return now.Add(throttleCheck)
	}
	for _, fd := range t.paused {
		if err := g.watch.Add(fd); err != nil {
			g.decide(g.worker.cannotStart(err), 0)
		}
	}
	t.paused = nil
	return time.Time{}
}
