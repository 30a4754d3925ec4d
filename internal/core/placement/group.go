package placement

import "github.com/sortie-hpc/sortie/internal/task"

// group counts the MPI tasks on the workers of one [Size.Group] whose MPI tasks are capped.
type group struct {
	workers  int
	mpiTasks int
	// Each reservation keeps one place under the cap. More reservations than places would wait for each other.
	reservations []*Reservation
}

func (l *Ledger) joinGroup(n *node) {
	if n.size.MaxGroupMPITasks == 0 {
		return
	}
	if l.groups[n.size.Group] == nil {
		l.groups[n.size.Group] = &group{}
	}
	n.group = l.groups[n.size.Group]
	n.group.workers++
}

func (l *Ledger) leaveGroup(n *node) {
	if n.group == nil {
		return
	}
	l.countInGroup(n, -n.led)
	n.group.workers--
	if n.group.workers == 0 {
		delete(l.groups, n.size.Group)
	}
}

// countInGroup counts a task once, on the worker of its first rank.
func (l *Ledger) countInGroup(leader *node, tasks int) {
	leader.led += tasks
	leader.group.mpiTasks += tasks
	if tasks < 0 {
		l.eased = l.version
	}
}

// groupIsFull reports whether the node's group has no place for a request's task.
func (n *node) groupIsFull(r *Request, now task.Instant) bool {
	if n.group == nil || r.Needs.Ranks == 0 {
		return false
	}
	taken := n.group.mpiTasks
	for _, reservation := range n.group.reservations {
		if reservation.keepsOut(r, now) {
			taken++
		}
	}
	return taken >= n.size.MaxGroupMPITasks
}

func (n *node) groupIsAtCap(needs *task.Needs) bool {
	return n.group != nil && needs.Ranks > 0 && n.group.mpiTasks >= n.size.MaxGroupMPITasks
}

func (n *node) groupIsReserved(needs *task.Needs) bool {
	return n.group != nil && needs.Ranks > 0 && len(n.group.reservations) >= n.size.MaxGroupMPITasks
}
