package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A waiting task lends its cores, but keeps all else that it holds. Waits can also form a circle. So tasks can
// still wait for each other for ever. The search for them supposes that every other task ends, and that every absent
// worker comes back.

const (
	// searchInterval keeps the search, which costs a pass over the workers, to a small part of the server's time.
	searchInterval = time.Second
	// deadlockProof is how long a deadlock must last to be reported. It outlasts the wait of a client that has gone.
	deadlockProof = waitLease + searchInterval
	// deadlockGrace is how long a deadlock must last to be broken. That also gives the tasks that were failed to break
	// the last deadlock time to free what they held.
	deadlockGrace = 10 * time.Second
)

// deadlocks looks for deadlocks among waiting tasks, and remembers what it last found.
type deadlocks struct {
	server *conditions.Server
	ledger *placement.Ledger
	supply *supply.View
	queues *queueSet
	waits  *waits

	lastSearch, lastBroken task.Instant
	// byJob has the jobs that have tasks in a deadlock, whether those tasks are running or queued.
	byJob map[*job]*deadlock
}

type deadlock struct {
	cause.Deadlock
	// job is the job whose end would break the deadlock.
	job *job
	// queue has the job's tasks that find no room. It is nil if the waits form a circle.
	queue *queue
	// root says that the end of the job would free something, so the job is not just stuck behind another deadlock.
	root  bool
	since task.Instant
}

// of returns nil unless some of a job's tasks have been in a deadlock for long enough to be sure of it.
func (ds *deadlocks) of(j *job) *deadlock {
	d := ds.byJob[j]
	if d == nil || ds.lastSearch.Since(d.since) < deadlockProof || j.over() || d.job.unfinished() == 0 {
		return nil
	}
	return d
}

// search looks for deadlocks if it is time to. In a cluster to which nobody will add a worker, it returns the deadlock
// that the caller must now break, if there is one.
func (ds *deadlocks) search() (toBreak *deadlock) {
	now := ds.server.Now
	if now.Since(ds.lastSearch) < searchInterval {
		return nil
	}
	ds.waits.dropExpired()
	began := map[*job]task.Instant{}
	for _, d := range ds.byJob {
		began[d.job] = d.since
	}
	ds.lastSearch, ds.byJob = now, nil
	if len(ds.waits.all) == 0 || ds.server.Draining || ds.server.Awaited > 0 {
		return nil
	}
	ds.byJob = ds.find()
	for _, j := range slices.SortedFunc(maps.Keys(ds.byJob), func(a, b *job) int { return cmp.Compare(a.ID, b.ID) }) {
		d := ds.byJob[j]
		d.since = cmp.Or(began[d.job], now)
		due := ds.server.Fixed && now.Since(max(d.since, ds.lastBroken)) >= deadlockGrace
		if due && (toBreak == nil || d.breaksBefore(toBreak)) {
			toBreak = d
		}
	}
	if toBreak != nil {
		ds.lastBroken = now
	}
	return toBreak
}

// breaksBefore puts a root before any other deadlock, and then the newest job first.
func (d *deadlock) breaksBefore(other *deadlock) bool {
	return (d.root && !other.root) || (d.root == other.root && d.job.ID > other.job.ID)
}

// suspects is what one search has not yet shown to be able to go on.
type suspects struct {
	// nesting.awaited loses the jobs that can go on.
	nesting *nesting
	// stuck has the waiting tasks, the most deeply nested first.
	stuck []*attempt
	// lacking has, for a job, a queue that finds no room beside the stuck tasks.
	lacking map[*job]lack
}

type lack struct {
	queue    *queue
	shortage placement.Shortage
	resource string // the counted resource that is short, if one is
}

func (ds *deadlocks) find() map[*job]*deadlock {
	n := ds.waits.nesting()
	x := &suspects{nesting: n, stuck: slices.Clone(n.lenders)}
	free := map[*attempt]bool{}
	for _, w := range ds.waits.all {
		if w.active(ds.server.Now) && (w.mayGiveUp || w.waiter.mustStop()) {
			free[w.waiter] = true
		}
	}
	// A task that can go on will give back what it holds, and that may let other tasks go on.
	for {
		x.stuck = slices.DeleteFunc(x.stuck, func(a *attempt) bool { return free[a] })
		if len(x.stuck) == 0 {
			return nil
		}
		moving := x.movingByThemselves()
		if len(moving) == 0 {
			moving = ds.findingRoom(x)
		}
		if len(moving) == 0 {
			return x.trace()
		}
		n.awaited = slices.DeleteFunc(n.awaited, func(j *job) bool { return moving[j] })
		for j := range moving {
			for _, w := range n.waitsFor[j] {
				free[w.waiter] = true
			}
		}
	}
}

// movingByThemselves finds the jobs that have a task under way that is not stuck, or that wait for what will pass.
func (x *suspects) movingByThemselves() map[*job]bool {
	stuck, moving := map[*job]int{}, map[*job]bool{}
	for _, a := range x.stuck {
		stuck[a.slot.job]++
	}
	for _, j := range x.nesting.awaited {
		if j.counts[sent] > stuck[j] || j.counts[ready] > 0 || j.held() || j.waitsForReader() {
			moving[j] = true
		}
	}
	return moving
}

// findingRoom finds the jobs with a task that could start beside the stuck tasks, or on a future block.
// It notes in the suspects what the other jobs lack.
func (ds *deadlocks) findingRoom(x *suspects) map[*job]bool {
	cluster := newEmptyCluster(ds.ledger, ds.supply, ds.queues, x.stuck, ds.server.Now)
	shortages := x.nesting.shortages(x.stuck, cluster.ledger, cluster.shortage)
	moving := map[*job]bool{}
	x.lacking = map[*job]lack{}
	for _, j := range x.nesting.awaited {
		for _, q := range j.queuesByAge() {
			switch {
			case q.length == 0 || j.counts[queued] == 0 || q.room() <= 0:
			case shortages[q] == placement.NoShortage:
				moving[j] = true
			default:
				x.lacking[j] = lack{q, shortages[q], cluster.ledger.Scarce(&q.class.Needs)}
			}
		}
	}
	return moving
}

// emptyCluster is the cluster as it would be if all but some tasks had ended, and every absent worker had come back.
type emptyCluster struct {
	ledger     *placement.Ledger
	supply     *supply.View
	queues     *queueSet
	fullBlocks map[supply.BlockID]bool
	now        task.Instant
}

func newEmptyCluster(
	ledger *placement.Ledger, view *supply.View, queues *queueSet, staying []*attempt, now task.Instant,
) *emptyCluster {
	ec := &emptyCluster{ledger.Idle(), view, queues, map[supply.BlockID]bool{}, now}
	for _, a := range staying {
		ec.ledger.Take(a.slot.Shares)
		ec.fullBlocks[a.slot.Block] = true
	}
	return ec
}

// shortage says what a class would still lack. It lacks nothing if it could start on a future block.
func (ec *emptyCluster) shortage(c *class) placement.Shortage {
	suppliers := ec.queues.suppliersOf(c)
	_, prospect := ec.supply.Prospect(c.Needs, suppliers)
	// A task that no worker could hold waits for a reason of its own, and is in no deadlock.
	newBlockHelps := prospect < supply.Stopped && ec.ledger.Exhausted(c.Needs.Uses) == ""
	if ec.queues.unfit(c) && (newBlockHelps || prospect >= supply.Stopped) {
		return placement.NoShortage
	}
	if newBlockHelps && ec.supply.HasRoomBeside(suppliers, ec.fullBlocks) {
		return placement.NoShortage
	}
	return ec.ledger.Shortage(placement.Request{Needs: c.Needs}, ec.now)
}

// trace follows the waits of each stuck task inward, until they close a circle or reach a job that finds no room.
func (x *suspects) trace() map[*job]*deadlock {
	stuck, holdings := map[*attempt]bool{}, map[task.JobID]cause.Holding{}
	var slots []*slot
	for _, a := range x.stuck {
		stuck[a] = true
		slots = append(slots, a.slot)
		sum := holdings[a.slot.Job]
		sum.Job = a.slot.job.ref()
		a.slot.countInto(&sum, 1)
		holdings[a.slot.Job] = sum
	}
	type link struct {
		wait  *wait
		inner *job
	}
	links := map[*job][]link{}
	for _, inner := range x.nesting.awaited {
		for _, w := range x.nesting.waitsFor[inner] {
			if outer := w.waiter.slot.job; stuck[w.waiter] {
				links[outer] = append(links[outer], link{w, inner})
			}
		}
	}
	found, onPath := map[*job]*deadlock{}, map[*job]bool{}
	var follow func(*job) *deadlock
	follow = func(j *job) (first *deadlock) {
		if known, traced := found[j]; traced {
			return known
		}
		onPath[j] = true
		for _, l := range links[j] {
			var d *deadlock
			if onPath[l.inner] {
				circle := cause.Deadlock{Job: l.wait.job.ref(), Waiter: new(j.taskRef(l.wait.waiter.Ordinal))}
				d = &deadlock{Deadlock: circle, job: l.wait.job, root: true}
			} else {
				d = follow(l.inner)
			}
			share := l.wait.waiter.slot.Shares[0]
			if d != nil && (share.Mem > 0 || share.GPUs != nil || share.Uses != "") {
				d.root = true
			}
			first = cmp.Or(first, d)
		}
		if l, lacks := x.lacking[j]; lacks && first == nil {
			first = &deadlock{job: j, queue: l.queue, Deadlock: cause.Deadlock{
				Job: j.ref(), Needs: l.queue.class.Needs, Shortage: l.shortage,
				Holders: holdersOf(sorted.Values(holdings), l.shortage),
			}}
			if l.shortage == placement.FewResources {
				first.Resource, first.Holders = l.resource, resourceHolders(slots, l.resource)
			}
		}
		found[j] = first
		delete(onPath, j)
		return first
	}
	for _, a := range slices.Backward(x.stuck) {
		follow(a.slot.job)
	}
	maps.DeleteFunc(found, func(_ *job, d *deadlock) bool { return d == nil })
	return found
}
