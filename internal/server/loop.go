package server

import (
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// These limit the events and the workers' reports that one turn takes, so that their effects go out soon.
	maxEvents, maxReports = 256, 512
	// embeddedDiskTimeout is how long an embedded server waits for its disk before it gives up.
	// Such a server may be in an allocation, which is paid for meanwhile.
	embeddedDiskTimeout = 10 * time.Minute
)

// loop is the only goroutine that touches the reactor. Each turn takes what has come, and then lets its effects out.
func (s *Server) loop() {
	r := s.reactor
	timer := time.NewTimer(core.IdleTick)
	lastTick := time.Now()
	alarm := lastTick.Add(core.IdleTick) // when the timer fires, or zero once it has
	for more := false; s.failure == nil && !r.MayQuit(); {
		var event func(*reactor.Reactor)
		var arrival links.Arrival
		if !more {
			select {
			case event = <-s.inbox.Events:
			case arrival = <-s.arrivals:
			case glance := <-s.inbox.Glances:
				r.Await(glance)
			case <-timer.C:
				alarm = time.Time{}
			}
		}
		now := time.Now()
		r.Advance(now)
		s.takeEvents(event)
		s.takeArrivals(arrival)
		if now.Sub(lastTick) >= r.TickInterval() {
			lastTick = now
			s.tick(now)
		}
		more = s.settle(now)

		if next := lastTick.Add(r.TickInterval()); alarm.IsZero() || next.Before(alarm) {
			alarm = next
			timer.Reset(time.Until(next))
		}
	}
}

// takeEvents runs what other goroutines have sent, beginning with an event that may be nil.
func (s *Server) takeEvents(first func(*reactor.Reactor)) {
	if first != nil {
		first(s.reactor)
	}
	for range len(s.inbox.Events) {
		(<-s.inbox.Events)(s.reactor)
	}
	for range len(s.inbox.Glances) {
		s.reactor.Await(<-s.inbox.Glances)
	}
}

// takeArrivals takes what workers have sent, beginning with an arrival that may be empty.
func (s *Server) takeArrivals(a links.Arrival) {
	for left, reports := len(s.arrivals), 0; ; left-- {
		if a.Link != nil {
			s.reactor.Receive(a)
		}
		if a.Frame != nil {
			reports += len(a.Frame.Reports)
		}
		if left == 0 || reports >= maxReports {
			return
		}
		a = <-s.arrivals
	}
}

func (s *Server) tick(now time.Time) {
	if s.readOnly() {
		return
	}
	r := s.reactor
	r.Core.SetFixed(s.complete && s.locals.Settled())
	r.Tick()
	s.locals.Check(r.Core.View.Locals, r.Disk.Blocked(), now)
	if s.renewal.due(now) {
		r.Disk.NoteRenewal(now)
		go s.renewClaim()
	}
	s.chores.startIfDue(r.Core, now)
	if s.config.UntilIdle {
		unfinished, submitted := r.Core.View.Workload()
		s.idle.check(unfinished || len(r.Core.Notifications.Pending()) > 0, submitted, now)
	}
	t := r.Disk.Trouble()
	if t != nil && t.Holding && s.config.Embedded && now.Sub(t.Since) > embeddedDiskTimeout {
		s.giveUp(fmt.Errorf("%s, and that has lasted for %s", t.Reason, task.FormatDuration(embeddedDiskTimeout)))
	}
}

// settle ends a turn, and starts the work on the disk that is due. It reports whether more is to be done at once.
func (s *Server) settle(now time.Time) bool {
	r := s.reactor
	morePlacing := r.Settle()
	if !s.readOnly() {
		s.lists.startDue(r)
		s.valueFiles.startDue(r)
		s.notifier.StartDue(r)
	}
	batch, moreReleased := r.NextWrite(time.Now())
	switch {
	case batch == nil:
	case batch.Snapshot != nil && !batch.Retried:
		s.writeAndSnapshot(batch)
	default:
		go s.write(batch, func() {})
	}
	if probe := r.Disk.NextProbe(now); probe != nil {
		go s.probe(probe)
	}
	return morePlacing || moreReleased
}
