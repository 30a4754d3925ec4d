package bridge

import (
	"context"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// refusals remembers the blobs that could not be stored, so that only the calls that need one fail.
// Such a call is still submitted, as Python has numbered it and other calls may wait for it. It is
// then canceled at once.
type refusals struct {
	// The loop owns these two.
	blobs      map[string]string         // the reason, by name
	uncanceled map[string][]task.Ordinal // by reason

	calls sync.Map // the reason, by ordinal
}

func newRefusals() *refusals {
	return &refusals{blobs: map[string]string{}, uncanceled: map[string][]task.Ordinal{}}
}

// check notes a call if one of its blobs was refused.
func (r *refusals) check(call task.Ordinal, args task.Value, function string) {
	if len(r.blobs) == 0 {
		return
	}
	for _, name := range append([]string{args.Blob, function}, args.Parts...) {
		if reason, refused := r.blobs[name]; refused {
			r.calls.Store(call, reason)
			r.uncanceled[reason] = append(r.uncanceled[reason], call)
			return
		}
	}
}

// reasonFor returns "" unless a call needed a blob that was refused.
func (r *refusals) reasonFor(call task.Ordinal) string {
	reason, _ := r.calls.LoadAndDelete(call)
	text, _ := reason.(string)
	return text
}

// cancelRefused follows the submission of the calls.
func (b *bridge) cancelRefused(ctx context.Context) {
	for reason, calls := range b.refusals.uncanceled {
		// If this fails, each call fails by itself, as no worker can fetch the blob.
		b.background.Go(func() { _, _ = b.client.Cancel(ctx, b.job, api.Cancel{Tasks: calls, Reason: reason}) })
	}
	clear(b.refusals.uncanceled)
}
