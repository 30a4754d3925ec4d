package attempt

import (
	"log"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/uplink"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

const (
	// KillTimeout is how long a process may outlast SIGKILL before it counts as unkillable.
	KillTimeout = 3 * time.Second
	// unkillablePoll is how often the worker looks whether an unkillable process has gone.
	unkillablePoll = 250 * time.Millisecond
)

// NoRank is the rank of a process that is not an MPI rank.
const NoRank = -1

// Process is a process that the worker has started for an attempt.
type Process struct {
	*process.Process
	Rank int
}

// AddProcess lists a process for `sortie stacks`, and as a possible owner of a service's port.
func (a *Attempt) AddProcess(p Process) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.processes = append(a.processes, p)
}

// ForgetExited takes the processes that have exited off the list.
func (a *Attempt) ForgetExited() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.processes = slices.DeleteFunc(a.processes, func(p Process) bool { return p.Exit() != nil })
}

// Processes lists the attempt's processes on this node. For a call that is its runner.
func (a *Attempt) Processes() []Process {
	if runner := a.Host.Slots.Runner(a); runner != nil {
		return []Process{{runner, NoRank}}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.processes)
}

// AwaitKilled waits for released processes to go. Those that are left at the deadline count as unkillable.
func (a *Attempt) AwaitKilled(deadline time.Time, processes ...*process.Process) {
	host := a.Host
	for _, p := range process.AwaitKilled(deadline, processes...) {
		log.Printf("worker on %s: process %d (%s) of job %d cannot be killed", host.Name, p.PID, p.Command, a.Task.Job)
		entry := protocol.Unkillable{PID: p.PID, Command: p.Command, Held: a.Held}
		a.mu.Lock()
		a.unkillable = append(a.unkillable, entry)
		a.mu.Unlock()
		host.Unkillable.replace(host.Link, p.PID, entry)
		go func() {
			for p.Runs() {
				time.Sleep(unkillablePoll)
			}
			log.Printf("worker on %s: process %d has ended", host.Name, p.PID)
			host.Unkillable.replace(host.Link, p.PID)
		}()
	}
}

// Unkillable lists the attempt's processes that have ever outlasted SIGKILL.
func (a *Attempt) Unkillable() []protocol.Unkillable {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.unkillable
}

// Unkillables lists a worker's processes that have outlasted SIGKILL and are still there. The server keeps their cores
// from other tasks for as long as they are listed.
type Unkillables struct {
	mu   sync.Mutex
	list []protocol.Unkillable
}

// InSlot reports whether a slot has such a process, and so must start nothing more.
func (u *Unkillables) InSlot(id protocol.AttemptID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.ContainsFunc(u.list, func(p protocol.Unkillable) bool { return p.Slot == id })
}

// replace puts one entry, or none, in the place of any that a process has, and sends the server the whole list.
func (u *Unkillables) replace(link *uplink.Link, pid int, entry ...protocol.Unkillable) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.list = slices.DeleteFunc(u.list, func(p protocol.Unkillable) bool { return p.PID == pid })
	u.list = append(u.list, entry...)
	link.Send(func(m *mailbox.Mailbox) { m.SetUnkillable(u.list) })
}
