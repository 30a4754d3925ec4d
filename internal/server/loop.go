package server

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

// These bound the events and the workers' reports that are taken before their effects go out.
const maxEvents, maxReports = 256, 512

func (s *Server) loop() {
	// Records are stamped from a clock that cannot step back, so that deadlines hold when the host's is set.
	began := time.Now()
	timer := time.NewTimer(core.IdleTick)
	lastTick, alarm := began, began.Add(core.IdleTick)
	for more := false; s.failure == nil && !s.mayQuit(); {
		var first func()
		var arrived arrival
		if !more {
			select {
			case first = <-s.events:
			case arrived = <-s.arrivals:
			case w := <-s.glances:
				s.waiters = append(s.waiters, w)
			case <-timer.C:
				alarm = time.Time{}
			}
		}
		now := time.Now()
		s.core.Advance(task.At(began).Add(now.Sub(began)))
		if first != nil {
			first()
		}
		for range min(len(s.events), maxEvents) {
			(<-s.events)()
		}
		for range len(s.glances) {
			s.waiters = append(s.waiters, <-s.glances)
		}
		s.takeArrivals(arrived)
		if !s.readOnly() && now.Sub(lastTick) >= s.tickInterval() {
			lastTick = now
			s.tick(now)
		}
		more = s.settle(now)

		next := now.Add(core.IdleTick)
		if !s.readOnly() {
			next = lastTick.Add(s.tickInterval())
		}
		if alarm.IsZero() || next.Before(alarm) {
			alarm = next
			timer.Reset(time.Until(next))
		}
	}
}

// mayQuit does not wait for a disk that is blocked. What was not recorded was not acknowledged either, and is done again.
func (s *Server) mayQuit() bool { return s.quit && (s.allSafe() || s.health.blocked()) }

// takeArrivals takes what workers have sent, beginning with one that may be empty.
func (s *Server) takeArrivals(first arrival) {
	reports := s.take(first)
	for left := min(len(s.arrivals), maxEvents); left > 0 && reports < maxReports; left-- {
		reports += s.take(<-s.arrivals)
	}
}

func (s *Server) tickInterval() time.Duration {
	if s.core.HasAhead() {
		return core.AheadTick
	}
	return core.IdleTick
}

func (s *Server) tick(now time.Time) {
	if now.Sub(s.heeded) >= time.Second {
		s.heeded = now
		s.heedWorkers()
		s.records.dropUnread(s.core)
	}
	s.watchDisk(now)
	s.tendPostponed()
	s.core.SetFixed(s.locals.fixed())
	s.core.Tick()
	s.superviseLocals(now)
	s.pulse.beat(s, now)
	s.doChores(now)
	s.watchIdleness(now)
	s.due = true
}

// settle places tasks, answers what can be answered, and passes the effects on.
// It reports whether it should run again at once.
func (s *Server) settle(now time.Time) (more bool) {
	more = !s.readOnly() && s.core.Place()
	s.waiters = slices.DeleteFunc(s.waiters, func(w *waiter) bool {
		if w.finished() {
			return true
		}
		over := w.ctx.Err() != nil || w.answered() || now.After(w.deadline)
		if over {
			s.pending.answers = append(s.pending.answers, w)
		}
		return over
	})
	s.passOn()
	return s.commit(now) || more
}

// passOn sends the core's orders, and adds the rest of its effects to the pending batch.
func (s *Server) passOn() {
	effects := s.core.Effects()
	for i := range effects.Orders {
		s.deliver(s.links[effects.Orders[i].Worker], &effects.Orders[i])
	}
	for _, job := range effects.Ended {
		s.jobEnded(job)
	}
	s.chores.segments = s.chores.segments || effects.Freed
	s.activity.Add(effects.Activity)
	s.gather(&effects)
	s.core.Reuse(&effects)
}
