package supply

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Prospect says whether waiting tasks can expect a new block.
type Prospect int

// The prospects, from the best to the worst.
const (
	Coming         Prospect = iota // a block is on its way, or will be once a limit allows
	AboutToRequest                 // nothing keeps a pool from requesting a block
	Stalled                        // the only blocks that could come are stalled in their scheduler's queue
	Stopped                        // pools suit the tasks, but are paused, down or out of budget
	NoPool                         // no pool suits the tasks
)

// Prospect says whether tasks with some needs can expect a block from their suppliers, and what holds the block up.
func (v *View) Prospect(needs task.Needs, suppliers *Suppliers) (cause.Cause, Prospect) {
	if suppliers.Pools == nil {
		return nil, NoPool
	}
	live, now := v.blocks.live(), v.server.Now
	mostLeft := v.blocks.budgetLeft() // with all that live blocks could refund
	for _, b := range live {
		if v.pools.longStalled(b) { // such a block may hold its part of the budget for ever
			continue
		}
		hostDown := b.Host != "" && v.pools.down(source{b.Pool.Name, b.Host})
		if slices.Contains(suppliers.Pools, b.Pool.Name) && v.blocks.pending(b) && !hostDown {
			return v.pendingBlock(b), Coming
		}
		mostLeft += b.charge(now) - b.PaidBy(now)
	}
	var stops cause.Several
	var limit cause.Cause
	prospect := Stopped
	for _, name := range suppliers.Pools {
		p, known := v.pools.named(name), v.pools.known[name]
		stalled, missing := v.pools.stalledBlock(name, live), v.missingHosts(p, live)
		switch wait := v.pools.backOffs[source{pool: name}]; {
		case stalled != nil:
			stops = append(stops, v.pendingBlock(stalled))
			prospect = Stalled
		case known.Paused:
			stops = append(stops, cause.PoolPaused{Pool: name, Reason: known.Reason, Embedded: v.server.Embedded})
		case price(p) > mostLeft:
			stops = append(stops, cause.OverBudget{Pool: name, Price: hours(price(p)), Left: hours(max(mostLeft, 0))})
		case v.needsHostsThatAreDown(*p, needs):
			stops = append(stops, cause.HostsDown{Pool: name, Reason: known.Reason})
		case wait.failures > 0:
			return cause.PoolRetrying{Pool: name, Reason: wait.reason, Embedded: v.server.Embedded}, Coming
		case missing != nil:
			limit = cause.HostsMissing{Pool: name, Hosts: missing}
		case v.blocks.count(name) >= p.MaxBlocks:
			limit = cause.BlockLimit{Pool: name, Blocks: v.blocks.count(name)}
		case price(p) > v.blocks.budgetLeft():
			limit = cause.BudgetHeld{Pool: name}
		default:
			return cause.AboutToRequest{Pool: name}, AboutToRequest
		}
	}
	if limit != nil {
		return limit, Coming
	}
	return stops, prospect
}

// needsHostsThatAreDown reports whether an ssh pool cannot hold a task without the hosts that keep failing.
func (v *View) needsHostsThatAreDown(p site.Pool, needs task.Needs) bool {
	all := len(p.Hosts)
	p.Hosts = v.pools.hostsUp(p.Name)
	return len(p.Hosts) < all && scaling.Obstacle(v.pools.forScaling(&p), nil, needs) != ""
}

// missingHosts lists the hosts of an ssh pool that have failed or lost their worker, if all other hosts are in use.
func (v *View) missingHosts(p *site.Pool, live []*block) (missing []string) {
	for _, host := range p.Hosts {
		at := slices.IndexFunc(live, func(b *block) bool { return b.Pool.Name == p.Name && b.Host == host })
		switch {
		case at >= 0 && v.cluster.Workers(live[at].ID) > 0:
		case at >= 0 && live[at].Joined != 0, v.pools.backOffs[source{p.Name, host}].failures > 0:
			missing = append(missing, host)
		default:
			return nil
		}
	}
	return missing
}

func (v *View) pendingBlock(b *block) cause.PendingBlock {
	pending := cause.PendingBlock{
		ID: uint32(b.ID), Pool: b.Pool, SchedulerID: b.SchedulerID, Status: v.statusOf(b),
		Queued: b.State == Queued, Starting: b.State == Running,
		Stalled: b.stalled(), StallTimeout: v.pools.rulesFor(b).StallLimit(), Embedded: v.server.Embedded,
	}
	if v.blocks.follows(b) {
		pending.After = uint32(b.After)
	}
	return pending
}

// StallsTimedOut reports whether tasks that have waited since some time have waited out the stall_timeout of every
// stalled block of their suppliers.
func (v *View) StallsTimedOut(suppliers *Suppliers, since task.Instant) bool {
	return !slices.ContainsFunc(v.blocks.live(), func(b *block) bool {
		waited := b.stall.last.Since(max(b.stall.first, since))
		return b.stalled() && slices.Contains(suppliers.Pools, b.Pool.Name) && waited < v.pools.rulesFor(b).StallLimit()
	})
}

// HasRoomBeside reports whether one of the suppliers could have a further block if some blocks were never released.
func (v *View) HasRoomBeside(suppliers *Suppliers, permanent map[BlockID]bool) bool {
	count := map[string]int{}
	for id := range permanent {
		if b := v.blocks.byID[id]; b != nil {
			count[b.Pool.Name]++
		}
	}
	return slices.ContainsFunc(suppliers.Pools, func(name string) bool {
		return count[name] < v.pools.named(name).MaxBlocks
	})
}
