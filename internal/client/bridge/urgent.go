package bridge

import (
	"context"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// urgentAfter is how long a request may take before urgent messages are handled ahead of it, and how often they are.
const urgentAfter = 250 * time.Millisecond

// withoutBlocking makes a request that the server may hold back, as it does on a full disk. Meanwhile another goroutine
// submits the tasks that have gathered, and handles the messages that free space, stop tasks or fetch values, because
// the request may be waiting for exactly those. So the request must not touch the loop's state.
func (b *bridge) withoutBlocking(ctx context.Context, request func() error) error {
	answered, finished := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(urgentAfter, func() {
		defer close(finished)
		if err := b.submit(ctx); err != nil && ctx.Err() == nil {
			b.fail(err)
		}
		for {
			b.handleUrgent(ctx)
			select {
			case <-answered:
				return
			case <-time.After(urgentAfter):
			}
		}
	})
	err := request()
	if !timer.Stop() {
		close(answered)
		<-finished
	}
	return err
}

// handleUrgent handles the waiting messages that do not depend on the messages before them.
func (b *bridge) handleUrgent(ctx context.Context) {
	unsent := map[string]bool{} // the parts that are still in the inbox
	b.inbox.remove(func(m *message) bool {
		switch m.Type {
		case "part":
			unsent[m.Name] = true
		case "drop", "release", "fetch":
			if !unsent[m.Name] {
				b.handleValues(m)
				return true
			}
		case "cancel":
			return b.cancelAhead(ctx, m)
		}
		return false
	})
}

// cancelAhead cancels those of a message's tasks that the server already has, and reports whether those were all. If
// they were not, the message is handled again in its turn.
func (b *bridge) cancelAhead(ctx context.Context, m *message) (whole bool) {
	if m.previewed || b.composer == nil {
		return false
	}
	m.previewed = true
	accepted := slices.DeleteFunc(slices.Clone(m.Ordinals), func(o task.Ordinal) bool { return o >= b.accepted })
	if len(accepted) == len(m.Ordinals) {
		b.answerLater(m, func() (reply, error) { return b.cancel(ctx, m.Ordinals, m.Unstarted) })
		return true
	}
	b.background.Go(func() { _, _ = b.cancel(ctx, accepted, m.Unstarted) }) // Python learns of these from their results
	return false
}
