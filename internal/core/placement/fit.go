package placement

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Request asks for room for the tasks of one class. Keep it between calls: it remembers its last
// miss, so that the next search looks only at the workers that changed.
type Request struct {
	Needs task.Needs
	// Avoid is a worker on which the task has failed. That worker is used only if no other could hold the task.
	Avoid       WorkerID
	Reservation *Reservation

	missedAt Version
	// roomy has the nodes that had room at the ledger's version roomyAt, fullest first.
	roomy   []*node
	roomyAt Version
}

// part is some ranks on one node.
type part struct {
	node  *node
	ranks int
}

// Fit finds shares for one task, or returns nil. The shares are not taken until [Ledger.Take].
func (l *Ledger) Fit(r *Request, now task.Instant) []Share {
	needs := &r.Needs
	if needs.Width() > l.open.freeCores || l.Exhausted(needs.Uses) != "" {
		return nil
	}
	avoid := l.toAvoid(r)
	room := func(n *node) int {
		if n.id == avoid || n.groupIsFull(r, now) {
			return 0
		}
		return n.room(needs, n.keptFrom(r, now))
	}
	var parts []part
	if needs.Processes() > 1 {
		if gainers, all := l.gainers(r, room); !all || len(gainers) > 0 {
			parts = arrange(needs, l.open.fullestFirst(needs.CPUs), l.open.emptiestFirst(needs.CPUs), room)
		}
	} else if n := l.fullestWithRoom(r, room); n != nil {
		parts = []part{{n, 1}}
	}
	// The search for a proportional layout tries only a few layouts, and may miss the layout that was reserved.
	if parts == nil && needs.Nodes > 0 && r.Reservation.Active() && haveRoom(r.Reservation.parts, room) {
		parts = r.Reservation.parts
	}
	if parts == nil {
		l.measureHeadroom(l.knownFullAt(r))
		r.missedAt = l.version
		return nil
	}
	shares := make([]Share, len(parts))
	for i, p := range parts {
		shares[i] = p.node.pick(needs, p.ranks)
		shares[i].Borrowed = p.node.lentAmong(shares[i].Cores)
	}
	shares[0].Leads = shares[0].MPI
	return shares
}

// FitOn is [Ledger.Fit] for a task of one process on one worker. The task gets some given cores if they suit it and are
// free, because a Python runner serves only tasks with its own cores.
func (l *Ledger) FitOn(r *Request, id WorkerID, cores []int, now task.Instant) []Share {
	n, needs := l.nodes[id], &r.Needs
	if !n.open || l.Exhausted(needs.Uses) != "" || n.room(needs, n.keptFrom(r, now)) == 0 {
		return nil
	}
	share := n.pick(needs, 1)
	isTaken := func(core int) bool { return n.coreUsers[core] != 0 }
	if len(cores) == len(share.Cores) && share.GPUs == nil && !slices.ContainsFunc(cores, isTaken) {
		share.Cores = slices.Clone(cores)
	}
	share.Borrowed = n.lentAmong(share.Cores)
	return []Share{share}
}

// toAvoid returns the worker that a request avoids, or 0 if no other worker could hold the task.
func (l *Ledger) toAvoid(r *Request) WorkerID {
	if r.Avoid != 0 && l.fitsWithout(&r.Needs, r.Avoid) {
		return r.Avoid
	}
	return 0
}

func haveRoom(parts []part, room func(*node) int) bool {
	return !slices.ContainsFunc(parts, func(p part) bool { return room(p.node) < p.ranks })
}

// longSearch is how many full nodes a search passes over before it lists the nodes with room for later searches.
// Searches are that long where memory or GPUs run out before cores do.
const longSearch = 64

// fullestWithRoom finds the node for a task of one process.
func (l *Ledger) fullestWithRoom(r *Request, room func(*node) int) *node {
	for ; r.roomyAt == l.version && len(r.roomy) > 0; r.roomy = r.roomy[1:] {
		if room(r.roomy[0]) > 0 {
			return r.roomy[0]
		}
	}
	if gainers, all := l.gainers(r, room); all && len(gainers) == 0 {
		return nil
	} else if all {
		return slices.MinFunc(gainers, func(a, b *node) int { return a.freeCores - b.freeCores })
	}
	r.roomy, r.roomyAt = nil, l.version
	passed := 0
	for n := range l.open.fullestFirst(r.Needs.CPUs) {
		switch {
		case room(n) == 0:
			passed++
		case passed < longSearch:
			return n
		default:
			r.roomy = append(r.roomy, n)
		}
		if len(r.roomy) > passed {
			break
		}
	}
	return cmp.Or(r.roomy...)
}

// knownFullAt is the last version at which a request is known to have found no room, or 0. Only a node that has
// gained room since then can have room for the request.
func (l *Ledger) knownFullAt(r *Request) Version {
	if r.missedAt < l.reshaped || (r.missedAt < l.eased && r.Needs.Ranks > 0) {
		return 0
	}
	return r.missedAt
}

// maxGainers bounds how many changed nodes are looked at. With more, a search from the fullest node is no slower.
const maxGainers = 16

// gainers lists the nodes that have gained room for a rank since a request last missed,
// and reports whether those are all. Any fit must use one of them.
func (l *Ledger) gainers(r *Request, room func(*node) int) (found []*node, all bool) {
	since := l.knownFullAt(r)
	if since == 0 {
		return nil, false
	}
	for e, looked := l.gains.Front(), 0; e != nil; e, looked = e.Next(), looked+1 {
		n := e.Value.(*node)
		if n.gainedAt <= since {
			break
		}
		if looked >= maxGainers && len(found) > 0 {
			return nil, false
		}
		if n.open && room(n) > 0 {
			found = append(found, n)
		}
	}
	return found, true
}

// FitsOpen reports whether the open workers could hold the task if they were idle.
func (l *Ledger) FitsOpen(needs task.Needs) bool {
	return BeyondCount(l.cluster.counts, needs.Uses) == "" && l.fitsWithout(&needs, 0)
}

func (l *Ledger) fitsWithout(needs *task.Needs, except WorkerID) bool {
	return arrange(needs, l.open.emptiestFirst(0), l.open.emptiestFirst(0), func(n *node) int {
		if n.id == except {
			return 0
		}
		return n.capacity(needs)
	}) != nil
}

// arrange lays a task's ranks out over nodes of one group, or returns nil. It takes the first of the preferred nodes
// that can hold their whole part. If the task leaves the layout open and no single node holds it, the roomiest nodes
// are filled in turn.
func arrange(needs *task.Needs, preferred, roomiest iter.Seq[*node], room func(*node) int) []part {
	parts := arrangeAnywhere(needs, preferred, roomiest, room)
	if !slices.ContainsFunc(parts, func(p part) bool { return p.node.size.Group != parts[0].node.size.Group }) {
		return parts
	}
	var order []string
	groups := map[string][]*node{}
	for n := range roomiest {
		if groups[n.size.Group] == nil {
			order = append(order, n.size.Group)
		}
		groups[n.size.Group] = append(groups[n.size.Group], n)
	}
	for _, group := range order {
		nodes := slices.Values(groups[group])
		if parts := arrangeAnywhere(needs, nodes, nodes, room); parts != nil {
			return parts
		}
	}
	return nil
}

func arrangeAnywhere(needs *task.Needs, preferred, roomiest iter.Seq[*node], room func(*node) int) []part {
	ranks := needs.Processes()
	switch {
	case needs.RanksPerNode > 0:
		each := needs.RanksPerNode
		return fill(preferred, room, quota{ranks / each, each}, quota{min(ranks%each, 1), ranks % each})
	case needs.Nodes > 0:
		return spread(needs, preferred, room)
	}
	if parts := fill(preferred, room, quota{1, ranks}, quota{}); parts != nil || ranks == 1 {
		return parts
	}
	var parts []part
	for n := range roomiest {
		if here := min(room(n), ranks); here > 0 {
			parts = append(parts, part{n, here})
			ranks -= here
		}
		if ranks == 0 {
			return parts
		}
	}
	return nil
}

// quota asks for some nodes with so many ranks each.
type quota struct{ nodes, ranks int }

// fill takes the first nodes that have room for two quotas. It returns nil unless both quotas are met.
func fill(nodes iter.Seq[*node], room func(*node) int, large, small quota) []part {
	var first, last []part
	for n := range nodes {
		switch here := room(n); {
		case len(first) < large.nodes && here >= large.ranks:
			first = append(first, part{n, large.ranks})
		case len(last) < small.nodes && here >= small.ranks:
			last = append(last, part{n, small.ranks})
		}
		if len(first) == large.nodes && len(last) == small.nodes {
			return append(first, last...)
		}
	}
	return nil
}
