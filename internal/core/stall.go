package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// A queued block is stalled when its scheduler gives a reason that waiting in line does not cure,
// such as a partition's limit. Many of those pass, and a queued block costs nothing, so it stays.

// stallGrace is how long a block must be stalled before other pools are asked in its place.
// Schedulers show some of these reasons for a single cycle.
const stallGrace = time.Minute

// stall spans the sightings in a row that found a block stalled. Time with no news does not lengthen it.
type stall struct{ first, last task.Instant }

func (b *block) noteStall(stalled bool, now task.Instant) {
	if stalled {
		b.stall = stall{first: cmp.Or(b.stall.first, now), last: now}
	} else {
		b.stall = stall{}
	}
}

func (b *block) stalled() bool { return b.State == Queued && b.stall.first != 0 }

func (s *State) stallTimeout(b *block) time.Duration {
	return cmp.Or(s.sitePool(b.Pool.Name), b.Pool).StallLimit()
}

// longStalled reports whether a block no longer counts as being on its way.
func (s *State) longStalled(b *block) bool {
	return b.stalled() && b.stall.last.Since(b.stall.first) >= min(stallGrace, s.stallTimeout(b))
}

// stalledPoolBlock returns the block that keeps a pool from asking for more, or nil. That is its newest, if it is
// long stalled. An older one, such as a single job that someone has held, says nothing about the next.
func (s *State) stalledPoolBlock(pool string, live []*block) *block {
	for _, b := range slices.Backward(live) {
		if b.Pool.Name != pool || b.State == Releasing {
			continue
		}
		if s.longStalled(b) {
			return b
		}
		break
	}
	return nil
}

// releaseStalled makes way for new blocks of a pool, or with "" of every pool.
func (s *State) releaseStalled(pool string) {
	for _, b := range s.liveBlocks() {
		if b.stalled() && (pool == "" || pool == b.Pool.Name) {
			s.release(b, "it was stalled, and `sortie resume` replaced it")
		}
	}
}

// stallsTimedOut reports whether a queue has waited for each stalled block that could hold it, for as long as
// that block's pool allows.
func (s *State) stallsTimedOut(q *queue) bool {
	for _, b := range s.liveBlocks() {
		if !b.stalled() || !slices.Contains(s.suppliersOf(q.class).pools, b.Pool.Name) {
			continue
		}
		began := max(b.stall.first, q.job.Submitted, q.class.waitingSince)
		if b.stall.last.Since(began) < s.stallTimeout(b) {
			return false
		}
	}
	return true
}

func (s *State) adviceOnStall(b *block) string {
	limit := task.FormatDuration(s.stallTimeout(b))
	if s.Embedded {
		return fmt.Sprintf("that may pass, so it stays queued; a run with no other way to get nodes gives up after %s", limit)
	}
	return "that may pass, so it stays queued; if the site file is at fault, correct it and run `sortie reload`; " +
		"`sortie resume` asks for a new block in its place"
}

func (s *State) stallNotices() (notices []string) {
	live := s.liveBlocks()
	for _, p := range s.sitePools() {
		if b := s.stalledPoolBlock(p.Name, live); b != nil {
			const effect = "; the pool asks for no more until that passes, or until `sortie resume`"
			notices = append(notices, b.describe(s.now)+effect)
		}
	}
	return notices
}
