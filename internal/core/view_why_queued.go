package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// occupancyLifetime is how long the statuses of all waiting jobs share one occupancy.
const occupancyLifetime = time.Second

// queued says why a task of a queue waits, if so many tasks of that queue go before it.
func (cs *causes) queued(q *queue, before int) cause.Cause {
	j, step, standstill := q.job, q.key.limitedStep-1, cs.borrowing.standstill(q.job)
	switch storage := cs.server.Storage; {
	case storage.Holding:
		return cause.Verbatim{Reason: storage.Reason, Advice: storage.Advice}
	case cs.deadlocks.of(j) != nil:
		return cs.deadlocked(j)
	case cs.queues.unfit(q.class):
		return cs.unfit(q)
	case standstill != nil:
		return standstill
	case j.waitsForReader():
		return cause.UnreadOutput{Bytes: j.backlog.bytes}
	case j.MaxRunning > 0 && j.running() >= j.MaxRunning:
		return cause.JobLimit{Job: j.ID, Limit: j.MaxRunning}
	case q.room() <= 0:
		return cause.StepLimit{Step: stepName(j, step), Limit: j.Steps[step].MaxRunning}
	case cs.resources.holdsBack(q.class):
		return cs.resourceWait(q.class)
	case !cs.queues.fitOf(q.class).open:
		return cause.NoOpenWorker{Closed: cs.closedWorker(q.class)}
	}
	return cs.noRoom(q, before)
}

// countBefore counts the tasks of a queue that go before one of them.
func (q *queue) countBefore(o task.Ordinal) (count int) {
	for _, entry := range slices.Concat(q.front, q.back) {
		if entry.first <= int(o) && int(o) <= entry.last {
			b := entry.batch
			return count + b.NeedsBy.AlikeBefore(int(o)-b.First) - b.NeedsBy.AlikeBefore(entry.first-b.First)
		}
		count += entry.count
	}
	return count
}

func (cs *causes) prospect(c *class) (cause.Cause, supply.Prospect) {
	holdUp, prospect := cs.supply.Prospect(c.Needs, cs.queues.suppliersOf(c))
	if prospect == supply.AboutToRequest && cs.resources.holdsBack(c) { // no block is requested for such a class
		return cs.resourceWait(c), prospect
	}
	return holdUp, prospect
}

// unfit says why the tasks of a queue wait that no worker could hold.
func (cs *causes) unfit(q *queue) cause.Unfit {
	c := q.class
	holdUp, _ := cs.prospect(c)
	unfit := cause.Unfit{
		Job: q.job.ID, Needs: c.Needs, HasSite: cs.supply.HasSite(), HasWorkers: len(cs.workers.byID) > 0,
		Obstacle: cs.queues.fitOf(c).obstacle, PoolObstacle: cs.queues.suppliersOf(c).Obstacle, Supply: holdUp,
	}
	err := cs.declared.check(c.Needs.Uses)
	if err != nil && cs.server.Live { // with no server, the pools' counts are not known
		unfit.Resources = err.Error()
	}
	return unfit
}

// needsPerson reports whether some pool suits a queue's tasks, but gives no block until a person steps in.
func (cs *causes) needsPerson(q *queue, prospect supply.Prospect) bool {
	since := max(q.job.Submitted, q.class.waitingSince)
	return prospect == supply.Stopped ||
		(prospect == supply.Stalled && cs.supply.StallsTimedOut(cs.queues.suppliersOf(q.class), since))
}

// stranded reports whether no worker can hold a queue's tasks, and no block comes for them by itself.
func (cs *causes) stranded(q *queue) bool {
	if !cs.queues.unfit(q.class) {
		return false
	}
	_, prospect := cs.prospect(q.class)
	return cs.needsPerson(q, prospect)
}

// occupancy is who holds the cluster's resources, and who waits for them. It costs a pass over the cluster, and serves
// only to explain: no decision rests on it.
type occupancy struct {
	taken task.Instant
	// holders has, for each shortage, the jobs that hold what is short, the largest first.
	holders map[placement.Shortage][]cause.Holding
	// resourceHolders has the same for each counted resource, once that has been asked for.
	resourceHolders map[string][]cause.Holding
	line            []placeInLine
	closed          []*worker // the workers that take no tasks
	// widest is the widest task that has a reservation.
	widest cause.Reserved
	// shortages has what each class lacks, once that has been asked for.
	shortages map[*class]placement.Shortage
	// borrowing has what the queues that may borrow cores lack even so.
	borrowing map[*queue]placement.Shortage
}

// placeInLine is where a queue stands among the queues of all classes.
type placeInLine struct {
	job      *job
	priority int
	seq      uint64
	through  int // counts the tasks in the line up to and including this queue's
}

func placeOf(q *queue) placeInLine {
	return placeInLine{
		job: q.job, priority: q.key.priority, seq: q.head().seq, through: min(q.length, q.job.counts[queued]),
	}
}

func comparePlaces(a, b placeInLine) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.seq, b.seq))
}

func (cs *causes) recentOccupancy() *occupancy {
	o := &cs.occupancy
	if o.taken != 0 && cs.server.Since(o.taken) < occupancyLifetime {
		return o
	}
	*o = occupancy{taken: cs.server.Now, closed: sorted.Where(cs.workers.byID, func(w *worker) bool { return !w.open })}
	if n := cs.waits.nestingToPlace(); n != nil {
		o.borrowing = n.shortages(n.lenders, cs.ledger, cs.shortage)
	}
	var holdings []cause.Holding
	for _, j := range sorted.Where(cs.jobs.byID, func(j *job) bool { return j.running() > 0 }) {
		holdings = append(holdings, j.holding)
	}
	for shortage := placement.FewCores; shortage <= placement.TaskLimit; shortage++ {
		put(&o.holders, shortage, holdersOf(holdings, shortage))
	}
	for _, c := range cs.queues.line {
		if len(c.queues) == 0 || cs.queues.unfit(c) {
			continue
		}
		if c.Reservation.Active() && c.Needs.Width() > o.widest.Cores {
			o.widest = cause.Reserved{WiderJob: c.queues[0].job.ref(), Cores: c.Needs.Width()}
		}
		for _, q := range c.queues {
			o.line = append(o.line, placeOf(q))
		}
	}
	slices.SortFunc(o.line, comparePlaces)
	for i := 1; i < len(o.line); i++ {
		o.line[i].through += o.line[i-1].through
	}
	return o
}

func (cs *causes) shortage(c *class) placement.Shortage {
	return cs.ledger.Shortage(c.Request, cs.server.Now)
}

// holdersOf lists the jobs that hold some of what is short, the largest holder first.
func holdersOf(all []cause.Holding, short placement.Shortage) []cause.Holding {
	amount := func(h cause.Holding) int64 {
		switch short {
		case placement.LittleMemory:
			return h.Mem
		case placement.FewGPUs:
			return int64(h.GPUs)
		default:
			return int64(h.Cores)
		}
	}
	holders := slices.DeleteFunc(slices.Clone(all), func(h cause.Holding) bool { return amount(h) == 0 })
	slices.SortStableFunc(holders, func(a, b cause.Holding) int { return cmp.Compare(amount(b), amount(a)) })
	return holders
}

// noRoom says why a task waits that some open worker could hold. It returns nil if there is room for the task.
func (cs *causes) noRoom(q *queue, before int) cause.Cause {
	c, j, o := q.class, q.job, cs.recentOccupancy()
	if _, known := o.shortages[c]; !known {
		put(&o.shortages, c, cs.shortage(c))
	}
	shortage, borrows := o.borrowing[q]
	if !borrows {
		shortage = o.shortages[c]
	}
	why := cause.NoRoom{
		Job: j.ID, Needs: c.Needs, Shortage: shortage, Holders: o.holders[shortage],
		Closed: cs.closedWorker(c), HasSite: cs.supply.HasSite(),
	}
	if w := cs.workers.byID[q.key.avoid]; w != nil && len(cs.workers.byID) > 1 {
		why.Avoids = &cause.Avoidance{Worker: w.ref(), For: avoidTimeout}
	}
	switch why.Shortage {
	case placement.NoShortage:
		return nil
	case placement.HeldForAnother:
		reserved := o.widest
		reserved.Job, reserved.Avoids, reserved.Wider = j.ID, why.Avoids, o.widest.Cores > c.Needs.Width()
		return reserved
	case placement.Ulimit:
		limited := sorted.Where(cs.workers.byID, func(w *worker) bool { return w.Size.MaxProcesses > 0 })
		if len(limited) > 0 {
			why.Detail = limited[0].ulimit()
		}
	case placement.FewCores, placement.LittleMemory, placement.FewGPUs:
		why.Detail = cmp.Or(cs.unkillable()...)
	}
	position, _ := slices.BinarySearchFunc(o.line, placeOf(q), comparePlaces)
	if c.Reservation.Active() && len(c.queues) > 0 && c.queues[0] == q && (c.Needs.Width() > 1 || position > 0) {
		why.Reservation = cs.reservation(c.Reservation)
	}
	// The line does not hold back a task that has a reservation, may borrow cores, or only avoids a worker.
	why.Ahead = before
	if position > 0 && why.Reservation == nil && !borrows && shortage != placement.OnlyAvoided {
		why.Ahead += o.line[position-1].through
		if first := o.line[0]; first.job != j && o.line[position-1].through > 0 {
			why.First, why.Priority = new(first.job.ref()), j.Priority+first.priority-q.key.priority+1
		}
	}
	if holdUp, prospect := cs.prospect(c); prospect != supply.AboutToRequest {
		why.Supply = holdUp
	}
	if shortage == placement.FewResources && cs.ledger.Scarce(&c.Needs) != "" {
		return cs.nodeResourceWait(c, why.Supply)
	}
	return why
}

func (cs *causes) reservation(r *placement.Reservation) *cause.Reservation {
	workers, slots := r.Workers(), map[protocol.AttemptID]*slot{}
	for _, id := range workers {
		maps.Copy(slots, cs.workers.byID[id].slots)
	}
	described := &cause.Reservation{
		First: cs.workers.byID[workers[0]].ref(), Workers: len(workers), Running: len(slots),
	}
	if len(slots) > 0 {
		longest := slices.MinFunc(sorted.Values(slots), func(a, b *slot) int { return cmp.Compare(a.Since, b.Since) })
		described.Longest = longest.job.taskRef(longest.Attempts[0].Ordinal)
	}
	return described
}

// closedWorker names a worker that would suit a class but takes no tasks. It returns nil if there is none.
func (cs *causes) closedWorker(c *class) *cause.ClosedWorker {
	closed := cs.recentOccupancy().closed
	for _, w := range closed {
		if cs.workers.byID[w.ID] != nil && !w.open && cs.ledger.Suits(w.ID, &c.Needs) {
			described := &cause.ClosedWorker{
				Worker: w.ref(), Absent: !w.connected, Leaving: w.leaving, Count: len(closed),
			}
			if w.exclusion != nil {
				described.Excluded = new(w.exclusion.Exclusion)
			}
			return described
		}
	}
	return nil
}
