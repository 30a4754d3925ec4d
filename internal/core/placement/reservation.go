package placement

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Reservation keeps room for one task as it becomes free, so that narrower tasks cannot starve it.
type Reservation struct {
	// Until is the latest time at which the tasks in the way will have ended, as far as they state their times.
	// A task that is sure to end by then may backfill the room.
	Until task.Instant
	parts []part
	group *group // the group in which the reservation keeps a place for an MPI task, or nil
	// requiredTime is how long the workers must still have for the task.
	requiredTime time.Duration
	// lenders counts the shares that are being lent on its workers.
	lenders int
}

// Reserve sets the request's Reservation on the emptiest workers that have none yet.
// It reports whether there were enough of them.
func (l *Ledger) Reserve(r *Request) bool {
	needs := &r.Needs
	avoid := l.toAvoid(r)
	parts := arrange(needs, l.open.emptiestFirst(0), l.open.emptiestFirst(0), func(n *node) int {
		if n.reservation != nil || n.id == avoid || n.groupIsReserved(needs) {
			return 0
		}
		return n.capacity(needs)
	})
	if parts == nil {
		return false
	}
	r.Reservation = &Reservation{parts: parts, requiredTime: needs.RequiredTime()}
	l.reserved += len(parts)
	if g := parts[0].node.group; g != nil && needs.Ranks > 0 {
		r.Reservation.group = g
		g.reservations = append(g.reservations, r.Reservation)
	}
	for _, p := range parts {
		p.node.reservation, p.node.reserved = r.Reservation, p.node.amountFor(needs, p.ranks)
	}
	return true
}

// Unreserve gives a reservation's room back. The reservation may be nil.
func (l *Ledger) Unreserve(r *Reservation) {
	if r == nil {
		return
	}
	for _, p := range r.parts {
		p.node.reservation = nil
		l.gained(p.node)
	}
	if g := r.group; g != nil {
		g.reservations = slices.DeleteFunc(g.reservations, func(other *Reservation) bool { return other == r })
		l.eased = l.version
	}
	l.reserved -= len(r.parts)
	r.parts, r.group = nil, nil
}

// HasUnreserved reports whether any open worker has no reservation.
func (l *Ledger) HasUnreserved() bool { return l.reserved < l.open.count }

// Reserved reports whether a worker keeps room for any request but the given one.
func (l *Ledger) Reserved(id WorkerID, except *Request) bool {
	r := l.nodes[id].reservation
	return r != nil && r != except.Reservation
}

// Active is false for a nil reservation, and for one that was given back or lost a worker.
func (r *Reservation) Active() bool { return r != nil && len(r.parts) > 0 }

// Workers lists the workers that keep room.
func (r *Reservation) Workers() (ids []WorkerID) {
	for _, p := range r.parts {
		ids = append(ids, p.node.id)
	}
	return ids
}

// keptFrom is how much of the node a request may not touch.
func (n *node) keptFrom(r *Request, now task.Instant) amount {
	if n.reservation == nil || !n.reservation.keepsOut(r, now) {
		return amount{}
	}
	return n.reserved
}

func (r *Reservation) keepsOut(other *Request, now task.Instant) bool {
	return r != other.Reservation && r.lenders == 0 && (other.Needs.Time == 0 || now.Add(other.Needs.Time) > r.Until)
}
