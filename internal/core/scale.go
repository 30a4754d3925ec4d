package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/scaling"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// gathering is how long after a block's first worker the others are still expected.
	gathering = 2 * time.Minute
	// lull is how long a block must be of no use before it goes ahead of its idle time.
	// It bridges the gap between one task's end and its dependents' readiness.
	lull = 2 * time.Second
	// worthABlock is how much work each core of a new block should find. Less is done sooner than a block starts.
	worthABlock = 5 * time.Second
	// successorLead is how long before a block's end its successor is queued, at most.
	successorLead = 10 * time.Minute

	deserted = "its workers have gone"
)

// pending reports whether a block's workers are still to come.
func (s *State) pending(b *block) bool {
	return b.State != Releasing && !b.State.Over() &&
		(b.Joined == 0 || (len(b.workers) > 0 && len(b.workers) < b.Pool.Nodes && s.now.Since(b.Joined) < gathering))
}

// ending reports whether it is time to queue a block's successor.
func (s *State) ending(b *block) bool {
	return b.Pool.Queued() && b.SchedulerID != "" && b.Joined != 0 && b.State == Running &&
		b.Pool.Walltime-s.now.Since(b.Started) < min(b.Pool.Walltime/3, successorLead)
}

// follows reports whether a block waits for the end of another. The two never run together, so they count as one.
func (s *State) follows(b *block) bool {
	earlier := s.Blocks[b.After]
	return earlier != nil && !earlier.State.Over()
}

// Outlook is what scaling starts from. It first places what fits, as that is no demand.
// It is not known while workers are about to take tasks, or have yet to report after a restart.
func (s *State) Outlook() (outlook scaling.Outlook, known bool) {
	soon := !s.storage.Stalled && (len(s.opening) > 0 || len(s.mustering) > 0)
	if s.draining || s.awaited > 0 || soon || s.Place() {
		return outlook, false
	}
	live, budget := s.liveBlocks(), s.budgetLeft()
	for _, p := range s.scalingPools() {
		outlook.Pools = append(outlook.Pools, s.supplyOf(p, live, budget))
	}
	if s.storage.Holding {
		return outlook, true
	}
	line := slices.DeleteFunc(slices.Clone(s.waiting), func(c *class) bool { return s.nextOf(c) == nil })
	var slow map[*job]int
	if len(line) > 0 {
		slow = s.slowSlots()
	}
	for _, c := range line {
		demand := scaling.Demand{Needs: c.Needs, Pools: s.suppliersOf(c).pools}
		for _, q := range c.queues {
			if !s.held(q.job) {
				demand.Count += q.demand(slow[q.job])
			}
		}
		if demand.Count == 0 && !s.fitsOpen(c) { // the cores that its jobs have are of no use to it
			demand.Count = 1
		}
		outlook.Demand = append(outlook.Demand, demand)
	}
	for _, b := range live {
		if s.ending(b) && s.current(b) {
			outlook.Demand = append(outlook.Demand, s.leftOver(b)...)
		}
	}
	return outlook, true
}

// slowSlots counts, for each job, the slots that a long task holds. They are of no use to its short ones.
func (s *State) slowSlots() map[*job]int {
	slow := map[*job]int{}
	for _, sl := range s.Slots {
		if s.now.Since(sl.Since) > worthABlock {
			slow[sl.job]++
		}
	}
	return slow
}

// demand is how many more of a queue's tasks are worth running at once.
func (q *queue) demand(slowSlots int) int {
	count := min(q.length, q.job.counts[queued], max(q.room(), 0))
	if q.samples > 0 && q.typical < worthABlock {
		// Short tasks need only so many cores, and some they have.
		cores := 1 + int(float64(q.length)*float64(q.typical)/float64(worthABlock))
		return min(count, max(cores-q.job.slots+slowSlots, 0))
	}
	return count
}

// leftOver is the work that a block near its end will hand on.
func (s *State) leftOver(b *block) (demand []scaling.Demand) {
	for _, w := range inOrder(b.workers) {
		for _, sl := range inOrder(w.slots) {
			j, o := sl.job, sl.Attempts[0].Ordinal
			// One that states its time was placed where it fits, but those behind it may not fit.
			if sl.Shares[0].Worker != w.ID || (sl.Time > 0 && j.Steps[sl.Step].Checkpoint.Signal == 0 && j.unfinished() == j.slots) {
				continue
			}
			needs := j.needsOf(j.batchOf(o), o)
			if i := slices.IndexFunc(demand, func(d scaling.Demand) bool { return d.Needs == needs }); i >= 0 {
				demand[i].Count++
			} else {
				demand = append(demand, scaling.Demand{Needs: needs, Count: 1, Pools: []string{b.Pool.Name}, Later: true})
			}
		}
	}
	return slices.DeleteFunc(demand, func(d scaling.Demand) bool { return !slices.Contains(s.findSuppliers(d.Needs).pools, b.Pool.Name) })
}

func (s *State) supplyOf(p *scaling.Pool, live []*block, budget float64) *scaling.Supply {
	supply := &scaling.Supply{Pool: p, Room: p.MaxBlocks, Lacking: p.MinBlocks, Affordable: task.MaxCount}
	followed, taken := map[BlockID]bool{}, map[string]bool{}
	for _, b := range live {
		followed[b.After] = true // even by one that is being released, which may yet start
	}
	for _, b := range live {
		if b.Pool.Name != p.Name {
			continue
		}
		if taken[b.Host] = true; !s.follows(b) {
			supply.Room, supply.Lacking = supply.Room-1, supply.Lacking-1
		}
		if s.longStalled(b) {
			supply.Stalled = append(supply.Stalled, uint32(b.ID))
		} else if s.pending(b) {
			supply.Pending = append(supply.Pending, uint32(b.ID))
		}
		if s.ending(b) && !followed[b.ID] {
			supply.Ending = append(supply.Ending, uint32(b.ID))
		}
	}
	// Blocks beyond a limit that was lowered are left to run out.
	supply.Ending = supply.Ending[min(max(-supply.Room, 0), len(supply.Ending)):]
	for _, down := range []bool{false, true} {
		for _, host := range p.Hosts {
			if !taken[host] && !s.backingOff(p.Name, host) && s.down(p.Name, host) == down {
				supply.Free = append(supply.Free, host)
			}
		}
	}
	switch known := s.Pools[p.Name]; {
	case known.Paused || price(p.Pool) > budget || s.backingOff(p.Name, "") || s.stalledPoolBlock(p.Name, live) != nil:
		supply.Affordable = 0
	case known.Failures > 0 && !p.Shelf(): // one at a time, until one works
		supply.Affordable = 1 - len(supply.Pending)
	}
	return supply
}

// Scale carries out a plan, and releases the blocks that are idle.
func (s *State) Scale(plan scaling.Plan) {
	if s.draining || s.awaited > 0 {
		return
	}
	s.keepBudget()
	s.request(plan.Requests)
	live := s.liveBlocks()
	staying := map[string]int{}
	awaited := map[BlockID]bool{} // blocks whose successor has work
	gathers := map[string]bool{}  // shelves with work for hosts that are still to come
	for _, b := range live {
		if !slices.Contains(plan.Unneeded, uint32(b.ID)) {
			b.unneeded = 0
		} else if b.unneeded == 0 {
			b.unneeded = s.now
		}
		if b.State != Releasing {
			staying[b.Pool.Name]++
		}
		if s.pending(b) && b.unneeded == 0 {
			awaited[b.After] = true
			gathers[b.Pool.Name] = gathers[b.Pool.Name] || (b.Host != "" && !s.down(b.Pool.Name, b.Host))
		}
	}
	for _, b := range slices.Backward(live) {
		if b.State == Releasing {
			continue
		}
		if gathers[b.Pool.Name] && !b.Worked {
			b.lastBusy = s.now
		}
		recipe := cmp.Or(s.sitePool(b.Pool.Name), &site.Pool{})
		cramped := awaited[b.ID] || slices.Contains(plan.Cramped, b.Pool.Name)
		if reason := s.whyRelease(b, recipe, cramped, staying[b.Pool.Name] > recipe.MinBlocks); reason != "" {
			if !b.Worked && len(b.workers) > 0 {
				b.unfitFor = s.unfitFor(b)
			}
			staying[b.Pool.Name]--
			s.release(b, reason)
		}
	}
}

func (s *State) whyRelease(b *block, recipe *site.Pool, cramped, spare bool) string {
	if b.Joined == 0 {
		// One that has started is paid for, and is kept for its idle time like any other.
		if spare && b.unneeded != 0 && s.now.Since(b.unneeded) > lull && (b.State != Running || s.now.Since(b.unneeded) > recipe.Idle) {
			return "it is no longer needed"
		}
		return ""
	}
	if len(b.workers) == 0 && b.Pool.Walltime > 0 && s.now.Since(b.Started) > b.Pool.Walltime-2*protocol.LeaveMargin {
		return "it reached its walltime"
	} else if len(b.workers) == 0 {
		return deserted
	}
	b.lastManned = s.now
	for _, w := range b.workers {
		if s.working(w) || (!w.welcomed && !s.storage.Stalled) || b.lastBusy == 0 || (s.pending(b) && b.unneeded == 0) {
			b.lastBusy = s.now
		}
	}
	switch idle := s.now.Since(b.lastBusy); {
	case idle > max(recipe.Idle, lull/2) && spare:
		return fmt.Sprintf("it was idle for %s", recipe.Idle)
	case idle > lull && b.OutOfSteps:
		return "its Slurm job reached its step limit"
	case idle > lull && !s.current(b):
		return "its pool was changed"
	case idle > lull && cramped && b.Worked:
		return "its tasks had ended, and it made way for a new block"
	case idle > lull && cramped:
		return "it could not take the waiting tasks"
	default:
		return ""
	}
}

// request checks the limits again, as the site may have changed since the plan was made.
func (s *State) request(requests []scaling.Request) {
	if len(requests) == 0 || s.storage.Holding || s.storage.Stalled {
		return
	}
	budget, count := s.budgetLeft(), map[string]int{}
	for _, b := range s.liveBlocks() {
		if !s.follows(b) {
			count[b.Pool.Name]++
		}
	}
	for _, r := range requests {
		p := s.sitePool(r.Pool)
		if p == nil || s.Pools[p.Name].Paused || price(p) > budget || (len(p.Hosts) > 0) != slices.Contains(p.Hosts, r.Host) {
			continue
		}
		id := s.LastBlock + 1
		b := &block{Block: Block{
			ID: id, Tag: fmt.Sprint(s.prefix, id), Pool: asJournaled(p), Host: r.Host, After: BlockID(r.After),
			Epoch: s.Epoch, State: Requested, Requested: s.now,
		}}
		if !s.follows(b) {
			if count[p.Name]++; count[p.Name] > p.MaxBlocks {
				continue
			}
		}
		budget -= price(p)
		s.record(Record{Block: &b.Block})
		s.Blocks[id].mark = s.recorded
	}
}
