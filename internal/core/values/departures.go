package values

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A worker departs when its block is about to be released as idle, when its walltime is near, and when it is leaving.
// The values that only departing workers have are moved to a worker that stays, or else are stored.

const (
	// evacuationLease is how long a worker counts as departing after its block was last found to be of no use.
	evacuationLease = 5 * time.Second
	// walltimeLead is how long before its end a worker begins to depart, on top of the time that its values take.
	walltimeLead = 30 * time.Second
	// slowRate is the bytes a second that a transfer reaches even on a busy network or file system.
	slowRate = 20 << 20
)

// departure is how near a worker is to going.
type departure struct {
	seen       task.Instant // when the table first saw the worker
	nearEnd    bool
	idleUntil  task.Instant // the end of the lease
	idleGiveUp task.Instant // when its block is released, whatever it still holds
}

// TimeToMove is how long it may take to move so many bytes.
func TimeToMove(bytes int64) time.Duration { return time.Duration(bytes/slowRate) * time.Second }

func (t *Table) departs(n *node) bool {
	return n.departure.nearEnd || t.server.Now < n.departure.idleUntil || t.cluster.Worker(n.id).Leaving
}

// Departs reports whether a value that was made on a worker now would have to be moved at once.
func (t *Table) Departs(id placement.WorkerID) bool {
	n := t.copies.nodes[id]
	return t.storingAll || (n != nil && n.departure.nearEnd)
}

// watchWalltime lets a worker depart in time. Even a short block spends most of its life before that.
func (t *Table) watchWalltime(n *node) {
	d, end := &n.departure, t.cluster.Worker(n.id).End
	if d.seen == 0 {
		d.seen = t.server.Now
	}
	lead := min(walltimeLead+TimeToMove(n.keptBytes), end.Since(d.seen)/3)
	if end != 0 && !d.nearEnd && end.Since(t.server.Now) <= lead {
		d.nearEnd = true
		t.Leaving(n.id)
	}
}

// Evacuate moves the values that only an idle worker has, for as long as it is called again every few seconds.
// It reports whether the worker may go: nothing needs it any more, or its values have had their time.
func (t *Table) Evacuate(id placement.WorkerID) bool {
	n, now := t.copies.nodes[id], t.server.Now
	if n == nil {
		return true
	}
	if now >= n.departure.idleUntil {
		n.departure.idleGiveUp = now.Add(walltimeLead + TimeToMove(n.keptBytes))
		t.Leaving(id)
	}
	n.departure.idleUntil = now.Add(evacuationLease)
	isSafe := func(h *holder) bool { return h.kept && !t.departs(h.node) }
	for name, h := range n.holds {
		_, part := t.Lineage.result(name)
		if part != nil && !part.Stored && !slices.ContainsFunc(h.value.holders, isSafe) {
			return now >= n.departure.idleGiveUp
		}
	}
	return true
}

// move sends a value to the lasting worker that keeps least, and reports whether the value is on its way there.
// A worker on the server's host is passed over, as storing the value would cost the same and be safer.
func (t *Table) move(v *value) bool {
	leaves := func(h *holder) bool { return t.cluster.Worker(h.node.id).Leaving }
	if v.moveFailed || slices.ContainsFunc(v.holders, leaves) { // a worker that is leaving stores its values itself
		return false
	}
	if slices.ContainsFunc(v.wants, func(w *want) bool { return !t.departs(w.node) }) {
		return true
	}
	var best *node
	var least int64
	for _, n := range t.copies.nodes {
		w := t.cluster.Worker(n.id)
		endsSoon := w.End != 0 && w.End.Since(t.server.Now) < 4*walltimeLead
		if !w.Connected || !w.Lasting || w.Local || endsSoon || t.departs(n) {
			continue
		}
		load := n.keptBytes + int64(len(n.wants))*v.size
		if best == nil || load < least || (load == least && n.id < best.id) {
			best, least = n, load
		}
	}
	if best != nil {
		t.transfers.ask(best, protocol.Want{ValueID: v.id}).move = true
	}
	return best != nil
}
