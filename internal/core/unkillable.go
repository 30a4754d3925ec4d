package core

import (
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// SetUnkillable takes a worker's whole list of such processes.
func (s *State) SetUnkillable(id placement.WorkerID, all []protocol.Unkillable) {
	w := s.Workers[id]
	if w == nil {
		return
	}
	s.ledger.Release(w.unkillableShares())
	for i := range all {
		all[i].Share.Worker = id // a worker that was given up has come back under a new number
	}
	w.unkillable = slices.DeleteFunc(all, func(p protocol.Unkillable) bool { return !s.ledger.Holds(&p.Share) })
	s.ledger.Take(w.unkillableShares())
}

// hasUnkillable reports whether a slot's cores are of no use to the tasks that would follow in it.
func (w *worker) hasUnkillable(sl *slot) bool {
	return slices.ContainsFunc(w.unkillable, func(p protocol.Unkillable) bool { return p.Slot == sl.ID })
}

// unkillableByAttempt has the processes of each attempt together.
func (w *worker) unkillableByAttempt() (groups [][]protocol.Unkillable) {
	for _, p := range w.unkillable {
		i := slices.IndexFunc(groups, func(group []protocol.Unkillable) bool { return group[0].Attempt == p.Attempt })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], p)
	}
	return groups
}

func (w *worker) unkillableShares() (shares []placement.Share) {
	for _, group := range w.unkillableByAttempt() {
		share := group[0].Share
		share.Leads = false // it is no longer a task of its group of nodes
		shares = append(shares, share)
	}
	return shares
}

// unkillableNotices has one for each attempt that has left such processes, up to a limit.
func (s *State) unkillableNotices() (notices []string) {
	const most = 10
	count := 0
	for _, w := range someInOrder(s.Workers, func(w *worker) bool { return len(w.unkillable) > 0 }) {
		for _, group := range w.unkillableByAttempt() {
			if count++; count <= most {
				notices = append(notices, fmt.Sprintf("%s, and keeps %s of job %d until it ends; look for a hung mount there",
					protocol.DescribeUnkillable(group, w.Host), task.Plural(len(group[0].Share.Cores), "core"), group[0].Task.Job))
			}
		}
	}
	if count > most {
		notices = append(notices, fmt.Sprintf("%s left processes that cannot be killed, which their workers' logs name", task.Plural(count-most, "more task")))
	}
	return notices
}

// blameUnkillable is a clause for a task that finds no room, or "".
func (s *State) blameUnkillable() string {
	if notices := s.unkillableNotices(); notices != nil {
		return "; " + notices[0]
	}
	return ""
}
