package process

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/process/spawn"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

// forkTimeout is how long a fork is tried again while the user is at the limit on processes.
const forkTimeout = 30 * time.Second

// Spec describes a process to start.
type Spec struct {
	Path  string
	Argv  []string
	Env   []string
	Dir   string
	Files []uintptr // become descriptors 0, 1, 2 and so on
	CPUs  []int     // ids to bind to; nil leaves it unbound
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
		p.PID, child, err = r.fork(spec, p.mark)
		if err == nil {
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
	p.startedAt = time.Now()
	if spec.Thread == nil {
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
		if err := BindThread(spec.CPUs); err != nil {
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
		pid, err = forkThroughSelf(spec, attributes)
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

// BindThread confines the calling thread to some CPUs. The caller has locked its goroutine to that thread.
func BindThread(cpus []int) error {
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
	for deadline := time.Now().Add(forkTimeout); errors.Is(err, syscall.EAGAIN) && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		err = start(p)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}
