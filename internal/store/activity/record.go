package activity

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/system/disk"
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

// Read joins the log to what [core.Status.Ongoing] gave. The log must have been flushed since.
// Once ctx has ended, the record stops reading, and its sums mean nothing.
func (l *Log) Read(ctx context.Context, ongoing core.Activity, now task.Instant) *Record {
	r := &Record{ctx: ctx, log: l, now: now, running: ongoing.Intervals, blocks: map[supply.BlockID]*core.Uptime{}}
	workers := map[placement.WorkerID]*core.Uptime{}
	// After a crash the log may have the same one twice.
	for _, uptime := range append(l.readUptimes(), ongoing.Uptimes...) {
		if uptime.Worker != 0 && uptime.Cores > 0 {
			workers[uptime.Worker] = &uptime
		} else if uptime.Nodes > 0 {
			r.blocks[uptime.Block] = &uptime
		}
	}
	r.workers = slices.SortedFunc(maps.Values(workers), func(a, b *core.Uptime) int {
		return cmp.Compare(a.Worker, b.Worker)
	})
	return r
}

// eachInterval calls take for each interval that may end after a time, with its worker's position in r.workers.
func (r *Record) eachInterval(after task.Instant, take func(worker int, interval *core.Interval)) {
	if len(r.workers) == 0 {
		return
	}
	// A slice is used because a map look-up would cost more than the rest of the loop.
	first := r.workers[0].Worker
	positions := make([]int32, r.workers[len(r.workers)-1].Worker-first+1)
	for i, w := range r.workers {
		positions[w.Worker-first] = int32(i + 1)
	}
	takeIfSound := func(interval *core.Interval) {
		i := int(interval.Worker - first)
		if i >= len(positions) || positions[i] == 0 {
			return
		}
		position := int(positions[i] - 1)
		if int(interval.Core)+int(interval.Cores) <= r.workers[position].Cores && interval.From <= interval.To {
			take(position, interval)
		}
	}
	for _, path := range disk.List(r.log.dir, intervalsFile) {
		scanFile(r.ctx, path, after, r.now, takeIfSound)
	}
	for i := range r.running {
		takeIfSound(&r.running[i])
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
	for _, uptime := range slices.AppendSeq(slices.Clone(r.workers), maps.Values(r.blocks)) {
		from, to = min(from, uptime.From), max(to, uptime.To)
	}
	return from, cmp.Or(to, r.now)
}
