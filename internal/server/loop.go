package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

// These bound the events and the workers' reports that are taken before their effects go out.
const maxEvents, maxReports = 256, 512

var errStopped = errors.New("the server has stopped")

// waiter is a question that the loop asks after each batch, until it is answered or due.
type waiter struct {
	ctx      context.Context
	answered func() bool
	deadline time.Time
	done     chan struct{}
}

func (s *Server) loop() {
	// Records are stamped from a clock that cannot step back, so that deadlines hold when the host's is set.
	began := time.Now()
	timer := time.NewTimer(core.IdleTick)
	lastTick, alarm := began, began.Add(core.IdleTick)
	for more := false; s.failure == nil && (!s.quit || !s.idle()); {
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
		over := w.ctx.Err() != nil || w.answered() || now.After(w.deadline)
		if over {
			s.pending.answers = append(s.pending.answers, w.done)
		}
		return over
	})
	s.passOn()
	return s.commit() || more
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
	s.activity.Add(effects.Activity)
	s.gather(&effects)
	s.core.Reuse(&effects)
}

// post runs an event in the loop, and does not wait for it.
func (s *Server) post(event func()) {
	select {
	case s.events <- event:
	case <-s.done:
	}
}

// ask runs an event in the loop, and returns once all that the event saw or did is committed.
func (s *Server) ask(ctx context.Context, event func()) error {
	return s.await(context.WithoutCancel(ctx), 0, func() bool {
		event()
		return true
	})
}

// glance is like ask, for a question that changes nothing. It is answered while a snapshot is taken too.
func (s *Server) glance(question func()) error {
	w := &waiter{ctx: context.Background(), done: make(chan struct{})}
	w.answered = func() bool {
		question()
		return true
	}
	select {
	case s.glances <- w:
	case <-s.done:
	}
	select {
	case <-w.done:
		return nil
	case <-s.done:
		return errStopped
	}
}

// await is like ask, but repeats the question until it is answered, for about so long.
// It returns only when the loop has let go of the question.
func (s *Server) await(ctx context.Context, patience time.Duration, answered func() bool) error {
	w := &waiter{ctx, answered, time.Now().Add(patience), make(chan struct{})}
	s.post(func() { s.waiters = append(s.waiters, w) })
	for unwanted := ctx.Done(); ; unwanted = nil {
		select {
		case <-w.done:
			return ctx.Err()
		case <-s.done:
			return errStopped
		case <-unwanted:
			s.post(func() {}) // an idle loop would look only at its next tick
		}
	}
}
