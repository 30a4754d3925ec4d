package server

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

var errStopped = errors.New("the server has stopped")

// waiter is a question that the loop asks after each batch, until it is answered or due.
type waiter struct {
	ctx      context.Context
	answered func() bool
	deadline time.Time
	terms    *terms
	done     chan struct{}
	over     atomic.Bool
}

// finish lets the asker go on, once. Safe says that all that the question saw or did is committed.
func (w *waiter) finish(safe bool) {
	if w.over.Swap(true) {
		return
	}
	if w.terms != nil && !safe {
		w.terms.unsafe = true
	}
	close(w.done)
}

func (w *waiter) finished() bool { return w.over.Load() }

// terms let the questions of one request be answered before their commit, when the disk is in trouble.
// Without them an answer waits, however long that takes.
type terms struct {
	// onlyIfFailing waits for a disk that is slow, and not for one that refuses.
	onlyIfFailing bool
	// unsafe says that some answer was given so.
	unsafe bool
}

type termsKey struct{}

func (t *terms) allow(disk *trouble) bool {
	return t != nil && disk.Stalled && (disk.failing || !t.onlyIfFailing)
}

func (t *terms) in(ctx context.Context) context.Context { return context.WithValue(ctx, termsKey{}, t) }

func termsOf(ctx context.Context) *terms {
	t, _ := ctx.Value(termsKey{}).(*terms)
	return t
}

// evenIfStalled is the context of questions that promise nothing, such as views.
func evenIfStalled(ctx context.Context) context.Context { return new(terms).in(ctx) }

// confirm waits until the answers that a context has had are safe after all.
func (s *Server) confirm(ctx context.Context) error {
	if t := termsOf(ctx); t == nil || !t.unsafe {
		return nil
	}
	return s.await((*terms)(nil).in(ctx), 0, func() bool { return true })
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
func (s *Server) glance(question func()) error {
	w := &waiter{ctx: context.Background(), terms: &terms{}, done: make(chan struct{})}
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
	w := &waiter{ctx: ctx, answered: answered, deadline: time.Now().Add(patience), terms: termsOf(ctx), done: make(chan struct{})}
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
