package bridge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// overtakeAfter is how long a request may take before other messages go ahead of it, and how often they do.
	overtakeAfter = 250 * time.Millisecond
	// quietFile is how long a value may take to be stored or read before the wait is explained.
	quietFile = 10 * time.Second
)

// withoutBlocking makes a request that the server may hold back, as it does on a full disk. Meanwhile
// it submits the tasks that have gathered, and handles the messages that free space or stop tasks,
// because the request may be waiting for those. The request must not touch what the loop owns.
func (b *bridge) withoutBlocking(ctx context.Context, request func() error) error {
	answered, finished := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(overtakeAfter, func() {
		defer close(finished)
		if err := b.submit(ctx); err != nil && ctx.Err() == nil {
			b.fail(err)
		}
		for {
			b.handleUrgent(ctx)
			select {
			case <-answered:
				return
			case <-time.After(overtakeAfter):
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

// handleUrgent takes from the inbox what does not depend on the messages before it.
func (b *bridge) handleUrgent(ctx context.Context) {
	unsent := map[string]bool{} // the parts that are still in the inbox
	b.inbox.remove(func(m *message) bool {
		switch m.Type {
		case "part":
			unsent[m.Name] = true
		case "drop":
			if !unsent[m.Name] {
				b.blobs.release(b.blobs.ofPart(m.Name))
				return true
			}
		case "release":
			b.blobs.releaseValues(m.Ordinals)
			return true
		case "sweep":
			return true
		case "cancel":
			return b.cancelAhead(ctx, m)
		}
		return false
	})
	_ = b.sweep(ctx) // the held request reports the end of ctx
}

// cancelAhead cancels the tasks that the server has, and reports whether those were all. Otherwise
// the message is handled again in its turn.
func (b *bridge) cancelAhead(ctx context.Context, m *message) (whole bool) {
	if m.previewed || b.composer == nil {
		return false
	}
	m.previewed = true
	accepted := slices.DeleteFunc(slices.Clone(m.Ordinals), func(o task.Ordinal) bool { return o >= b.composer.accepted })
	if len(accepted) == len(m.Ordinals) {
		b.background.Go(func() { b.cancel(ctx, m) })
		return true
	}
	b.background.Go(func() { _, _ = b.cancelTasks(ctx, accepted, m.Unstarted) }) // their results tell Python
	return false
}

// explainSlowFile says what the bridge is doing, unless its timer is soon stopped.
func (b *bridge) explainSlowFile(doing string) *time.Timer {
	return time.AfterFunc(quietFile, func() {
		fmt.Fprintf(b.notices, "sortie: still %s after %s; the cluster's directory may be slow or hung\n", doing, quietFile)
	})
}
