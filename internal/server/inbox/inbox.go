// Package inbox is how other goroutines reach the server's loop, which alone may touch the cluster's state.
// They hand the loop a function, in one of these ways:
//
//	Post     runs the function, and does not wait
//	Ask      runs the function, and waits until all that the function saw or did is committed
//	Await    repeats the function until it has an answer, and then waits as Ask does
//	Glance   is Ask for a view, which is answered even during a snapshot or while the disk is stalled
//
// With a context from [EvenIfStalled] or [EvenIfFailing], Ask and Await do not wait for a disk that is in trouble.
package inbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
)

// Forever is the timeout of a question that keeps its own time.
const Forever = 24 * time.Hour

// ErrStopped says that the loop has ended.
var ErrStopped = errors.New("the server has stopped")

// Inbox is the loop's queues. The loop reads the channels, and closes Closed when it ends.
type Inbox struct {
	Events  chan func(*reactor.Reactor)
	Glances chan reactor.Question
	Closed  chan struct{}
}

// New returns an inbox whose queues each hold so many functions before a sender has to wait.
func New(size int) *Inbox {
	return &Inbox{make(chan func(*reactor.Reactor), size), make(chan reactor.Question, size), make(chan struct{})}
}

// Done is closed when the loop has ended.
func (in *Inbox) Done() <-chan struct{} { return in.Closed }

// Post runs an event in the loop, and does not wait for it.
func (in *Inbox) Post(event func(*reactor.Reactor)) {
	select {
	case in.Events <- event:
	case <-in.Closed:
	}
}

// Ask runs an event in the loop, and returns once all that the event saw or did is committed.
func (in *Inbox) Ask(ctx context.Context, event func(*reactor.Reactor)) error {
	return in.Await(context.WithoutCancel(ctx), 0, once(event))
}

func once(event func(*reactor.Reactor)) func(*reactor.Reactor) bool {
	return func(r *reactor.Reactor) bool {
		event(r)
		return true
	}
}

// Await is like Ask, but repeats a question in each turn of the loop until the question is answered or the timeout
// has passed. A timeout is no error. Await never returns while the loop may still call the question.
func (in *Inbox) Await(ctx context.Context, timeout time.Duration, answered func(*reactor.Reactor) bool) error {
	q := &question{ctx: ctx, answered: answered, deadline: time.Now().Add(timeout), done: make(chan struct{})}
	in.Post(func(r *reactor.Reactor) { r.Await(q) })
	for canceled := ctx.Done(); ; canceled = nil {
		select {
		case <-q.done:
			return ctx.Err()
		case <-in.Closed:
			return ErrStopped
		case <-canceled:
			in.Post(func(*reactor.Reactor) { q.Finish(false) })
		}
	}
}

// Glance takes a view that changes nothing. It reports whether all that the view saw is committed.
func (in *Inbox) Glance(view func(*reactor.Reactor)) (safe bool, err error) {
	q := &question{ctx: EvenIfStalled(context.Background()), answered: once(view), done: make(chan struct{})}
	select {
	case in.Glances <- q:
	case <-in.Closed:
	}
	select {
	case <-q.done:
		return !Unconfirmed(q.ctx), nil
	case <-in.Closed:
		return false, ErrStopped
	}
}

// Confirm waits until the answers that a context has had without their commit are safe after all.
func (in *Inbox) Confirm(ctx context.Context) error {
	if !Unconfirmed(ctx) {
		return nil
	}
	strict := context.WithValue(ctx, earlyKey{}, nil)
	return in.Await(strict, 0, func(*reactor.Reactor) bool { return true })
}

// question is a [reactor.Question] for which a goroutine waits.
type question struct {
	ctx      context.Context
	answered func(*reactor.Reactor) bool
	deadline time.Time
	done     chan struct{}
	finished atomic.Bool
}

func (q *question) Ask(r *reactor.Reactor, now time.Time) bool {
	return q.ctx.Err() != nil || q.answered(r) || now.After(q.deadline)
}

func (q *question) Finish(safe bool) {
	if q.finished.Swap(true) {
		return
	}
	if !safe && earlyOf(q.ctx) != nil {
		earlyOf(q.ctx).unconfirmed = true
	}
	close(q.done)
}

func (q *question) Finished() bool { return q.finished.Load() }

func (q *question) MaySkipCommit(trouble *health.Trouble) bool {
	early := earlyOf(q.ctx)
	return early != nil && (trouble.Failing || !early.onlyIfFailing)
}

// earlyAnswers, in a context, lets that context's questions be answered before their commit.
// Without it an answer waits for the disk, however long that takes.
type earlyAnswers struct {
	onlyIfFailing bool
	unconfirmed   bool // some answer has gone without its commit
}

type earlyKey struct{}

func earlyOf(ctx context.Context) *earlyAnswers {
	early, _ := ctx.Value(earlyKey{}).(*earlyAnswers)
	return early
}

// EvenIfStalled returns a context for questions that promise nothing, such as views.
// They do not wait for a disk that has stalled.
func EvenIfStalled(ctx context.Context) context.Context {
	return context.WithValue(ctx, earlyKey{}, &earlyAnswers{})
}

// EvenIfFailing returns a context whose questions wait for a disk that is slow, but not for one that refuses writes.
func EvenIfFailing(ctx context.Context) context.Context {
	return context.WithValue(ctx, earlyKey{}, &earlyAnswers{onlyIfFailing: true})
}

// Unconfirmed reports whether some question of a context was answered without its commit.
func Unconfirmed(ctx context.Context) bool {
	early := earlyOf(ctx)
	return early != nil && early.unconfirmed
}
