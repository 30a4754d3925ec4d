package server

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

// startLocals starts the local workers that are missing. It first gives up on the workers of this host that died with
// the previous server, which spares the cluster the wait for them.
func (s *Server) startLocals(r *reactor.Reactor) {
	for _, w := range r.Core.Status.Workers() {
		id := placement.WorkerID(w.ID)
		if w.Host != s.identity.Host || r.Links.Of(id) != nil {
			continue
		}
		if birth, alive := process.Birth(w.PID); !alive || birth != w.Identity.Birth {
			r.Core.Workers.Died(id)
		}
	}
	s.locals.MayLack()
	s.locals.Check(r.Core.View.Locals, r.Disk.Blocked(), time.Now())
}

// localTrouble says which local worker has been given up on, if any. It may read the log, so the loop must not call it.
func (s *Server) localTrouble() error {
	number, dir := s.locals.Failed(), s.config.Dir
	if number == 0 {
		return nil
	}
	return fmt.Errorf("local worker %d did not start; %s ends:\n%s", number, dir.Log(), s.logTail.Get(dir.LogTail))
}

// AwaitWorkers waits until so many workers are connected, or the timeout has passed. It returns how many are.
func (s *Server) AwaitWorkers(ctx context.Context, count int, timeout time.Duration) (present int, err error) {
	err = s.inbox.Await(ctx, timeout, func(r *reactor.Reactor) bool {
		present = r.Links.Len()
		return present >= count || s.locals.Failed() != 0
	})
	return present, cmp.Or(s.localTrouble(), err)
}

// AwaitLocals waits until the local workers are connected, or the timeout has passed.
func (s *Server) AwaitLocals(ctx context.Context, timeout time.Duration) error {
	err := s.inbox.Await(inbox.EvenIfStalled(ctx), timeout, func(r *reactor.Reactor) bool {
		known, connected := r.Core.View.Locals(), true
		for i := range s.config.Local.Count {
			connected = connected && r.Links.Of(known[i+1]) != nil
		}
		return connected || s.locals.Failed() != 0
	})
	return cmp.Or(s.localTrouble(), err)
}

// Complete says that an embedded cluster has all the workers that it will get.
// From then on, a task that fits none of those workers is refused.
func (s *Server) Complete(ctx context.Context) error {
	return s.inbox.Ask(ctx, func(r *reactor.Reactor) {
		s.complete = true
		s.locals.Check(r.Core.View.Locals, r.Disk.Blocked(), time.Now())
		r.Core.SetFixed(s.locals.Settled())
	})
}
