package core

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/task"
)

// worthABlock is how much work each core of a new block should find. Less work is done before a block could start.
const worthABlock = 5 * time.Second

// supplyLink implements [supply.Cluster], which documents its methods. It is all that the supply sees of this package.
type supplyLink struct {
	server      *conditions.Server
	out         *recorder
	workers     *Workers
	workerTable *workerTable
	slots       *slotTable
	queues      *queueSet
	resources   *resourceLine
	values      *values.Table
	place       func() (more bool)
}

func (l *supplyLink) Record(change supply.Change) { l.out.record(Record{Change: change}) }

// Demand first places what fits, because a task that the present workers can take needs no new block.
func (l *supplyLink) Demand() (all []scaling.Demand, known bool) {
	opening := l.workers.opening() && !l.server.Storage.Stalled
	if l.server.Draining || l.server.Awaited > 0 || opening || l.place() {
		return nil, false
	}
	if l.server.Storage.Holding {
		return nil, true
	}
	line := slices.DeleteFunc(slices.Clone(l.queues.line), func(c *class) bool { return l.queues.next(c) == nil })
	if len(line) == 0 {
		return nil, true
	}
	slow := map[*job]int{} // the slots that long tasks hold, which are of no use to their job's short tasks
	for _, sl := range l.slots.byID {
		if l.server.Since(sl.Since) > worthABlock {
			slow[sl.job]++
		}
	}
	sortUsersOfResources(line)
	for _, c := range line {
		demand := scaling.Demand{Needs: c.Needs, Pools: l.queues.suppliersOf(c).Pools}
		for _, q := range c.queues {
			if !q.job.held() {
				demand.Count += q.demand(slow[q.job])
			}
		}
		if demand.Count == 0 && !l.queues.fitOf(c).open { // the cores that the jobs have cannot run this class
			demand.Count = 1
		}
		room, _ := l.resources.room(c)
		demand.Count = min(demand.Count, room)
		all = append(all, demand)
	}
	return all, true
}

// demand is how many more of a queue's tasks are worth running at once.
func (q *queue) demand(slowSlots int) int {
	count := min(q.length, q.job.counts[queued], max(q.room(), 0))
	if q.samples > 0 && q.typical < worthABlock {
		// Short tasks need only so many cores, and their job already has some.
		cores := 1 + int(float64(q.length)*float64(q.typical)/float64(worthABlock))
		return min(count, max(cores-q.job.running()+slowSlots, 0))
	}
	return count
}

func (l *supplyLink) FreeResources() map[string]int {
	free := map[string]int{}
	for name := range l.server.Resources.All {
		free[name], _ = l.resources.ledger.Free(name)
	}
	return free
}

func (l *supplyLink) Unfinished(id supply.BlockID) (all []task.Needs) {
	for _, w := range l.workerTable.byBlock[id] {
		for _, sl := range sorted.Values(w.slots) {
			// A task that states its time was placed where it can finish, but its job's later tasks may not fit.
			a, j := sl.Attempts[0], sl.job
			finishes := sl.Time > 0 && a.step().Checkpoint.Signal == 0 && j.unfinished() == j.running()
			if sl.Shares[0].Worker == w.ID && !finishes {
				all = append(all, a.needs())
			}
		}
	}
	return all
}

func (l *supplyLink) Obstacle(b *supply.Block) string {
	for _, c := range l.queues.line {
		if c.waitingSince <= b.Requested && l.queues.waitsForPool(c, b.Pool.Name) && l.queues.unfit(c) {
			return c.fit.obstacle
		}
	}
	return ""
}

func (l *supplyLink) Workers(id supply.BlockID) int { return len(l.workerTable.byBlock[id]) }

func (l *supplyLink) Connected(id supply.BlockID) (count int) {
	for _, w := range l.workerTable.byBlock[id] {
		if w.connected {
			count++
		}
	}
	return count
}

func (l *supplyLink) Busy(id supply.BlockID) bool {
	return slices.ContainsFunc(l.workerTable.byBlock[id], func(w *worker) bool {
		for _, sl := range w.slots {
			if slices.ContainsFunc(sl.Attempts, l.makesProgress) {
				return true
			}
		}
		return !w.welcomed && !l.server.Storage.Stalled
	})
}

// makesProgress is false for an attempt that only waits for the server's disk, and so should not keep a block paid for.
// Such an attempt has ended and cannot report, or it waits for tasks that the disk keeps from starting.
func (l *supplyLink) makesProgress(a *attempt) bool {
	switch {
	case a.allPartsEnded():
		return false
	case !l.server.Storage.Holding:
		return true
	case a.lastWait.active(l.server.Now):
		return a.lastWait.job.running() > 0
	case a.service() == nil:
		return true
	}
	usersWait := false
	for _, j := range append([]*job{a.slot.job}, a.slot.job.dependents...) {
		usersWait = usersWait || j.unfinished() > j.counts[sent]
		for other := range j.attempts.all() {
			if other.service() == nil && !other.allPartsEnded() {
				return true
			}
		}
	}
	return !usersWait
}

func (a *attempt) allPartsEnded() bool {
	for part, share := range a.slot.Shares {
		if !a.postponed[share.Worker] && !a.hasReported(part) {
			return false
		}
	}
	return true
}

func (l *supplyLink) Evacuate(id supply.BlockID) bool {
	empty := true
	for _, w := range l.workerTable.byBlock[id] {
		empty = l.values.Departures.Evacuate(w.ID) && empty
	}
	return empty
}

func (l *supplyLink) Dismiss(id supply.BlockID) {
	for _, w := range l.workerTable.byBlock[id] {
		l.workers.tellToLeave(w)
	}
}

func (l *supplyLink) Remove(id supply.BlockID, reason string) {
	for _, w := range slices.Clone(l.workerTable.byBlock[id]) {
		l.workers.remove(w, task.Interrupted, reason)
	}
}

func (l *supplyLink) NotePaid(b *supply.Block) {
	l.out.effects.Uptimes = append(l.out.effects.Uptimes, blockUptime(b, l.server.Now))
}
