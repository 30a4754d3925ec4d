package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/site"
)

// idle reports whether a block has had no task for longer than the gap between two.
func (s *State) idle(b *block) bool {
	return s.live && b.State == Running && b.lastBusy != 0 && s.now.Since(b.lastBusy) > lull &&
		!slices.ContainsFunc(inOrder(b.workers), s.working)
}

// whyIdle says why a block that is paid for has no task, and how long it stays.
func (s *State) whyIdle(b *block, whyNoWork func() string) string {
	recipe, staying := cmp.Or(s.sitePool(b.Pool.Name), &site.Pool{}), 0
	for _, other := range s.Blocks {
		if other.Pool.Name == b.Pool.Name && other.State != Releasing && !other.State.Over() {
			staying++
		}
	}
	fate := fmt.Sprintf("it is idle, and goes after %s of that", recipe.Idle)
	if staying <= recipe.MinBlocks {
		fate = "it is idle, and stays for its pool's min_blocks"
	}
	if aside := someInOrder(b.workers, func(w *worker) bool { return w.aside != nil }); len(aside) == len(b.workers) {
		return fmt.Sprintf("%s; %s is set aside, as %s", fate, aside[0].Host, aside[0].aside.reason)
	}
	return fate + "; " + whyNoWork()
}

// whyNoWork gives the reason of the oldest job that has tasks waiting.
func (s *State) whyNoWork() string {
	if s.storage.Holding {
		return s.storage.Reason
	}
	for _, id := range s.Busy() {
		if j := s.Jobs[id]; j.counts[queued]+j.counts[blocked] > 0 {
			return fmt.Sprintf("%s waits: %s", j.title(), s.whyNextWaits(j).reason)
		}
	}
	return "no task waits"
}
