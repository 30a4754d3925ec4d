package supply

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file decides when a pool stops requesting blocks: for a moment after a failure, while its newest block is
// stalled, and until a person steps in once several blocks have failed or been of no use.

const (
	// maxFailures is how many consecutive blocks may fail before their pool is paused.
	maxFailures = 3
	maxBackOff  = time.Minute
	// minLifetime is how long a block's workers must last for their end to count as a pre-emption and not a fault.
	minLifetime = time.Minute
	// stallGrace is how long a block must be stalled before other pools are asked instead. Schedulers show some
	// reasons for a single cycle only.
	stallGrace = time.Minute
)

// source is where a block comes from: a pool, and in an ssh pool also a host.
type source struct{ pool, host string }

// backOff delays the next request to a source after a failure.
type backOff struct {
	until    task.Instant
	failures int
	reason   string
}

func (t *Pools) backingOff(from source) bool { return t.server.Now < t.backOffs[from].until }

// down reports whether a host of an ssh pool keeps failing. Such a host is still tried now and then.
func (t *Pools) down(from source) bool { return t.backOffs[from].failures >= maxFailures }

// hostsUp lists the hosts of an ssh pool that are not down.
func (t *Pools) hostsUp(name string) []string {
	down := func(host string) bool { return t.down(source{name, host}) }
	return slices.DeleteFunc(slices.Clone(t.named(name).Hosts), down)
}

// noteFailure backs off from the source of a block, and pauses a pool whose blocks keep failing.
func (t *Pools) noteFailure(b *block, reason string, temporary bool) {
	if !t.current(b) {
		return
	}
	from := source{b.Pool.Name, b.Host}
	earlier := t.backOffs[from].failures
	delay := min(time.Second<<min(earlier, 6), maxBackOff)
	t.backOffs[from] = backOff{until: t.server.Now.Add(delay), failures: earlier + 1, reason: reason}
	if temporary {
		return
	}
	p := *t.known[from.pool]
	p.Failures++
	p.Reason = reason
	if b.Host == "" {
		p.Paused = p.Paused || p.Failures >= maxFailures
	} else { // one host that is down says nothing about the other hosts
		p.Paused = p.Paused || len(t.hostsUp(p.Name)) == 0
	}
	t.update(p)
}

// noteUsefulness looks back on a block that workers joined. Whatever made one block useless is likely to do the same
// to the next, and the user would pay for useless blocks without end.
func (t *Pools) noteUsefulness(b *block, how string) {
	if !t.current(b) {
		return
	}
	p := *t.known[b.Pool.Name]
	if why := whyFutile(b, how); why != "" && !t.server.Draining {
		p.Futile++
		p.Reason = why
		p.Paused = p.Paused || p.Futile >= maxFailures*max(len(b.Pool.Hosts), 1)
		t.update(p)
	} else if b.Worked && p.Futile > 0 && !p.Paused {
		p.Futile = 0
		t.update(p)
	}
}

// whyFutile gives the reason that the journal keeps for a useless block. It is empty for any other block.
func whyFutile(b *block, how string) string {
	unasked := b.State != Releasing || b.Reason == workersGone
	switch {
	case b.OutOfSteps && !b.Stepped:
		return "no task got a step in it: " + placement.OutOfSteps
	case b.Worked:
		return ""
	case b.obstacle != "":
		return "it could not take the tasks that it was for: " + b.obstacle
	case unasked && b.lastHadWorkers != 0 && b.lastHadWorkers.Since(b.Joined) < minLifetime:
		return fmt.Sprintf("its workers went within %s of joining: %s", minLifetime, how)
	}
	return ""
}

// longStalled reports whether a block has been stalled for so long that it no longer counts as being on its way.
func (t *Pools) longStalled(b *block) bool {
	return b.stalled() && b.stall.last.Since(b.stall.first) >= min(stallGrace, t.rulesFor(b).StallLimit())
}

// stalledBlock returns the block that keeps a pool from requesting more, or nil. Only the pool's newest block can.
// An older block may be a single job that someone has held, which says nothing about the next block.
func (t *Pools) stalledBlock(pool string, live []*block) *block {
	for _, b := range slices.Backward(live) {
		if b.Pool.Name == pool && b.State != Releasing {
			if t.longStalled(b) {
				return b
			}
			break
		}
	}
	return nil
}

// Exclude asks new blocks to leave a host out.
func (t *Pools) Exclude(host string) { t.excluded[host] = true }

// Readmit undoes [Pools.Exclude].
func (t *Pools) Readmit(host string) { delete(t.excluded, host) }

func (t *Pools) excludedHosts() []string { return slices.Sorted(maps.Keys(t.excluded)) }
