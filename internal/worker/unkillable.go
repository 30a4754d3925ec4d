package worker

import (
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

const (
	// killTimeout is how long a process may outlast SIGKILL before it counts as unkillable.
	killTimeout = 3 * time.Second
	// unkillablePoll is how often to look whether such a process has gone.
	unkillablePoll = 250 * time.Millisecond
)

// unkillables are the processes that have outlasted SIGKILL. The server keeps their cores from other tasks
// for as long as they are listed. The worker's lock guards the list.
type unkillables []protocol.Unkillable

// inSlot reports whether a slot must start nothing more.
func (u unkillables) inSlot(id protocol.AttemptID) bool {
	return slices.ContainsFunc(u, func(p protocol.Unkillable) bool { return p.Slot == id })
}

// awaitKilled waits for an attempt's released processes to go, and lists those that are left at a deadline.
func (w *worker) awaitKilled(a *attempt, deadline time.Time, processes ...*process.Process) {
	for _, p := range process.AwaitKilled(deadline, processes...) {
		log.Printf("worker on %s: process %d (%s) of job %d cannot be killed", w.identity.Host, p.PID, p.Command, a.Task.Job)
		entry := protocol.Unkillable{PID: p.PID, Command: p.Command, Held: a.Held}
		w.mu.Lock()
		a.unkillable = append(a.unkillable, entry)
		w.unkillable = append(w.unkillable, entry)
		w.outbox.unkillable(w.unkillable)
		w.mu.Unlock()
		go w.watchUnkillable(p)
	}
}

func (w *worker) watchUnkillable(p process.Unkillable) {
	for p.Runs() {
		time.Sleep(unkillablePoll)
	}
	log.Printf("worker on %s: process %d has ended", w.identity.Host, p.PID)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unkillable = slices.DeleteFunc(w.unkillable, func(other protocol.Unkillable) bool { return other.PID == p.PID })
	w.outbox.unkillable(w.unkillable)
}

// remark is for the reason of the attempt that has left the processes, or "" if there are none.
func (u unkillables) remark(host string) string {
	if len(u) == 0 {
		return ""
	}
	return fmt.Sprint(protocol.DescribeUnkillable(u, host), "; look for a hung mount")
}

// unkillable sends the whole list.
func (o *outbox) unkillable(all unkillables) {
	if o != nil {
		o.urgent.Unkillable = new(append([]protocol.Unkillable{}, all...))
		o.wake()
	}
}
