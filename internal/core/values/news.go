package values

import (
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file takes what workers and the server tell the table. Each method ignores a worker that has not joined.

// Joined takes a worker's hello. The news that comes with the hello replaces all that was known of the worker.
func (t *Table) Joined(id placement.WorkerID) {
	t.Left(id)
	t.copies.nodes[id] = &node{id: id, holds: map[protocol.ValueID]*holder{}, wants: map[protocol.ValueID]*want{}}
}

// Disconnected frees the sources of a worker's transfers. Its copies still count, as the worker may come back.
func (t *Table) Disconnected(id placement.WorkerID) {
	n := t.copies.nodes[id]
	if n == nil {
		return
	}
	for _, name := range sortedIDs(n.wants) {
		t.transfers.end(n.wants[name])
		t.Lineage.markMaker(name)
	}
	t.Leaving(id)
}

// Leaving takes a worker whose copies can no longer be counted on.
func (t *Table) Leaving(id placement.WorkerID) {
	if n := t.copies.nodes[id]; n != nil {
		t.Departures.markAll(n)
	}
}

// Left forgets a worker with its copies.
func (t *Table) Left(id placement.WorkerID) {
	n := t.copies.nodes[id]
	if n == nil {
		return
	}
	t.Disconnected(id)
	for _, h := range n.holds {
		t.copies.remove(h)
		t.copies.prune(h.value)
	}
	delete(t.copies.nodes, id)
}

// TakeNews takes what has changed about a worker's values.
func (t *Table) TakeNews(from placement.WorkerID, news *protocol.ValueNews) {
	n := t.copies.nodes[from]
	if n == nil {
		return
	}
	t.transfers.due = true
	for _, id := range news.Stored {
		t.noteStored(id)
	}
	for _, held := range news.Held {
		t.copies.add(n, held)
		t.Lineage.noteSize(held)
		t.transfers.end(n.wants[held.ValueID])
		t.claim(held.ValueID)
	}
	for _, id := range news.Gone {
		if h := n.holds[id]; h != nil {
			t.copies.remove(h)
			t.copies.prune(h.value)
		}
		t.endWant(n.wants[id])
		t.Lineage.markMaker(id)
	}
	for _, id := range news.Unwanted {
		t.endWant(n.wants[id])
		t.Lineage.markMaker(id)
	}
	for _, wanted := range news.Wanted {
		if h := n.holds[wanted.ValueID]; h != nil { // a worker asks only for what it lacks
			t.copies.remove(h)
		}
		t.transfers.ask(n, wanted)
		t.Lineage.markMaker(wanted.ValueID)
	}
	for _, id := range news.Unstored {
		if v := t.copies.values[id]; v != nil && v.storer == n {
			v.storer, v.storeAfter = nil, t.server.Now.Add(storeRetryDelay)
			v.holders = append(v.holders[1:], v.holders[0]) // another holder may do better
		}
	}
}

// Made takes the values that an attempt has left on its workers, once its end has been recorded.
func (t *Table) Made(id task.ID, shares []placement.Share, made []protocol.Product) {
	if c := t.Lineage.call(id); c != nil && len(shares) == 1 {
		c.madeOn = shares[0]
	}
	for i, product := range made {
		n := t.copies.nodes[shares[i].Worker]
		for _, v := range product.Values {
			name := protocol.ValueID{Job: id.Job, Name: v.Blob}
			if v.Held && n != nil && n.holds[name] == nil {
				t.copies.add(n, protocol.Copy{ValueID: name, Size: v.Size, Kept: true})
			}
			if v.Blob != "" {
				t.claim(name)
			}
		}
	}
}

// endWant ends a want that has not brought its value. The want may be nil.
func (t *Table) endWant(w *want) {
	if w != nil {
		w.value.moveFailed = w.value.moveFailed || w.move
		t.transfers.end(w)
	}
}

// Looked takes the answer to one of [DiskWork.Look].
func (t *Table) Looked(id protocol.ValueID, found bool) {
	v := t.copies.values[id]
	if v == nil || v.search != sought {
		return
	}
	v.search = notFound
	if found {
		t.noteStored(id)
	}
	t.Lineage.markMaker(id)
	t.transfers.due = true
}

// NeverFits takes the reason why the cluster's directory can never have a value. It ignores any but a held result.
func (t *Table) NeverFits(id protocol.ValueID, reason string) {
	if v := t.copies.values[id]; v != nil {
		v.neverFits = reason
		t.Lineage.markMaker(id)
	}
}

func (t *Table) noteStored(id protocol.ValueID) {
	_, part := t.Lineage.result(id)
	switch {
	case part != nil && !part.Stored:
		t.cluster.Record(Change{Stored: &id})
	case part == nil && protocol.MakerOf(id.Name) != 0:
		t.copies.value(id).stored = true
		t.claim(id)
	}
	if v := t.copies.values[id]; v != nil {
		v.storer, v.search = nil, unsought
		t.copies.prune(v)
	}
}

// claim finds the call that a worker's copy belongs to. It discards a result that belongs to none, and never will.
func (t *Table) claim(id protocol.ValueID) {
	c, _ := t.Lineage.result(id)
	maker := protocol.MakerOf(id.Name)
	delete(t.unclaimed, id)
	switch {
	case c != nil:
		t.Lineage.mark(c)
		if v := t.copies.values[id]; v != nil {
			v.stored = false
			t.copies.prune(v)
		}
	case maker == 0:
	case t.cluster.UnderWay(maker):
		t.unclaimed[id] = true
	default:
		t.dropEverywhere(id, false)
	}
}
