package placement

import (
	"iter"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Request asks for room for the tasks of one class. Keep it between calls: it remembers its last
// miss, so that the next search looks only at the workers that changed.
type Request struct {
	Needs task.Needs
	// Avoid is a worker on which the task has failed. It is used only if no other could do.
	Avoid       WorkerID
	Reservation *Reservation

	missedAt Version
	// roomy is the nodes that had room at the ledger's version roomyAt, fullest first.
	roomy   []*node
	roomyAt Version
}

// part is some ranks on one node.
type part struct {
	node  *node
	ranks int
}

// Fit finds shares for one task, or returns nil. It takes nothing.
func (l *Ledger) Fit(r *Request, now task.Instant) []Share {
	needs := &r.Needs
	if needs.Width() > l.freeCores {
		return nil
	}
	avoid := r.Avoid
	room := func(n *node) int {
		if n.id == avoid || n.groupIsFull(r, now) {
			return 0
		}
		return n.room(needs, n.keptFrom(r, now))
	}
	if avoid != 0 && !l.fitsWithout(needs, avoid) {
		avoid = 0
	}
	var parts []part
	if needs.Processes() > 1 {
		if gainers, all := l.gainers(r, room); !all || len(gainers) > 0 {
			parts = arrange(needs, l.fullestFirst(needs.CPUs), l.emptiestFirst(needs.CPUs), room)
		}
	} else if n := l.fullestWithRoom(r, room); n != nil {
		parts = []part{{n, 1}}
	}
	// The search for a layout in proportion tries only a few, and the reserved one may not be among them.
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

func haveRoom(parts []part, room func(*node) int) bool {
	return !slices.ContainsFunc(parts, func(p part) bool { return room(p.node) < p.ranks })
}

// longSearch is how many nodes a search passes over before it notes the rest for the searches that follow.
// That happens where memory or GPUs run out before cores do.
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
	for n := range l.fullestFirst(r.Needs.CPUs) {
		switch {
		case room(n) == 0:
			passed++
		case passed < longSearch:
			return n
		default:
			if r.roomy = append(r.roomy, n); len(r.roomy) > passed {
				return r.roomy[0]
			}
		}
	}
	if r.roomy == nil {
		return nil
	}
	return r.roomy[0]
}

// knownFullAt is the version since which only the nodes that gained can have room for a request, or 0.
func (l *Ledger) knownFullAt(r *Request) Version {
	if r.missedAt < l.reshaped || (r.missedAt < l.eased && r.Needs.Ranks > 0) {
		return 0
	}
	return r.missedAt
}

// maxGainers bounds the look at changed nodes. Beyond it, a search from the fullest node is no slower.
const maxGainers = 16

// gainers lists the nodes that have gained room for a rank since a request last missed,
// and reports whether those are all. Any fit must use one of them.
func (l *Ledger) gainers(r *Request, room func(*node) int) (found []*node, all bool) {
	since := l.knownFullAt(r)
	if since == 0 {
		return nil, false
	}
	looked := 0
	for e := l.gains.Front(); e != nil; e = e.Next() {
		n := e.Value.(*node)
		if n.gainedAt <= since {
			break
		}
		if looked++; looked > maxGainers && len(found) > 0 {
			return nil, false
		}
		if n.open && room(n) > 0 {
			found = append(found, n)
		}
	}
	return found, true
}

// FitsOpen reports whether the open workers could hold the task if they were idle.
func (l *Ledger) FitsOpen(needs task.Needs) bool { return l.fitsWithout(&needs, 0) }

func (l *Ledger) fitsWithout(needs *task.Needs, left WorkerID) bool {
	return arrange(needs, l.emptiestFirst(0), l.emptiestFirst(0), func(n *node) int {
		if n.id == left {
			return 0
		}
		return n.capacity(needs)
	}) != nil
}

// arrange lays a task's ranks out over nodes of one group, or returns nil. It takes the first nodes of
// preferred that hold their part whole. Ranks that no one node holds go to roomiest in turn.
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
			if ranks -= here; ranks == 0 {
				return parts
			}
		}
	}
	return nil
}

// quota asks for some nodes with so many ranks each.
type quota struct{ nodes, ranks int }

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
