package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
)

// leaveTimeout bounds the last requests. A server that does not get them cancels the job by itself.
const leaveTimeout = 5 * time.Second

// leaving says when the bridge may go, after its job has ended.
type leaving struct {
	// allowed ends when Python will fetch nothing more.
	allowed context.Context
	allow   context.CancelFunc
	// isInterruptible is set once the user has been told that Ctrl-C gives up on the last values.
	isInterruptible atomic.Bool
}

func newLeaving() *leaving {
	l := &leaving{}
	l.allowed, l.allow = context.WithCancel(context.Background())
	return l
}

func (l *leaving) interrupt() {
	if l.isInterruptible.Load() {
		l.allow()
	}
}

// leave closes the job, or cancels the job after a fault, and lets Python fetch the values of its finished futures.
// Present ends when Python has gone. Its own errors change nothing for Python, and are dropped.
func (b *bridge) leave(present context.Context, fault error) {
	defer b.inbox.remove(func(unhandled *message) bool {
		removeDraft(unhandled)
		return true
	})
	if b.job == 0 {
		return
	}
	// A canceled job must stop at once. A job that has run to its end stays open, so that a lost value is made again.
	isGivenUp := b.owned && fault != nil
	if isGivenUp {
		lastRequest(b.giveUp, fault)
	}
	if b.fetcher.isNeeded.Load() {
		b.serveLastFetches(present, fault)
		if fault == nil {
			lastRequest(b.forwarder.printLastNotices, nil)
		}
	}
	if b.owned {
		lastRequest(b.finish, fault)
	}
}

func lastRequest(request func(context.Context, error), fault error) {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	request(ctx, fault)
}

// giveUp cancels the job, unless a later run of the script can take it up.
func (b *bridge) giveUp(ctx context.Context, fault error) {
	aborted := errors.Is(fault, errAborted)
	if b.resumable && !b.session.Embedded && !aborted {
		b.leaveRunning(ctx)
		b.owned = false
		return
	}
	b.earlier.leave(ctx, aborted)
	_, _ = b.client.Cancel(ctx, b.job, api.Cancel{Reason: fault.Error()})
	b.owned = ctx.Err() == nil // a server that is away is not waited for twice
}

// finish closes the job unless it was given up, and releases all of its values.
func (b *bridge) finish(ctx context.Context, fault error) {
	if fault == nil {
		b.earlier.leave(ctx, false)
		_, _ = b.client.Submit(ctx, b.composer.take(false))
	}
	_ = b.client.Release(ctx, b.job, api.Release{All: true})
}

// serveLastFetches answers only fetch messages, until Python has all that it wants.
func (b *bridge) serveLastFetches(present context.Context, fault error) {
	ctx, stop := context.WithCancel(present)
	defer stop()
	defer context.AfterFunc(b.leaving.allowed, stop)()
	b.fetcher.watchServer(ctx)
	defer time.AfterFunc(quietFetch, func() {
		b.leaving.isInterruptible.Store(true)
		fmt.Fprintln(b.notices, "sortie: fetching the values of the finished futures that the script still has; "+
			"Ctrl-C gives up on them")
	}).Stop()

	refusal := errors.New("the executor is shut down")
	if fault != nil && !errors.Is(fault, errGone) {
		refusal = fault
	}
	for {
		m, err := b.inbox.wait(ctx)
		switch {
		case err != nil:
			return
		case m.Type == "fetch":
			b.answerFetch(m)
		case m.ID != 0:
			b.answer(m, reply{}, refusal)
		}
		removeDraft(m)
	}
}
