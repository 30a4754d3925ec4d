package server

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Other goroutines reach the loop in these ways:
//
//	post     runs an event, and does not wait
//	ask      runs an event, and waits for its commit
//	await    repeats a question until it is answered, and waits for that commit
//	glance   takes a view, even during a snapshot or a stall
//
// With a context from evenIfStalled, ask and await do not wait for a disk that has stalled. Confirm makes up for that.

var errStopped = errors.New("the server has stopped")

// waiter is a question that the loop asks after each batch, until it is answered or due.
type waiter struct {
	ctx      context.Context
	answered func() bool
	deadline time.Time
	early    *earlyAnswers
	done     chan struct{}
	over     atomic.Bool
}

// finish lets the asker go on, once. Safe says that all that the question saw or did is committed.
func (w *waiter) finish(safe bool) {
	if w.over.Swap(true) {
		return
	}
	if w.early != nil && !safe {
		w.early.unsafe = true
	}
	close(w.done)
}

func (w *waiter) finished() bool { return w.over.Load() }

// earlyAnswers lets the questions of one request be answered before their commit, when the disk is in trouble.
// Without it an answer waits, however long that takes.
type earlyAnswers struct {
	// onlyIfFailing waits for a disk that is slow, and not for one that refuses.
	onlyIfFailing bool
	// unsafe says that some answer was given so.
	unsafe bool
}

type earlyKey struct{}

func (t *earlyAnswers) allowedBy(disk *trouble) bool {
	return t != nil && disk.Stalled && (disk.failing || !t.onlyIfFailing)
}

func (t *earlyAnswers) context(ctx context.Context) context.Context {
	return context.WithValue(ctx, earlyKey{}, t)
}

func earlyAnswersOf(ctx context.Context) *earlyAnswers {
	t, _ := ctx.Value(earlyKey{}).(*earlyAnswers)
	return t
}

// evenIfStalled is the context of questions that promise nothing, such as views.
func evenIfStalled(ctx context.Context) context.Context { return new(earlyAnswers).context(ctx) }

// confirm waits until the answers that a context has had are safe after all.
func (s *Server) confirm(ctx context.Context) error {
	if t := earlyAnswersOf(ctx); t == nil || !t.unsafe {
		return nil
	}
	return s.await((*earlyAnswers)(nil).context(ctx), 0, func() bool { return true })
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

// glance is like ask, for a view. It is answered while a snapshot is taken too, and while the disk is stalled.
func (s *Server) glance(early *earlyAnswers, question func()) error {
	w := &waiter{ctx: context.Background(), early: early, done: make(chan struct{})}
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
	w := &waiter{ctx: ctx, answered: answered, deadline: time.Now().Add(patience), early: earlyAnswersOf(ctx), done: make(chan struct{})}
	s.post(func() { s.waiters = append(s.waiters, w) })
	for unwanted := ctx.Done(); ; unwanted = nil {
		select {
		case <-w.done:
			return ctx.Err()
		case <-s.done:
			return errStopped
		case <-unwanted:
			s.post(func() { w.finish(false) })
		}
	}
}
