package core

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func hours(nodeSeconds float64) float64 { return nodeSeconds / time.Hour.Seconds() }

func timeOrNil(at task.Instant) *time.Time {
	if at == 0 {
		return nil
	}
	return new(at.Time())
}

// knownUntil is now, or with no server the time of the last record.
func (s *State) knownUntil() task.Instant {
	if !s.live {
		return s.Clock
	}
	return s.now
}

// BlockViews describes the live blocks and the last ones that ended.
func (s *State) BlockViews() []api.Block {
	views, now := make([]api.Block, 0, len(s.Blocks)), s.knownUntil()
	whyUnused := sync.OnceValue(s.whyNoWork)
	for _, b := range inOrder(s.Blocks) {
		view := api.Block{
			ID: uint32(b.ID), Pool: b.Pool.Name, State: string(b.State), SchedulerID: b.SchedulerID, Reason: b.Reason,
			Nodes: b.Pool.Nodes, Workers: len(b.workers), NodeHours: hours(b.paidBy(now)),
			Requested: b.Requested.Time(), Started: timeOrNil(b.Started), Ended: timeOrNil(b.Ended),
			Stalled: b.stalled(),
		}
		if b.Started != 0 && b.Pool.Walltime > 0 {
			view.Ends = timeOrNil(b.Started.Add(b.Pool.Walltime))
		}
		if !slices.ContainsFunc(inOrder(b.workers), func(w *worker) bool { return w.connected }) {
			view.Reason = cmp.Or(b.Reason, b.word(now))
		} else if s.idle(b) {
			view.Reason = s.whyIdle(b, whyUnused)
		}
		views = append(views, view)
	}
	return views
}

// UsageView sums up the node-hours of every pool that the cluster has had.
func (s *State) UsageView() api.Usage {
	usage, now := api.Usage{Pools: []api.PoolUsage{}}, s.knownUntil()
	if left := s.budgetLeft(); !math.IsInf(left, 1) {
		usage.Budget, usage.BudgetLeft = new(s.Budget), new(hours(left))
	}
	used := map[BlockID]float64{}
	for _, sl := range s.Slots {
		used[sl.Block] += s.useOf(sl, now)
	}
	for _, p := range inOrder(s.Pools) {
		view := api.PoolUsage{Pool: p.Name, Paid: hours(s.Paid[p.Name]), Used: hours(s.Used[p.Name]), Paused: p.Paused, Reason: p.Reason}
		for _, b := range s.liveBlocks() {
			if b.Pool.Name == p.Name {
				view.Blocks++
				view.Paid += hours(b.paidBy(now))
				view.Used += hours(used[b.ID])
			}
		}
		usage.Pools = append(usage.Pools, view)
	}
	return usage
}
