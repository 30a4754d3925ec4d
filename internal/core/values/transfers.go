package values

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

const (
	// fanOut is how many workers fetch one value from one worker at once. The others wait, and then fetch from those
	// that have finished, so a value that many workers want spreads as a tree.
	fanOut = 2
	// maxFromWorker and maxFromServer bound the transfers from one source, of all values together.
	maxFromWorker, maxFromServer = 8, 32
	// peersBeforeServer is how many peers a worker tries in vain before it turns to the server.
	peersBeforeServer = 2
	// maxFailures is how many tries a worker makes at a value that the server does not have. Its attempts then end,
	// and are placed anew. A script's fetch has a higher bound of its own, because it has no other place to try from.
	maxFailures = 6
)

// transfers gives each worker that wants a value a source, in the order in which they asked.
type transfers struct {
	cluster Cluster
	copies  *copies

	waiting    []*want // those with no source; it may still hold wants that have ended
	fromServer int
	// due says that something has changed since the waiting wants were last looked at.
	due bool
}

// want is one worker's need of one value.
type want struct {
	value *value
	node  *node
	// move says that the worker is to keep the value for one that departs. It need not have asked for the value.
	move bool
	// relieves is the departing worker among whose moves this one counts, if any.
	relieves *node
	failed   []string // the tokens of the sources that the worker has tried in vain

	// At most one of these is set.
	source     *holder
	fromServer bool
	inLine     bool
}

// ask takes a worker's request for a source, which may not be its first.
func (ts *transfers) ask(n *node, wanted protocol.Want) *want {
	w := n.wants[wanted.ValueID]
	if w == nil {
		w = &want{value: ts.copies.value(wanted.ValueID), node: n}
		n.wants[wanted.ValueID], w.value.wants = w, append(w.value.wants, w)
	}
	if wanted.Failed != "" {
		w.failed = append(w.failed, wanted.Failed)
	}
	ts.freeSource(w)
	if !w.inLine {
		w.inLine, ts.waiting = true, append(ts.waiting, w)
	}
	return w
}

func (ts *transfers) freeSource(w *want) {
	if w.source != nil {
		w.source.sending--
		w.source.node.sending--
	} else if w.fromServer {
		ts.fromServer--
	}
	w.source, w.fromServer, ts.due = nil, false, true
}

// end forgets a want, which may be nil.
func (ts *transfers) end(w *want) {
	if w == nil {
		return
	}
	ts.freeSource(w)
	w.inLine = false
	if w.relieves != nil {
		w.relieves.departure.moving--
	}
	delete(w.node.wants, w.value.id)
	w.value.wants = slices.DeleteFunc(w.value.wants, func(other *want) bool { return other == w })
	ts.copies.prune(w.value)
}

// whereabouts is what the lineage says of a value.
type whereabouts uint8

const (
	atServer  whereabouts = iota // also any value that is not a result
	onWorkers                    // or lost, which has yet to be found out
	nowhere
)

// origins is what the transfers need of the rest of the table.
type origins interface {
	whereabouts(protocol.ValueID) whereabouts
	// store has a value put into the cluster's directory.
	store(*value)
}

// assign answers the waiting wants for which a source is free.
func (ts *transfers) assign(from origins) {
	busy := map[*value]bool{} // all the sources of these values are taken, so a thousand wants cost one search
	ts.waiting = slices.DeleteFunc(ts.waiting, func(w *want) bool {
		if w.inLine && (!busy[w.value] || len(w.failed) > 0) {
			ts.answer(w, from)
			busy[w.value] = busy[w.value] || (w.inLine && len(w.failed) == 0)
		}
		return !w.inLine
	})
	ts.due = false
}

func (ts *transfers) answer(w *want, from origins) {
	v, where := w.value, from.whereabouts(w.value.id)
	if where == nowhere || (where == onWorkers && len(w.failed) >= maxFailures) {
		ts.cluster.Order(w.node.id, protocol.ValueOrder{ValueID: v.id, Missing: true})
		v.moveFailed = v.moveFailed || w.move
		ts.end(w)
		return
	}
	wanter := ts.cluster.Worker(w.node.id)
	peers := ts.peersFor(w, &wanter, where)
	free := slices.IndexFunc(peers, (*holder).maySend)
	// A worker that has found no peer that answers does not wait for another to get the value from the server.
	ownCopy := wanter.Local || len(w.failed) > 0 || !slices.ContainsFunc(v.wants, ts.isFirstCopy)
	switch {
	case free >= 0:
		ts.fetchFrom(w, peers[free], where == onWorkers && len(peers) == 1)
	case len(peers) > 0:
	case where == atServer && ownCopy && ts.fromServer < maxFromServer:
		w.fromServer, w.inLine = true, false
		ts.fromServer++
		ts.cluster.Order(w.node.id, protocol.ValueOrder{ValueID: v.id, Source: &protocol.Source{}, Keep: w.move})
	case where == onWorkers && len(w.failed) > 0:
		from.store(v)
		if v.storer == nil { // the value cannot be stored now, so the peers get another try
			ts.retry(w)
		}
	}
}

func (h *holder) maySend() bool { return h.sending < fanOut && h.node.sending < maxFromWorker }

// isFirstCopy reports whether a worker is fetching from the server, and will then be a source for the others.
func (ts *transfers) isFirstCopy(w *want) bool {
	return w.fromServer && !ts.cluster.Worker(w.node.id).Local
}

func (ts *transfers) retry(w *want) {
	if i := slices.IndexFunc(w.value.holders, ts.isConnected); i >= 0 {
		ts.fetchFrom(w, w.value.holders[i], true)
	}
}

func (ts *transfers) isConnected(h *holder) bool { return ts.cluster.Worker(h.node.id).Connected }

// peersFor lists the copies that a worker should try before the server: the nearest first, and then the least busy.
func (ts *transfers) peersFor(w *want, wanter *Worker, where whereabouts) (peers []*holder) {
	if where == atServer && (wanter.Local || len(w.failed) >= peersBeforeServer) {
		return nil
	}
	distance := map[*holder]int{}
	for _, h := range w.value.holders {
		peer := ts.cluster.Worker(h.node.id)
		switch {
		// What a worker on the server's host sends leaves that host just as if the server had sent it.
		case !peer.Connected || slices.Contains(w.failed, peer.Peer.Token) || (peer.Local && where == atServer):
			continue
		case peer.Peer.Host == wanter.Peer.Host:
		case peer.Group == wanter.Group:
			distance[h] = 1
		default:
			distance[h] = 2
		}
		peers = append(peers, h)
	}
	slices.SortStableFunc(peers, func(a, b *holder) int {
		return cmp.Or(distance[a]-distance[b], a.node.sending-b.node.sending)
	})
	return peers
}

func (ts *transfers) fetchFrom(w *want, h *holder, relay bool) {
	w.source, w.inLine = h, false
	h.sending++
	h.node.sending++
	source := &protocol.Source{Peer: new(ts.cluster.Worker(h.node.id).Peer), Relay: relay}
	ts.cluster.Order(w.node.id, protocol.ValueOrder{ValueID: w.value.id, Source: source, Keep: w.move})
}
