package activity

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Record is all activity up to one moment: what the log holds, and what was still running.
type Record struct {
	ctx     context.Context
	log     *Log
	now     task.Instant
	running []core.Interval
	workers []*core.Uptime // by id
	blocks  map[supply.BlockID]*core.Uptime
}

// Read joins the log to what [core.State.Status.Ongoing] gave. The log must have been flushed since.
// Once ctx has ended, the record stops reading, and its sums mean nothing.
func (l *Log) Read(ctx context.Context, ongoing core.Activity, now task.Instant) *Record {
	r := &Record{ctx: ctx, log: l, now: now, running: ongoing.Intervals, blocks: map[supply.BlockID]*core.Uptime{}}
	workers := map[placement.WorkerID]*core.Uptime{}
	// After a crash the log may have the same one twice.
	for _, stay := range append(l.readStays(), ongoing.Uptimes...) {
		if stay.Worker != 0 && stay.Cores > 0 {
			workers[stay.Worker] = &stay
		} else if stay.Nodes > 0 {
			r.blocks[stay.Block] = &stay
		}
	}
	r.workers = slices.SortedFunc(maps.Values(workers), func(a, b *core.Uptime) int {
		return cmp.Compare(a.Worker, b.Worker)
	})
	return r
}

// spans yields each span that may end after a time, with its worker's position in r.workers.
func (r *Record) spans(after task.Instant) iter.Seq2[int, *core.Interval] {
	return func(yield func(int, *core.Interval) bool) {
		if len(r.workers) == 0 {
			return
		}
		// A slice is used because a map look-up would cost more than the rest of the loop.
		first := r.workers[0].Worker
		positions := make([]int32, r.workers[len(r.workers)-1].Worker-first+1)
		for i, w := range r.workers {
			positions[w.Worker-first] = int32(i + 1)
		}
		give := func(span *core.Interval) bool {
			i := int(span.Worker - first)
			if i >= len(positions) || positions[i] == 0 {
				return true
			}
			position := int(positions[i] - 1)
			if int(span.Core)+int(span.Cores) > r.workers[position].Cores || span.To < span.From {
				return true
			}
			return yield(position, span)
		}
		for span := range r.log.readSpans(r.ctx, after, r.now) {
			if !give(span) {
				return
			}
		}
		for i := range r.running {
			if !give(&r.running[i]) {
				return
			}
		}
	}
}

// node is one paid node, with the workers that ran on it one after another. A worker outside a block counts as a node
// of its own.
type node struct {
	workers  []int
	from, to task.Instant // the paid time
}

func (r *Record) nodes() (nodes []*node) {
	type key struct {
		block supply.BlockID
		host  string
	}
	byBlock, byHost := map[supply.BlockID][]*node{}, map[key]*node{}
	for i, w := range r.workers {
		block, siblings, n := r.blocks[w.Block], byBlock[w.Block], byHost[key{w.Block, w.Host}]
		vacant := func(n *node) bool { return n != nil && r.workers[n.workers[len(n.workers)-1]].To <= w.From }
		// Nodes may share a name, and a worker that comes back may have another.
		switch {
		case block == nil:
			n = &node{from: w.From, to: w.To}
		case vacant(n):
		case len(siblings) >= block.Nodes:
			n = siblings[max(slices.IndexFunc(siblings, vacant), 0)]
		default:
			n = &node{from: block.From, to: block.To}
			byBlock[w.Block], byHost[key{w.Block, w.Host}] = append(siblings, n), n
		}
		n.workers = append(n.workers, i)
		if len(n.workers) == 1 {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Extent returns the first and the last paid moment. If nothing was paid, both are the time of the record.
func (r *Record) Extent() (from, to task.Instant) {
	from = r.now
	for _, stay := range slices.AppendSeq(slices.Clone(r.workers), maps.Values(r.blocks)) {
		from, to = min(from, stay.From), max(to, stay.To)
	}
	return from, cmp.Or(to, r.now)
}
