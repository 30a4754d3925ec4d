// Package process starts tasks' processes and makes sure that none outlives its task.
//
// Each [Process] leads a group and carries a mark in its environment, and the [Reaper] adopts
// orphans. So a descendant is found by its ancestry, its group or its mark, even after setsid.
// [self.Keep] does the same for the worker itself.
package process

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// MarkVariable holds the mark.
const MarkVariable = "SORTIE_MARK"

// Process is a child with its descendants.
type Process struct {
	PID       int
	reaper    *Reaper
	mark      string
	startedAt time.Time
	// unstarted is the arguments of a program whose start was given up.
	unstarted []string
	notify    atomic.Pointer[func()]
	exit      atomic.Pointer[Exit]

	memLimit, peakMem atomic.Int64
	terminate         atomic.Bool // the next sweep sends SIGTERM to those outside the group
	released          atomic.Bool // its exit will not be reported
	unmetered         atomic.Bool
	watched           atomic.Bool
	proxyFor          atomic.Int64
}

// Exit is how a process ended.
type Exit struct {
	Code    int // as the shell gives it: 128+N for signal N
	Signal  syscall.Signal
	CPUTime time.Duration
	PeakMem int64 // 0 when the kernel cannot tell
}

func (e *Exit) String() string {
	if e.Signal != 0 {
		return fmt.Sprintf("was killed by %s (%s)", unix.SignalName(e.Signal), e.Signal)
	}
	return fmt.Sprint("exited with code ", e.Code)
}

func (p *Process) notifyOwner() {
	if notify := p.notify.Load(); notify != nil {
		(*notify)()
	}
}

// Notify sets the function to call when the process exits or exceeds its memory limit. Either may already have
// happened, so check both afterwards.
func (p *Process) Notify(notify func()) { p.notify.Store(&notify) }

// Mark is the variable, as NAME=VALUE, that the process and its descendants carry.
func (p *Process) Mark() string { return p.mark }

// Unstarted reports whether [Spec.GiveUp] had the process killed before it became its program.
func (p *Process) Unstarted() bool { return p.unstarted != nil }

// Exit is nil until the process has exited.
func (p *Process) Exit() *Exit { return p.exit.Load() }

// LimitMemory starts to measure the whole tree against a limit, or with 0 stops.
func (p *Process) LimitMemory(limit int64) {
	p.peakMem.Store(0)
	p.memLimit.Store(limit)
	if limit > 0 {
		wake(p.reaper.due)
	}
}

// PeakMem is the most that the tree was seen to hold since [Process.LimitMemory].
func (p *Process) PeakMem() int64 { return p.peakMem.Load() }

// Terminate asks whole trees to end.
func Terminate(processes ...*Process) {
	if len(processes) == 0 {
		return
	}
	for _, p := range processes {
		p.terminate.Store(true)
	}
	processes[0].reaper.sweepNow() // before the leaders end, while ancestry still shows who belongs to them
	for _, p := range processes {
		_ = syscall.Kill(-p.PID, syscall.SIGTERM)
	}
}

// Signal sends a signal to the process and its group.
func (p *Process) Signal(signal syscall.Signal) { _ = syscall.Kill(-p.PID, signal) }

// Kill ends the process and its group. [Release] deals with the rest.
func (p *Process) Kill() {
	_ = syscall.Kill(-p.PID, syscall.SIGKILL)
	if p.Exit() == nil {
		_ = syscall.Kill(p.PID, syscall.SIGKILL) // it may have left its own group
	}
}

// Release kills what is left of some process trees. Descendants that have left the process groups are killed by the
// next sweep. That runs at once if thorough is set, and otherwise within a second or two.
func Release(thorough bool, processes ...*Process) {
	if len(processes) == 0 {
		return
	}
	r := processes[0].reaper
	for _, p := range processes {
		p.Kill()
		p.released.Store(true)
		if p.watched.Swap(false) {
			r.watched.Add(-1)
		}
		r.mu.Lock()
		if r.running[p.PID] == p {
			delete(r.running, p.PID)
		}
		r.mu.Unlock()
	}
	if thorough {
		r.sweepNow()
	} else {
		wake(r.due)
	}
}
