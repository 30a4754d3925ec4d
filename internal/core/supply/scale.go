package supply

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Scaling has three steps, so that the slow one can run outside the server's loop: [Supply.Outlook] gathers the
// facts, [scaling.Decide] makes a plan from them, and [Supply.Scale] carries the plan out.

// idleGrace is how long a block must be of no use before it can be released ahead of its pool's idle time.
// It covers the gap between the end of a task and the start of the tasks that depend on it.
const idleGrace = 2 * time.Second

// Outlook gathers what a plan is made from. It is not known while the cluster's demand is not.
func (s *Supply) Outlook() (outlook scaling.Outlook, known bool) {
	outlook.Demand, known = s.cluster.Demand()
	if !known {
		return outlook, false
	}
	outlook.FreeResources = s.cluster.FreeResources()
	live := s.Blocks.live()
	for _, p := range s.Pools.all {
		outlook.Pools = append(outlook.Pools, s.capacityOf(p, live))
	}
	for _, b := range live {
		if b.needsSuccessor(s.server.Now) && s.Pools.current(b) && !s.server.Storage.Holding {
			outlook.Demand = append(outlook.Demand, s.demandAfter(b)...)
		}
	}
	return outlook, true
}

// demandAfter is the work that a block near its end will leave for its successor.
func (s *Supply) demandAfter(b *block) (demand []scaling.Demand) {
	for _, needs := range s.cluster.Unfinished(b.ID) {
		if i := slices.IndexFunc(demand, func(d scaling.Demand) bool { return d.Needs == needs }); i >= 0 {
			demand[i].Count++
		} else {
			demand = append(demand, scaling.Demand{Needs: needs, Count: 1, Pools: []string{b.Pool.Name}, Later: true})
		}
	}
	return slices.DeleteFunc(demand, func(d scaling.Demand) bool {
		return !slices.Contains(s.Pools.Suppliers(d.Needs).Pools, b.Pool.Name)
	})
}

// capacityOf says which blocks a pool has on their way, and how many more the pool may request.
func (s *Supply) capacityOf(p *site.Pool, live []*block) *scaling.Capacity {
	count := s.Blocks.count(p.Name)
	c := &scaling.Capacity{
		Pool: s.Pools.forScaling(p), Room: p.MaxBlocks - count, Lacking: p.MinBlocks - count, Affordable: task.MaxCount,
	}
	followed, taken := map[BlockID]bool{}, map[string]bool{}
	for _, b := range live {
		followed[b.After] = true // also by a block that is being released, which may still start
	}
	for _, b := range live {
		if b.Pool.Name != p.Name {
			continue
		}
		taken[b.Host] = true
		if s.Pools.longStalled(b) {
			c.Stalled = append(c.Stalled, uint32(b.ID))
		} else if s.Blocks.pending(b) {
			c.Pending = append(c.Pending, uint32(b.ID))
		}
		if b.needsSuccessor(s.server.Now) && !followed[b.ID] {
			c.Ending = append(c.Ending, uint32(b.ID))
		}
	}
	// After max_blocks has been lowered, the blocks beyond the limit get no successor.
	c.Ending = c.Ending[min(max(-c.Room, 0), len(c.Ending)):]
	for _, down := range []bool{false, true} { // hosts that are down come last
		for _, host := range p.Hosts {
			if from := (source{p.Name, host}); !taken[host] && !s.Pools.backingOff(from) && s.Pools.down(from) == down {
				c.Free = append(c.Free, host)
			}
		}
	}
	known := s.Pools.known[p.Name]
	delayed := s.Pools.backingOff(source{pool: p.Name}) || s.Pools.stalledBlock(p.Name, live) != nil
	if known.Paused || delayed || price(p) > s.Blocks.budgetLeft() {
		c.Affordable = 0
	} else if known.Failures > 0 && !c.HasFixedHosts() { // one block at a time, until a block works
		c.Affordable = 1 - len(c.Pending)
	}
	return c
}

// Scale requests the blocks of a plan, and releases the blocks that are of no more use.
func (s *Supply) Scale(plan scaling.Plan) {
	if s.server.Draining || s.server.Awaited > 0 {
		return
	}
	s.Blocks.keepBudget()
	if !s.server.Storage.Holding && !s.server.Storage.Stalled {
		s.request(plan.Requests)
	}
	live := s.Blocks.live()
	successorWanted := map[BlockID]bool{}
	hostsWanted := map[string]bool{} // ssh pools that have work for hosts that are still to join
	for _, b := range live {
		b.unneededSince = cmp.Or(b.unneededSince, s.server.Now)
		if !slices.Contains(plan.Unneeded, uint32(b.ID)) {
			b.unneededSince = 0
		}
		if s.Blocks.pending(b) && b.unneededSince == 0 {
			successorWanted[b.After] = true
			hostUp := b.Host != "" && !s.Pools.down(source{b.Pool.Name, b.Host})
			hostsWanted[b.Pool.Name] = hostsWanted[b.Pool.Name] || hostUp
		}
	}
	for _, b := range slices.Backward(live) {
		if !b.staying() {
			continue
		}
		name := b.Pool.Name
		if hostsWanted[name] && !b.Worked {
			b.lastBusy = s.server.Now
		}
		inTheWay := successorWanted[b.ID] || slices.Contains(plan.AtLimit, name)
		if reason := s.whyRelease(b, inTheWay); reason != "" && s.cluster.Evacuate(b.ID) {
			if !b.Worked && s.cluster.Workers(b.ID) > 0 {
				b.obstacle = s.cluster.Obstacle(&b.Block)
			}
			s.Blocks.release(b, reason)
		}
	}
}

// whyRelease gives the reason that the journal keeps for releasing a block now. It is empty if the block stays.
// A block is in the way if a block that has work must wait for its end.
func (s *Supply) whyRelease(b *block, inTheWay bool) string {
	rules := cmp.Or(s.Pools.named(b.Pool.Name), &site.Pool{})
	unneededFor := s.server.Since(cmp.Or(b.unneededSince, s.server.Now))
	empty := s.cluster.Workers(b.ID) == 0
	switch {
	// A block that has started is already paid for, so it is kept for its idle time like any other.
	case b.Joined == 0 && unneededFor > idleGrace && (b.State != Running || unneededFor > rules.Idle) &&
		s.Blocks.aboveMinimum(rules):
		return "it is no longer needed"
	case b.Joined == 0:
		return ""
	case empty && b.Pool.Walltime > 0 && s.server.Since(b.Started) > b.Pool.Walltime-2*protocol.LeaveMargin:
		return "it reached its walltime"
	case empty:
		return workersGone
	}
	b.lastHadWorkers = s.server.Now
	if b.lastBusy == 0 || s.cluster.Busy(b.ID) || (s.Blocks.pending(b) && b.unneededSince == 0) {
		b.lastBusy = s.server.Now
	}
	switch idle := s.server.Since(b.lastBusy); {
	case idle > max(rules.Idle, idleGrace/2) && s.Blocks.aboveMinimum(rules):
		return fmt.Sprintf("it was idle for %s", rules.Idle)
	case idle <= idleGrace:
	case b.OutOfSteps:
		return "its Slurm job reached its step limit"
	case !s.Pools.current(b):
		return poolChanged
	case inTheWay && b.Worked:
		return "its tasks had ended, and it made way for a new block"
	case inTheWay:
		return "it could not take the waiting tasks"
	}
	return ""
}

// request records new blocks. It checks the limits again, because the site may have changed since the plan was made.
func (s *Supply) request(requests []scaling.Request) {
	budget := s.Blocks.budgetLeft()
	for _, r := range requests {
		p := s.Pools.named(r.Pool)
		if p == nil || s.Pools.known[p.Name].Paused || price(p) > budget {
			continue
		}
		hostSuits := (len(p.Hosts) > 0) == slices.Contains(p.Hosts, r.Host)
		if hostSuits && (s.Blocks.ifLive(BlockID(r.After)) != nil || s.Blocks.count(p.Name) < p.MaxBlocks) {
			budget -= price(p)
			id := s.Blocks.last + 1
			s.cluster.Record(Change{Block: &Block{
				ID: id, Tag: fmt.Sprint(s.tagPrefix, id), Pool: asJournaled(p), Host: r.Host, After: BlockID(r.After),
				Epoch: s.server.Epoch, State: Requested, Requested: s.server.Now,
			}})
		}
	}
}
