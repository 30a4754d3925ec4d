// Package locals keeps the workers on the server's own host running. Start with [Supervisor.Check].
//
// A local worker is a process that outlives its server. So a worker is started only when the core knows no worker
// with its number, and no process that this server started for that number is alive.
package locals

import (
	"log"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
)

const (
	// maxFailedStarts is how many times in a row a worker may exit without joining before it is given up on.
	maxFailedStarts = 3
	// restartDelay is the wait after a failed start, times the number of failures so far.
	restartDelay = 200 * time.Millisecond
)

// Config says which workers to keep.
type Config struct {
	Count int
	// Start starts the worker with a number, from 1. It may hang with the disk.
	Start func(number int) (*exec.Cmd, error)
	Log   *log.Logger
}

// Supervisor starts local workers, and starts them again when they have gone. Goroutines may share it.
type Supervisor struct {
	config    Config
	processes sync.WaitGroup

	mu         sync.Mutex
	workers    []worker // by number, less 1
	mayLack    bool     // some worker may be missing, so the next check must look
	stopping   bool
	terminated bool
}

type worker struct {
	joined    bool
	launched  bool        // this server has begun to start a process, which has not exited
	process   *os.Process // once that process exists
	failures  int
	notBefore time.Time
}

// New starts no worker until [Supervisor.MayLack] has been called.
func New(config Config) *Supervisor {
	return &Supervisor{config: config, workers: make([]worker, config.Count)}
}

// MayLack says that a worker may be missing.
func (s *Supervisor) MayLack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayLack = true
}

// Joined says that a worker has joined the cluster. Its number is 0 if it is not a local worker.
func (s *Supervisor) Joined(number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if number > 0 && number <= len(s.workers) {
		s.workers[number-1].joined = true
		s.workers[number-1].failures = 0
	}
}

// Check starts the workers that are missing, unless the disk is blocked. Known returns the local workers that the core
// has, by number. Check calls it only if a worker may be missing, as it looks at every worker of the cluster.
func (s *Supervisor) Check(known func() map[int]placement.WorkerID, diskBlocked bool, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.mayLack || s.stopping {
		return
	}
	s.mayLack = false
	present := known()
	for i := range s.workers {
		w := &s.workers[i]
		w.joined = present[i+1] != 0
		switch {
		case w.joined || w.failures >= maxFailedStarts:
		case w.launched || now.Before(w.notBefore) || diskBlocked: // a frozen process joins again when it thaws
			s.mayLack = true
		default:
			w.launched = true
			s.processes.Go(func() { s.run(i+1, w) })
		}
	}
}

// run starts a worker's process, and waits for it to exit.
func (s *Supervisor) run(number int, w *worker) {
	command, err := s.config.Start(number)
	if err == nil {
		s.started(w, command.Process)
		_ = command.Wait()
	} else {
		s.config.Log.Printf("cannot start local worker %d: %v", number, err)
	}
	s.exited(w)
}

func (s *Supervisor) started(w *worker, process *os.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.process = process
	if s.terminated {
		_ = process.Signal(syscall.SIGTERM)
	}
}

func (s *Supervisor) exited(w *worker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.launched, w.process = false, nil
	s.mayLack = true
	if !w.joined {
		w.failures++
		w.notBefore = time.Now().Add(time.Duration(w.failures) * restartDelay)
	}
}

// Failed returns the number of a worker that has been given up on, or 0.
func (s *Supervisor) Failed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 1 + slices.IndexFunc(s.workers, func(w worker) bool { return w.failures >= maxFailedStarts })
}

// Settled reports whether every local worker has either joined or been given up on.
func (s *Supervisor) Settled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	expected := func(w worker) bool { return !w.joined && w.failures < maxFailedStarts }
	return !s.mayLack && !s.stopping && !slices.ContainsFunc(s.workers, expected)
}

// StopStarting starts no further worker.
func (s *Supervisor) StopStarting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopping = true
}

// Terminate signals the processes that are left, such as those that never joined, and waits for all to exit.
func (s *Supervisor) Terminate() {
	s.mu.Lock()
	s.terminated = true
	for _, w := range s.workers {
		if w.process != nil {
			_ = w.process.Signal(syscall.SIGTERM)
		}
	}
	s.mu.Unlock()
	s.processes.Wait()
}
