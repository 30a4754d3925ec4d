package values

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// evacuationLease is how long a worker counts as departing after its block was last found to be of no use.
	evacuationLease = 5 * time.Second
	// walltimeLead is how long before its end a worker begins to depart, on top of the time that its values take.
	walltimeLead = 30 * time.Second
	// slowRate is the bytes a second that a transfer reaches even on a busy network or file system.
	slowRate = 20 << 20
	// maxMoves bounds the moves from one worker, because all the wants that wait are looked at after any news.
	maxMoves = 2 * maxFromWorker
)

// Departures takes values off the workers that are about to go. A worker departs when its block is about to be released
// as idle, when its walltime is near, and when it is leaving. The values that only departing workers have are moved to
// a worker that stays, or else are stored.
type Departures struct {
	server    *conditions.Server
	cluster   Cluster
	lineage   *Lineage
	copies    *copies
	transfers *transfers

	backlogged []*node
}

// departure is how near a worker is to going.
type departure struct {
	seen       task.Instant // when the table first saw the worker
	nearEnd    bool
	idleUntil  task.Instant // the end of the lease
	idleGiveUp task.Instant // when its block is released, whatever it still holds

	moving  int       // counts the moves of its values that have begun
	backlog []*holder // the copies that wait for one of those to end
}

// TimeToMove is how long it may take to move so many bytes.
func TimeToMove(bytes int64) time.Duration { return time.Duration(bytes/slowRate) * time.Second }

func (ds *Departures) departs(n *node) bool {
	return n.departure.nearEnd || ds.server.Now < n.departure.idleUntil || ds.cluster.Worker(n.id).Leaving
}

// stays reports whether a copy can be counted on. A worker that does not answer may have crashed.
func (ds *Departures) stays(h *holder) bool {
	return !ds.departs(h.node) && ds.transfers.isConnected(h)
}

// markAll has the next [Table.Settle] look at all the values of a worker.
func (ds *Departures) markAll(n *node) {
	for name := range n.holds {
		ds.lineage.markMaker(name)
	}
	ds.transfers.due = true
}

// watchWalltime lets a worker depart in time. Even a short block spends most of its life before that.
func (ds *Departures) watchWalltime(n *node) {
	d, end := &n.departure, ds.cluster.Worker(n.id).End
	if d.seen == 0 {
		d.seen = ds.server.Now
	}
	lead := min(walltimeLead+TimeToMove(n.keptBytes), end.Since(d.seen)/3)
	if end != 0 && !d.nearEnd && end.Since(ds.server.Now) <= lead {
		d.nearEnd = true
		ds.markAll(n)
	}
}

// Evacuate moves the values that only an idle worker has, for as long as it is called again every few seconds.
// It reports whether the worker may go: nothing needs it any more, or its values have had their time.
func (ds *Departures) Evacuate(id placement.WorkerID) bool {
	n, now := ds.copies.nodes[id], ds.server.Now
	if n == nil {
		return true
	}
	if now >= n.departure.idleUntil {
		n.departure.idleGiveUp = now.Add(walltimeLead + TimeToMove(n.keptBytes))
		ds.markAll(n)
	}
	n.departure.idleUntil = now.Add(evacuationLease)
	isSafe := func(h *holder) bool { return h.kept && ds.stays(h) }
	for name, h := range n.holds {
		_, part := ds.lineage.result(name)
		if part != nil && !part.Stored && !slices.ContainsFunc(h.value.holders, isSafe) {
			return now >= n.departure.idleGiveUp
		}
	}
	return true
}

// move sends a value to the staying worker that keeps least, and reports whether the value is on its way there.
// Some holder of the value must be connected.
// A worker on the server's host is passed over, as storing the value would cost the same and be safer.
func (ds *Departures) move(v *value) bool {
	leaves := func(h *holder) bool { return ds.cluster.Worker(h.node.id).Leaving }
	if v.moveFailed || slices.ContainsFunc(v.holders, leaves) { // a worker that is leaving stores its values itself
		return false
	}
	if slices.ContainsFunc(v.wants, func(w *want) bool { return !ds.departs(w.node) }) {
		return true
	}
	from := v.holders[slices.IndexFunc(v.holders, ds.transfers.isConnected)]
	if from.node.departure.moving >= maxMoves {
		ds.postpone(from)
		return true
	}
	var best *node
	var least int64
	for _, n := range ds.copies.nodes {
		w := ds.cluster.Worker(n.id)
		endsSoon := w.End != 0 && w.End.Since(ds.server.Now) < 4*walltimeLead
		if !w.Connected || !w.Stays || w.Local || endsSoon || ds.departs(n) {
			continue
		}
		load := n.keptBytes + int64(len(n.wants))*v.size
		if best == nil || load < least || (load == least && n.id < best.id) {
			best, least = n, load
		}
	}
	if best != nil {
		w := ds.transfers.ask(best, protocol.Want{ValueID: v.id})
		w.move, w.relieves = true, from.node
		from.node.departure.moving++
	}
	return best != nil
}

func (ds *Departures) postpone(h *holder) {
	d := &h.node.departure
	if h.awaitsMove {
		return
	}
	if len(d.backlog) == 0 {
		ds.backlogged = append(ds.backlogged, h.node)
	}
	h.awaitsMove, d.backlog = true, append(d.backlog, h)
}

// markNextMoves marks the values whose turn to move has come, and reports whether there were any.
func (ds *Departures) markNextMoves() (marked bool) {
	ds.backlogged = slices.DeleteFunc(ds.backlogged, func(n *node) bool {
		d := &n.departure
		count := min(maxMoves-d.moving, len(d.backlog))
		for _, h := range d.backlog[:count] {
			h.awaitsMove, marked = false, true
			ds.lineage.markMaker(h.value.id)
		}
		d.backlog = d.backlog[count:]
		return len(d.backlog) == 0
	})
	return marked
}
