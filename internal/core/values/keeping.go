package values

import (
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file keeps each needed value safe: on a worker that stays, or in the cluster's directory. It also decides what
// follows when a value is lost all the same.

const (
	// storeRetryDelay is how long a value that could not be stored waits for another try.
	storeRetryDelay = 5 * time.Second
	// pinnedSlack is how many bytes of the cluster's directory a job's lineage may pin in any case.
	pinnedSlack = 256 << 20
	// tickInterval is the least time between two passes over all results.
	tickInterval = time.Second
)

// examine does what one call's values need now.
func (t *Table) examine(c *call) {
	c.marked = false
	if c.Role == unfinished || c.job.Calls[c.ordinal] != c {
		return
	}
	if c.Changed {
		// A reader that has run before may have the new value, because its own value is then compared in turn.
		t.failReaders(c, t.Lineage.Fault(c.id()), func(reader *call) bool { return reader.Sums == nil })
	}
	if reason := t.neverFits(c); reason != "" && t.isCollectable(c) && t.cluster.Obstacle(c.id()) == "" {
		t.cluster.Fail(c.id(), reason)
		return
	}
	lost := c.onlyOnWorkers() && len(c.Parts) == 0
	for i := range c.Parts {
		id := c.idOf(&c.Parts[i])
		switch v := t.copies.values[id]; {
		case v != nil && !c.needed():
			t.dropCopies(v)
			t.copies.prune(v)
		case c.Parts[i].Stored: // it is safe
		case v != nil && len(v.holders) > 0:
			t.protect(c, v)
		case v != nil && v.search == notFound:
			lost = true
		case (v == nil || v.search == unsought) && (v != nil || t.demanded(c)):
			t.copies.value(id).search = sought
			t.Disk.due.Look = append(t.Disk.due.Look, id)
		}
	}
	if lost && t.demanded(c) {
		t.remake(c)
	}
}

// isCollectable reports whether a later program may ask for a call's values, which must therefore be stored.
func (t *Table) isCollectable(c *call) bool { return !c.released() && t.cluster.Collectable(c.job.id) }

// neverFits says why some value of a call can never be stored. It is empty if no such reason is known.
func (t *Table) neverFits(c *call) string {
	for i := range c.Parts {
		if v := t.copies.values[c.idOf(&c.Parts[i])]; v != nil && v.neverFits != "" && !c.Parts[i].Stored {
			return v.neverFits
		}
	}
	return ""
}

// demanded reports whether anyone waits for a call's values. A call that is on a worker has its inputs, or comes back.
// A future that the script merely holds is no reason to spend cores, as the script may yet drop it.
func (t *Table) demanded(c *call) bool {
	if !c.Changed && (c.asked || t.isCollectable(c)) {
		return true
	}
	for _, reader := range c.readers {
		if reader.Role == unfinished && !t.cluster.Sent(reader.id()) {
			return true
		}
	}
	return false
}

func (t *Table) remake(c *call) {
	switch {
	case c.Unpinned:
		reason := fmt.Sprintf("the value of task %d was lost with its worker, and %s", c.ordinal, unpinned)
		t.failReaders(c, reason, func(*call) bool { return true })
	case t.cluster.Obstacle(c.id()) != "": // the obstacle may pass, and [Table.Locate] tells whoever asks
	case len(c.Parts) > 0 && c.Losses >= c.LostRetries:
		const format = "its value was lost with its worker %s, which is more than lost_retries allows"
		t.cluster.Fail(c.id(), fmt.Sprintf(format, task.Plural(c.Losses+1, "time")))
	default:
		t.cluster.Remake(c.id())
	}
}

const unpinned = "cannot be made again, as its large arguments were deleted when the cluster's disk was full"

// failReaders fails some of the calls that wait to take a call's values.
func (t *Table) failReaders(c *call, reason string, chosen func(*call) bool) {
	for _, reader := range sorted.Values(c.readers) {
		// The failure of one reader may have ended a later one.
		if reader.Role == unfinished && chosen(reader) && !t.cluster.Sent(reader.id()) {
			t.cluster.Fail(reader.id(), reason)
		}
	}
}

// protect sees to it that a value which is only on workers is kept by one that stays, or is stored.
func (t *Table) protect(c *call, v *value) {
	if t.storingAll || c.toStore || c.costly() || t.isCollectable(c) {
		t.store(v)
	}
	staying := slices.DeleteFunc(slices.Clone(v.holders), func(h *holder) bool { return !t.Departures.stays(h) })
	switch {
	case slices.ContainsFunc(staying, func(h *holder) bool { return h.kept }):
		// A worker that departs would otherwise store its copy as it leaves.
		for _, h := range slices.Clone(v.holders) {
			if h.kept && t.Departures.departs(h.node) {
				t.dropCopy(h)
			}
		}
	case slices.ContainsFunc(staying, func(h *holder) bool { return h.toldToKeep }): // the answer is on its way
	case len(staying) > 0:
		staying[0].toldToKeep = true
		t.cluster.Order(staying[0].node.id, protocol.ValueOrder{ValueID: v.id, Keep: true})
	case !slices.ContainsFunc(v.holders, t.transfers.isConnected): // nothing can be done until one is back, or lost
	case v.storer == nil && !t.Departures.move(v):
		t.store(v)
	}
}

func (t *Table) store(v *value) {
	i := slices.IndexFunc(v.holders, t.transfers.isConnected)
	if i >= 0 && v.storer == nil && v.neverFits == "" && t.server.Now >= v.storeAfter {
		v.storer = v.holders[i].node
		t.cluster.Order(v.storer.id, protocol.ValueOrder{ValueID: v.id, Store: true})
	}
}

func (t *Table) whereabouts(id protocol.ValueID) whereabouts {
	_, part := t.Lineage.result(id)
	switch {
	case part == nil && protocol.MakerOf(id.Name) != 0:
		return nowhere
	case part == nil || part.Stored:
		return atServer
	case t.copies.values[id].search == notFound:
		return nowhere
	}
	return onWorkers
}

// Tick does what depends on time alone.
func (t *Table) Tick() {
	if t.server.Since(t.lastTick) < tickInterval {
		return
	}
	t.lastTick = t.server.Now
	for _, id := range sortedIDs(t.unclaimed) {
		t.claim(id)
	}
	for _, n := range t.copies.nodes {
		t.Departures.watchWalltime(n)
	}
	for _, j := range sorted.Where(t.Lineage.jobs, func(j *Job) bool { return len(j.makers) > 0 }) {
		t.boundLineage(j)
	}
	t.transfers.due = len(t.transfers.waiting) > 0
}

// boundLineage looks again at the values that wait to be stored, and bounds what a job's lineage takes of the cluster's
// directory. All the job's values are stored if that frees much more than it takes, as when small results were made
// from large arguments. On a full disk nothing can be stored, and the work would wait for ever, so the lineage goes.
func (t *Table) boundLineage(j *Job) {
	held, pinned := t.Lineage.measure(j)
	if pinned > 0 && t.server.Storage.Holding {
		t.cluster.Record(Change{Unpinned: j.id})
	}
	tooMuch, collectable := pinned > 2*held+pinnedSlack, t.cluster.Collectable(j.id)
	for name, c := range j.makers {
		v := t.copies.values[protocol.ValueID{Job: j.id, Name: name}]
		c.toStore = c.toStore || tooMuch
		if c.onlyOnWorkers() && (c.toStore || collectable || (v != nil && v.storeAfter != 0)) {
			t.Lineage.mark(c)
		}
	}
}

// measure sums up a job's values that are only on workers, and the blobs that stay only for making those again.
func (l *Lineage) measure(j *Job) (held, pinned int64) {
	for name, u := range j.users {
		if u.remakeable > 0 && j.isOnlyForEnded(name) {
			pinned += max(u.size, task.MaxInlineValue)
		}
	}
	for name := range j.makers {
		c, part := l.result(protocol.ValueID{Job: j.id, Name: name})
		if !part.Stored {
			held += part.Size
		} else if c.isOnlyPinned() {
			pinned += part.Size
		}
	}
	return held, pinned
}

// Departs reports whether a value that was made on a worker now would have to be moved at once.
func (t *Table) Departs(id placement.WorkerID) bool {
	n := t.copies.nodes[id]
	return t.storingAll || (n != nil && n.departure.nearEnd)
}

// StoreAll has every needed value stored from now on, because the cluster is about to stop.
func (t *Table) StoreAll() {
	t.storingAll = true
	t.Lineage.markAll()
}

// Unstored sums up the needed values that only connected workers have, and that can be stored.
func (t *Table) Unstored() (count int, bytes int64) {
	for _, v := range t.copies.values {
		_, part := t.Lineage.result(v.id)
		if part != nil && !part.Stored && v.neverFits == "" && slices.ContainsFunc(v.holders, t.transfers.isConnected) {
			count, bytes = count+1, bytes+part.Size
		}
	}
	return count, bytes
}
