package supply

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/site"
)

// View answers questions about blocks and pools, and records nothing.
type View struct {
	server  *conditions.Server
	cluster interface {
		Workers(BlockID) int
		Connected(BlockID) int
		Busy(BlockID) bool
	}
	pools  *Pools
	blocks *Blocks
}

// HasSite reports whether the cluster has a site file.
func (v *View) HasSite() bool { return v.pools.hasSite }

// Blocks lists the live blocks and the last blocks that ended.
func (v *View) Blocks() []Block {
	var all []Block
	for _, b := range sorted.Values(v.blocks.byID) {
		all = append(all, b.Block)
	}
	return all
}

// Describe sums up a block. The cause says why the block has no worker or no task, and is nil if it has both.
func (v *View) Describe(id BlockID) (api.Block, cause.Cause) {
	b := v.blocks.byID[id]
	view := api.Block{
		ID: uint32(b.ID), Pool: b.Pool.Name, State: string(b.State), SchedulerID: b.SchedulerID, Reason: b.Reason,
		Nodes: b.Pool.Nodes, Workers: v.cluster.Workers(id), NodeHours: hours(b.PaidBy(v.server.KnownUntil())),
		Requested: b.Requested.Time(), Stalled: b.stalled(),
	}
	if b.Started != 0 {
		view.Started = new(b.Started.Time())
		if b.Pool.Walltime > 0 {
			view.Ends = new(view.Started.Add(b.Pool.Walltime))
		}
	}
	if b.Ended != 0 {
		view.Ended = new(b.Ended.Time())
	}
	if v.cluster.Connected(id) == 0 {
		return view, v.statusOf(b)
	}
	if b.State != Running || b.lastBusy == 0 || v.server.Since(b.lastBusy) <= idleGrace || v.cluster.Busy(id) {
		return view, nil
	}
	rules := cmp.Or(v.pools.named(b.Pool.Name), &site.Pool{})
	return view, cause.IdleBlock{IdleTime: rules.Idle, Kept: !v.blocks.aboveMinimum(rules)}
}

func (v *View) statusOf(b *block) cause.BlockStatus {
	status := cause.BlockStatus{SchedulerSays: b.schedulerSays}
	if b.starting() {
		status.WithoutWorker = v.server.KnownUntil().Since(b.Started)
	}
	return status
}

// Usage sums up the node-hours of every pool that the cluster has had. It takes the node-seconds that running tasks
// have used so far on each block.
func (v *View) Usage(running map[BlockID]float64) api.Usage {
	usage := api.Usage{Pools: []api.PoolUsage{}}
	if v.blocks.budget != 0 {
		usage.Budget, usage.BudgetLeft = new(v.blocks.budget), new(hours(v.blocks.budgetLeft()))
	}
	for _, p := range sorted.Values(v.pools.known) {
		view := api.PoolUsage{
			Pool: p.Name, Paused: p.Paused, Reason: p.Reason,
			Paid: hours(v.blocks.paid[p.Name]), Used: hours(v.blocks.used[p.Name]),
		}
		for _, b := range v.blocks.live() {
			if b.Pool.Name == p.Name {
				view.Blocks++
				view.Paid += hours(b.PaidBy(v.server.KnownUntil()))
				view.Used += hours(running[b.ID])
			}
		}
		usage.Pools = append(usage.Pools, view)
	}
	return usage
}

// Notices lists the hosts that are excluded or failing, and the pools that are paused or stalled.
func (v *View) Notices() (notices []cause.Cause) {
	// Not every scheduler can be asked to leave hosts out.
	heeded := slices.ContainsFunc(v.pools.all, func(p *site.Pool) bool { return p.Traits().ExcludesHosts })
	if hosts := v.pools.excludedHosts(); heeded && hosts != nil {
		notices = append(notices, cause.HostsExcluded{Hosts: hosts})
	}
	for _, p := range sorted.Where(v.pools.known, func(p *pool) bool { return p.Paused }) {
		notices = append(notices, cause.PausedNotice{Pool: p.Name, Reason: p.Reason})
	}
	for _, p := range v.pools.all {
		if b := v.pools.stalledBlock(p.Name, v.blocks.live()); b != nil {
			notices = append(notices, cause.PoolStalled{Block: v.pendingBlock(b)})
		}
		for _, host := range p.Hosts {
			if wait := v.pools.backOffs[source{p.Name, host}]; wait.failures > 0 && !v.pools.known[p.Name].Paused {
				notices = append(notices, cause.HostFailing{Pool: p.Name, Host: host, Reason: wait.reason})
			}
		}
	}
	return notices
}
