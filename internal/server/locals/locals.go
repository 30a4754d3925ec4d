// Package locals keeps the workers on the server's own host running. Start with [Supervisor.Check].
//
// A local worker is a process that outlives its server. So a worker is started only when the core knows no worker
// with its number, and no process that this server started for that number is alive.
package locals

import (
	"context"
	"log"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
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
	// lifetime ends when the processes are to be terminated.
	lifetime  context.Context
	terminate context.CancelFunc
	mayLack   atomic.Bool // some worker may be missing, so the next check must look
	stopping  atomic.Bool

	mu      sync.Mutex
	workers []worker // by number, less 1
}

type worker struct {
	joined    bool
	launched  bool // this server has begun to start a process, which has not exited
	failures  int
	notBefore time.Time
}

func (w worker) givenUp() bool { return w.failures >= maxFailedStarts }

// New starts no worker until [Supervisor.MayLack] has been called.
func New(config Config) *Supervisor {
	lifetime, terminate := context.WithCancel(context.Background())
	return &Supervisor{config: config, lifetime: lifetime, terminate: terminate, workers: make([]worker, config.Count)}
}

// MayLack says that a worker may be missing.
func (s *Supervisor) MayLack() { s.mayLack.Store(true) }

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
	if s.stopping.Load() || !s.mayLack.Swap(false) {
		return
	}
	present := known()
	for i := range s.workers {
		w := &s.workers[i]
		w.joined = present[i+1] != 0
		switch {
		case w.joined || w.givenUp():
		case w.launched || now.Before(w.notBefore) || diskBlocked: // a frozen process joins again when it thaws
			s.MayLack()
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
		stop := context.AfterFunc(s.lifetime, func() { _ = command.Process.Signal(syscall.SIGTERM) })
		_ = command.Wait()
		stop()
	} else {
		s.config.Log.Printf("cannot start local worker %d: %v", number, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.launched = false
	s.MayLack()
	if !w.joined {
		w.failures++
		w.notBefore = time.Now().Add(time.Duration(w.failures) * restartDelay)
	}
}

// Failed returns the number of a worker that has been given up on, or 0.
func (s *Supervisor) Failed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 1 + slices.IndexFunc(s.workers, worker.givenUp)
}

// Settled reports whether every local worker has either joined or been given up on.
func (s *Supervisor) Settled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	expected := func(w worker) bool { return !w.joined && !w.givenUp() }
	return !s.mayLack.Load() && !s.stopping.Load() && !slices.ContainsFunc(s.workers, expected)
}

// StopStarting starts no further worker.
func (s *Supervisor) StopStarting() { s.stopping.Store(true) }

// Terminate signals the processes that are left, such as those that never joined, and waits for all to exit.
func (s *Supervisor) Terminate() {
	s.terminate()
	s.processes.Wait()
}
