// Package process starts tasks' processes and makes sure that none outlives its task.
//
// Each [Process] leads a group and carries a mark in its environment, and the [Reaper] adopts
// orphans. So a descendant is found by its ancestry, its group or its mark, even after setsid.
// [self.Keep] does the same for the worker itself.
package process

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/process/spawn"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

// MarkVariable holds the mark.
const MarkVariable = "SORTIE_MARK"

// forkTimeout is how long a fork is tried again while the user is at the limit on processes.
const forkTimeout = 30 * time.Second

// Reaper is the parent of every process that this program starts. There can be only one, and
// os/exec must not be used beside it, as it waits for any child.
type Reaper struct {
	orphanFailures failedOrphans
	// unkillable holds the pids of children that have survived SIGKILL. Later sweeps skip them.
	unkillable sync.Map
	spawner    *spawn.Spawner // nil where only Go's own fork works

	// starting is held for reading from a fork until its pid is in running.
	starting     sync.RWMutex
	mu           sync.Mutex
	running      map[int]*Process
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

// NewReaper makes this process adopt its orphaned descendants.
func NewReaper() (*Reaper, error) {
	r := &Reaper{running: map[int]*Process{}, adopting: map[*Process]map[int]*Exit{}, childStarted: make(chan struct{}, 1), spawner: spawn.New()}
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

var errCannotAdopt = errors.New("this worker cannot adopt orphans, as its emulator or kernel lacks PR_SET_CHILD_SUBREAPER")

// Spec describes a process to start.
type Spec struct {
	Path   string
	Argv   []string
	Env    []string
	Dir    string
	Files  []uintptr      // become descriptors 0, 1, 2 and so on
	CPUs   []int          // ids to bind to; nil leaves it unbound
	// Thread is the caller's spawner thread, if it has one on those CPUs. [SpawnerThread.Await] must then follow.
	Thread *SpawnerThread
	// Change is nil for a process that has the umask and limits of this one.
	Change *self.Change
	// GiveUp, if set, is called now and then while the start waits for a file system. If it returns true, the process
	// is killed, and returned as if it had started.
	GiveUp func() bool
}

// Start starts a process in a group of its own.
func (r *Reaper) Start(spec *Spec) (*Process, error) {
	var child *spawn.Child
	p, err := r.retryAtProcessLimit(func(p *Process) (err error) {
		r.starting.RLock()
		defer r.starting.RUnlock()
		if p.PID, child, err = r.fork(spec, p.mark); err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.running[p.PID] = p
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if child != nil {
		err = p.awaitExec(child, spec)
	}
	if err != nil {
		Release(false, p)
		wake(r.childStarted)
		return nil, err
	}
	if p.startedAt = time.Now(); spec.Thread == nil {
		r.watchExit(p)
	}
	return p, nil
}

// fork binds the child from its first instruction, by binding the thread that it is forked from.
// With no [spawn.Child], the program has started already.
func (r *Reaper) fork(spec *Spec, mark string) (pid int, child *spawn.Child, err error) {
	if spec.CPUs != nil && spec.Thread == nil {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := bindThread(spec.CPUs); err != nil {
			return 0, nil, fmt.Errorf("bind to cores %v: %w", spec.CPUs, err)
		}
		defer unix.SchedSetaffinity(0, &r.mask) //nolint:errcheck // this mask was the thread's a moment ago
	}
	env := append(spec.Env, mark)
	if r.spawner != nil && len(spec.Files) <= spawn.MaxFiles {
		child, err = r.spawner.Start(&spawn.Program{
			Path: spec.Path, Argv: spec.Argv, Env: env, Dir: spec.Dir, Files: spec.Files, Change: spec.Change,
		})
		if err != nil {
			return 0, nil, err
		}
		return child.PID, child, nil
	}
	attributes := syscall.ProcAttr{
		Dir: spec.Dir, Env: env, Files: spec.Files,
		// The signal comes when the forking thread ends. Go ends only threads that are left locked.
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	if spec.Change != nil {
		pid, err = forkChanged(spec, attributes)
	} else {
		pid, err = syscall.ForkExec(spec.Path, spec.Argv, &attributes)
	}
	return pid, nil, err
}

// awaitExec waits until a child has become its program, or returns why it cannot.
func (p *Process) awaitExec(child *spawn.Child, spec *Spec) error {
	for timeout := spawn.BriefWait; !child.Wait(timeout); timeout = min(4*timeout, ExitPoll) {
		if spec.GiveUp == nil || !spec.GiveUp() {
			continue
		}
		p.unstarted = spec.Argv
		p.Kill()
		go func() {
			for !child.Wait(0) {
				time.Sleep(ExitPoll)
			}
		}()
		return nil
	}
	return child.Err()
}

func bindThread(cpus []int) error {
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return unix.SchedSetaffinity(0, &set)
}

// Adopt takes charge of a process that another process forks. The function start must make it a child of this process
// and the leader of a group, and put mark, a NAME=VALUE, into its environment.
func (r *Reaper) Adopt(start func(mark string) (pid int, err error)) (*Process, error) {
	if !r.adopts {
		return nil, errCannotAdopt // its exit would never be seen
	}
	p, err := r.retryAtProcessLimit(func(p *Process) error { return r.adopt(p, start) })
	if err == nil {
		r.watchExit(p)
	}
	return p, err
}

// adopt holds no lock while start runs, as that waits for another process, which may be stuck.
func (r *Reaper) adopt(p *Process, start func(mark string) (pid int, err error)) (err error) {
	exits := map[int]*Exit{}
	r.mu.Lock()
	r.adopting[p] = exits
	r.mu.Unlock()
	p.PID, err = start(p.mark)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.adopting, p)
	if err == nil {
		p.exit.Store(exits[p.PID])
		p.startedAt, r.running[p.PID] = time.Now(), p
	}
	return err
}

// retryAtProcessLimit repeats a start while the user is at the limit on processes. It holds no lock meanwhile, so that
// ended processes are still reaped.
func (r *Reaper) retryAtProcessLimit(start func(*Process) error) (*Process, error) {
	p := &Process{reaper: r, mark: fmt.Sprintf("%s%d", markPrefix, r.marks.Add(1))}
	err := start(p)
	for deadline := time.Now().Add(forkTimeout); errors.Is(err, syscall.EAGAIN) && time.Now().Before(deadline); err = start(p) {
		time.Sleep(100 * time.Millisecond)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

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
	if pid, err = syscall.Wait4(pid, &status, options, &usage); pid <= 0 {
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

func (p *Process) notifyOwner() {
	if notify := p.notify.Load(); notify != nil {
		(*notify)()
	}
}

// Notify sets the function to call when the process exits or exceeds its memory limit. Either may already have
// happened, so check both afterwards.
func (p *Process) Notify(notify func()) { p.notify.Store(&notify) }

// Mark is the variable, as K=V, that the process and its descendants carry.
func (p *Process) Mark() string { return p.mark }

// Unstarted reports whether [Spec.GiveUp] had the process killed before it became its program.
func (p *Process) Unstarted() bool { return p.unstarted != nil }

// Exit is nil until the process has exited.
func (p *Process) Exit() *Exit { return p.exit.Load() }

// LimitMemory starts to measure the whole tree against a limit, or with 0 stops.
func (p *Process) LimitMemory(limit int64) {
	p.peakMem.Store(0)
	if p.memLimit.Store(limit); limit > 0 {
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
		if p.released.Store(true); p.watched.Swap(false) {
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
