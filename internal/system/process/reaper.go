package process

import (
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/process/spawn"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

// Reaper is the parent of every process that this program starts. There can be only one, and
// os/exec must not be used beside it, as it waits for any child.
type Reaper struct {
	orphanFailures failedOrphans
	// unkillable holds the pids of children that have survived SIGKILL. Later sweeps skip them.
	unkillable sync.Map
	spawner    *spawn.Spawner // nil where only Go's own fork works

	// starting is held for reading from a fork until its pid is in running.
	starting sync.RWMutex
	mu       sync.Mutex
	running  map[int]*Process
	// For each adoption under way, adopting holds the exits of the orphans that have ended since it began.
	adopting     map[*Process]map[int]*Exit
	marks        atomic.Uint64
	childStarted chan struct{}
	mask         unix.CPUSet
	adopts       bool
	// unmeteredTime is the CPU time of the ended processes that a [Meter] leaves out.
	unmeteredTime atomic.Int64
	threads       atomic.Int32 // spawner threads in use
	threadLimit   func() int32
	watched       atomic.Int32 // processes whose exit no spawner thread waits for
	sweeper
}

// NewReaper makes this process adopt its orphaned descendants.
func NewReaper() (*Reaper, error) {
	r := &Reaper{
		running: map[int]*Process{}, adopting: map[*Process]map[int]*Exit{}, childStarted: make(chan struct{}, 1),
		spawner: spawn.New(),
	}
	r.threadLimit = sync.OnceValue(r.addProcsForThreads)
	var err error
	r.adopts, err = self.AdoptOrphans()
	if err := errors.Join(err, unix.SchedGetaffinity(0, &r.mask)); err != nil {
		return nil, err
	}
	if !r.adopts {
		log.Printf("%v; it runs no Python calls, and a daemon may outlive its task", errCannotAdopt)
	}
	r.sweeper = sweeper{urgent: make(chan chan struct{}, 64), due: make(chan struct{}, 1)}
	go r.reap()
	go r.sweepWhenAsked()
	return r, nil
}

var errCannotAdopt = errors.New("this worker cannot adopt orphans, " +
	"as its emulator or kernel lacks PR_SET_CHILD_SUBREAPER")

// watchExit makes the reaper wait for the exit of a process, because no spawner thread does.
func (r *Reaper) watchExit(p *Process) {
	p.watched.Store(true)
	r.watched.Add(1)
	wake(r.childStarted)
}

var markPrefix = fmt.Sprintf("%s=%d.", MarkVariable, os.Getpid())

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sizeSlack allows for the kernel's counts of resident pages, which lag on each core.
const sizeSlack = 2 << 20

// inheritedPeak is the size of this process. Linux may report it as the peak memory of a child that has used nothing.
type inheritedPeak int64

// explains reports whether a child's peak memory is no more than what it inherited.
func (p *inheritedPeak) explains(peak int64) bool {
	var own syscall.Rusage
	if peak > int64(*p) && syscall.Getrusage(syscall.RUSAGE_SELF, &own) == nil {
		*p = inheritedPeak(own.Maxrss<<10 + sizeSlack)
	}
	return peak <= int64(*p)
}

func (r *Reaper) reap() {
	var inherited inheritedPeak
	for {
		options := 0
		// A blocking wait would also wake for each exit that a spawner thread handles.
		if r.threads.Load() > 0 && r.watched.Load() == 0 {
			options = syscall.WNOHANG
		}
		switch found, err := r.reapOne(-1, options, &inherited); {
		// A spawner thread does not wake the reaper when it starts a process.
		case !found && options != 0, errors.Is(err, syscall.ECHILD) && r.threads.Load() > 0:
			select {
			case <-r.childStarted:
			case <-time.After(orphanReaping):
			}
		case errors.Is(err, syscall.ECHILD):
			<-r.childStarted
		}
	}
}

func (r *Reaper) reapOne(pid, options int, inherited *inheritedPeak) (found bool, err error) {
	var status syscall.WaitStatus
	var usage syscall.Rusage
	pid, err = syscall.Wait4(pid, &status, options, &usage)
	if pid <= 0 {
		return false, err
	}
	exit := exitOf(status, &usage)
	if inherited.explains(exit.PeakMem) {
		exit.PeakMem = 0
	}
	r.reaped(pid, exit)
	return true, nil
}

func exitOf(status syscall.WaitStatus, usage *syscall.Rusage) *Exit {
	exit := &Exit{
		Code:    status.ExitStatus(),
		CPUTime: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()),
		PeakMem: usage.Maxrss << 10,
	}
	if status.Signaled() {
		exit.Code, exit.Signal = 128+int(status.Signal()), status.Signal()
	}
	return exit
}

func (r *Reaper) reaped(pid int, exit *Exit) {
	p := r.lookUp(pid)
	if p == nil {
		// The process is an orphan, or it ended before its starter could add it to running.
		r.starting.Lock()
		r.mu.Lock()
		for _, exits := range r.adopting {
			exits[pid] = exit
		}
		r.mu.Unlock()
		p = r.lookUp(pid)
		r.starting.Unlock()
	}
	if p != nil {
		if p.unmetered.Load() {
			r.unmeteredTime.Add(int64(exit.CPUTime))
		}
		p.exit.Store(exit)
		p.notifyOwner()
	} else {
		r.unkillable.Delete(pid)
		r.orphanFailures.note(pid, exit.Code)
	}
}

func (r *Reaper) lookUp(pid int) *Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.running[pid]; p != nil && p.Exit() == nil {
		return p
	}
	return nil
}
