package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxFailedStarts is how often in a row a local worker may exit without joining before it is given up on.
const maxFailedStarts = 3

// locals keeps the workers of the server's own host running.
type locals struct {
	workers   []localWorker // by number, less 1
	stale     bool          // one may be missing
	complete  bool          // an embedded cluster has all the workers that it will get
	stopping  bool
	dismissed bool
}

type localWorker struct {
	joined   bool
	starting bool
	process  *os.Process // while one that this server started lives
	exited   chan struct{}
	failures int
	notUntil time.Time
}

func (l *locals) joined(number int) {
	if number > 0 && number <= len(l.workers) {
		l.workers[number-1].joined, l.workers[number-1].failures = true, 0
	}
}

// fixed reports whether no further worker is to be expected.
func (l *locals) fixed() bool {
	for _, w := range l.workers {
		if !w.joined && w.failures < maxFailedStarts {
			return false
		}
	}
	return l.complete && !l.stale && !l.stopping
}

// startLocals spares the cluster the wait for workers of this host that died with the last server.
func (s *Server) startLocals() {
	s.locals = locals{workers: make([]localWorker, s.Local.Count), stale: true}
	for _, w := range s.core.WorkerViews() {
		if w.Host != s.identity.Host || s.links[placement.WorkerID(w.ID)] != nil {
			continue
		}
		if birth, alive := process.Birth(w.PID); !alive || birth != w.Identity.Birth {
			s.core.Died(placement.WorkerID(w.ID))
		}
	}
	s.superviseLocals(time.Now())
}

func (s *Server) superviseLocals(now time.Time) {
	l := &s.locals
	if !l.stale || l.stopping {
		return
	}
	l.stale = false
	present := s.core.Locals()
	for i := range l.workers {
		w := &l.workers[i]
		switch w.joined = present[i+1] != 0; {
		case w.joined || w.failures >= maxFailedStarts:
		case w.starting || w.process != nil || now.Before(w.notUntil) || s.health.blocked(): // one that is frozen rejoins when it thaws
			l.stale = true
		default:
			s.startLocal(i + 1)
		}
	}
}

func (s *Server) startLocal(number int) {
	w := &s.locals.workers[number-1]
	ended := func() {
		w.starting, w.process, s.locals.stale = false, nil, true
		if !w.joined {
			w.failures++
			w.notUntil = time.Now().Add(time.Duration(w.failures) * 200 * time.Millisecond)
		}
	}
	exited := make(chan struct{})
	w.starting, w.exited = true, exited
	go func() { // it opens the log, on a disk that may hang
		defer s.post(ended)
		defer close(exited)
		command, err := s.Local.Start(s.Dir, number)
		if err != nil {
			s.Log.Printf("cannot start local worker %d: %v", number, err)
			return
		}
		s.post(func() {
			if w.starting, w.process = false, command.Process; s.locals.dismissed {
				_ = w.process.Signal(syscall.SIGTERM)
			}
		})
		_ = command.Wait()
	}()
}

// dismiss ends the local workers that never joined, and returns what to wait on for all to be gone.
func (l *locals) dismiss() (exits []<-chan struct{}) {
	l.dismissed = true
	for _, w := range l.workers {
		if w.process != nil {
			_ = w.process.Signal(syscall.SIGTERM)
		}
		if w.process != nil || w.starting {
			exits = append(exits, w.exited)
		}
	}
	return exits
}

func (s *Server) localTrouble() error {
	for i, w := range s.locals.workers {
		if w.failures >= maxFailedStarts {
			return fmt.Errorf("local worker %d did not start; %s ends:\n%s", i+1, s.Dir.Log(), s.logTail.get(s.Dir.LogTail))
		}
	}
	return nil
}

// AwaitWorkers waits about so long for some count of workers, and returns how many there are.
func (s *Server) AwaitWorkers(ctx context.Context, count int, patience time.Duration) (present int, err error) {
	var trouble error
	err = s.await(ctx, patience, func() bool {
		present, trouble = len(s.links), s.localTrouble()
		return present >= count || trouble != nil
	})
	return present, cmp.Or(trouble, err)
}

// Complete says that an embedded cluster has all the workers that it will get, so that a task
// which fits none of them is refused.
func (s *Server) Complete(ctx context.Context) error {
	return s.ask(ctx, func() {
		s.locals.complete = true
		s.superviseLocals(time.Now())
		s.core.SetFixed(s.locals.fixed())
	})
}

// AwaitJobs waits about so long for the jobs that this server runs to end, and returns the others.
func (s *Server) AwaitJobs(ctx context.Context, patience time.Duration) (busy []task.JobID, err error) {
	err = s.await(ctx, patience, func() bool {
		busy = s.core.Busy()
		return len(busy) == 0
	})
	return busy, err
}

// AwaitLocals waits about so long for the local workers to be connected.
func (s *Server) AwaitLocals(ctx context.Context, patience time.Duration) error {
	var trouble error
	err := s.await(evenIfStalled(ctx), patience, func() bool {
		present, connected := s.core.Locals(), true
		for number := range s.Local.Count {
			connected = connected && s.links[present[number+1]] != nil
		}
		trouble = s.localTrouble()
		return connected || trouble != nil
	})
	return cmp.Or(trouble, err)
}
