package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A task can submit a job and wait for it. Meanwhile the task lends its cores, or a cluster full of such tasks would
// never run their jobs. Lent cores go only to jobs that some task waits for, and that are nested more deeply than the
// lender's own job. So a core carries at most one task for each level of nesting, and the deepest job can use every
// lent core. None of this is journaled, because clients announce their waits again with each poll.

// waitLease is how long a wait lasts after it was last announced. A client polls about once a second.
const waitLease = 3 * time.Second

// waits holds what the clients inside tasks have said that they wait for.
type waits struct {
	server *conditions.Server

	all   []*wait // in the order in which they began
	byKey map[waitKey]*wait
}

type waitKey struct {
	waiter *attempt
	job    *job
}

type wait struct {
	waitKey
	until     task.Instant
	mayGiveUp bool
}

// NoteWait says that a task waits for a job. A task that may give up, as at a timeout, is never in a deadlock.
func (js *Jobs) NoteWait(waiter task.ID, awaited task.JobID, mayGiveUp bool) {
	own, other := js.table.byID[waiter.Job], js.table.byID[awaited]
	if own != nil && own.attempts.at(waiter.Ordinal) != nil && !other.over() {
		js.waits.renew(waitKey{own.attempts.at(waiter.Ordinal), other}, mayGiveUp)
	}
}

func (ws *waits) renew(key waitKey, mayGiveUp bool) {
	if ws.byKey[key] == nil {
		put(&ws.byKey, key, &wait{waitKey: key})
		ws.all = append(ws.all, ws.byKey[key])
	}
	w, now := ws.byKey[key], ws.server.Now
	w.until, w.mayGiveUp = now.Add(waitLease), mayGiveUp
	if w.active(now) || !key.waiter.lastWait.active(now) { // an idle executor in a task must not hide a busy one
		key.waiter.lastWait = w
	}
}

// active reports whether a task really waits. An executor also polls while it has no call left. The wait may be nil.
func (w *wait) active(now task.Instant) bool {
	return w != nil && !w.expired(now) && w.waiter.running() && w.job.unfinished() > 0
}

func (w *wait) expired(now task.Instant) bool {
	return now > w.until || w.waiter.slot.job.attempts.at(w.waiter.Ordinal) != w.waiter
}

func (ws *waits) dropExpired() {
	ws.all = slices.DeleteFunc(ws.all, func(w *wait) bool { return w.expired(ws.server.Now) })
	maps.DeleteFunc(ws.byKey, func(_ waitKey, w *wait) bool { return w.expired(ws.server.Now) })
}

// stillLent reports whether all of a slot's lenders go on waiting, and one of them waits for the slot's own job.
func (ws *waits) stillLent(sl *slot) bool {
	resumed := func(a *attempt) bool { return !a.lastWait.active(ws.server.Now) }
	waitsForSlot := func(a *attempt) bool { return ws.byKey[waitKey{a, sl.job}].active(ws.server.Now) }
	return !slices.ContainsFunc(sl.lenders, resumed) && slices.ContainsFunc(sl.lenders, waitsForSlot)
}

// nesting is who waits for whom at one moment.
type nesting struct {
	// lenders and awaited have the most deeply nested first.
	lenders []*attempt
	awaited []*job
	// waitsFor lists the waits that a job holds up, either directly or through the --after of another job.
	waitsFor map[*job][]*wait
	// depth is 0 for a job that no task waits for, and otherwise one more than the depth of its deepest waiter.
	depth map[*job]int
}

func (ws *waits) nesting() *nesting {
	n := &nesting{waitsFor: map[*job][]*wait{}, depth: map[*job]int{}}
	for _, w := range ws.all {
		if w.active(ws.server.Now) {
			n.lenders = append(n.lenders, w.waiter)
			n.addAwaited(w, w.job)
		}
	}
	for _, j := range n.awaited {
		n.measure(j)
	}
	slices.SortFunc(n.lenders, func(a, b *attempt) int {
		return cmp.Or(n.depth[b.slot.job]-n.depth[a.slot.job], cmp.Compare(a.ID, b.ID))
	})
	n.lenders = slices.Compact(n.lenders)
	// The job with the fewest running tasks goes first, so that each job gets about as many cores as its waiter lends.
	slices.SortFunc(n.awaited, func(a, b *job) int {
		return cmp.Or(n.depth[b]-n.depth[a], a.running()-b.running(), cmp.Compare(a.ID, b.ID))
	})
	return n
}

// nestingToPlace returns nil unless an awaited job may have a task to place.
func (ws *waits) nestingToPlace() *nesting {
	hasWork := func(w *wait) bool {
		return (w.job.counts[queued] > 0 || len(w.job.after)+len(w.job.afterAny) > 0) && w.active(ws.server.Now)
	}
	if !slices.ContainsFunc(ws.all, hasWork) {
		return nil
	}
	return ws.nesting()
}

func (n *nesting) addAwaited(w *wait, j *job) {
	known := n.waitsFor[j]
	if len(known) == 0 {
		n.awaited = append(n.awaited, j)
	} else if known[len(known)-1] == w {
		return
	}
	n.waitsFor[j] = append(known, w)
	for _, earlier := range j.after {
		if verdictOnJob(earlier) == blocked {
			n.addAwaited(w, earlier)
		}
	}
	for _, earlier := range j.afterAny {
		if !earlier.over() && j.counts[blocked] > 0 {
			n.addAwaited(w, earlier)
		}
	}
}

// measure returns a job's depth. Where waits form a circle, the wait that closes the circle adds nothing.
func (n *nesting) measure(j *job) int {
	if depth, known := n.depth[j]; known {
		return depth
	}
	n.depth[j] = -1
	depth := 0
	for _, w := range n.waitsFor[j] {
		depth = max(depth, n.measure(w.waiter.slot.job)+1)
	}
	n.depth[j] = depth
	return depth
}

// lendTo visits each job while a ledger counts as free the cores that the job may borrow.
// Both lists must have the most deeply nested first.
func (n *nesting) lendTo(jobs []*job, lenders []*attempt, ledger *placement.Ledger, visit func(*job)) {
	if len(jobs) == 0 {
		return
	}
	for _, a := range lenders {
		ledger.Lend(a.slot.Shares)
	}
	for _, j := range jobs {
		for ; len(lenders) > 0 && n.depth[lenders[0].slot.job] >= n.depth[j]; lenders = lenders[1:] {
			ledger.Reclaim(lenders[0].slot.Shares)
		}
		visit(j)
	}
	for _, a := range lenders {
		ledger.Reclaim(a.slot.Shares)
	}
}

// shortages says what each queue of the awaited jobs lacks, even with the cores that its job may borrow.
// It asks once for each class and depth.
func (n *nesting) shortages(
	lenders []*attempt, ledger *placement.Ledger, ask func(*class) placement.Shortage,
) map[*queue]placement.Shortage {
	type kind struct {
		class *class
		depth int
	}
	byKind, byQueue := map[kind]placement.Shortage{}, map[*queue]placement.Shortage{}
	n.lendTo(n.awaited, lenders, ledger, func(j *job) {
		for _, q := range j.queues {
			key := kind{q.class, n.depth[j]}
			if _, known := byKind[key]; !known {
				byKind[key] = ask(q.class)
			}
			byQueue[q] = byKind[key]
		}
	})
	return byQueue
}

// needsWhatIsNotLent picks the queues of an awaited job that runs no task and needs more than cores. One such task
// starts ahead of the line. Otherwise, what became free would go to more tasks that only wait.
func needsWhatIsNotLent(q *queue) bool {
	return q.job.running() == 0 && (q.class.Needs.Mem > 0 || q.class.Needs.GPUs > 0 || q.class.Needs.Uses != "")
}

// placeAwaited starts tasks of the awaited jobs, from the queues that are wanted, on free or lent cores.
// No reservation of a counted resource holds them back, because its task may need what their waiters hold.
func (sc *scheduler) placeAwaited(n *nesting, wanted func(*queue) bool) {
	if n == nil {
		return
	}
	full := map[*class]bool{} // the room only shrinks from one job to the next
	mayStart := func(q *queue) bool {
		return sc.budget > 0 && !full[q.class] && wanted(q) && q.room() > 0 && !q.job.held()
	}
	jobs := slices.DeleteFunc(slices.Clone(n.awaited), func(j *job) bool { return j.oldestQueue(mayStart) == nil })
	n.lendTo(jobs, n.lenders, sc.ledger, func(j *job) {
		for q := sc.queues.nextOfJob(j, mayStart); q != nil; q = sc.queues.nextOfJob(j, mayStart) {
			full[q.class] = !sc.startBorrower(q)
		}
	})
}

// borrowersRequest stands in for a class's own request, which remembers misses for which no core was lent.
func (c *class) borrowersRequest() *placement.Request {
	return &placement.Request{Needs: c.Needs, Avoid: c.Avoid, Reservation: c.Reservation}
}

// startBorrower starts a queue's next task while cores are lent, and reports whether there was room for it.
func (sc *scheduler) startBorrower(q *queue) bool {
	sl := sc.start(q, q.class.borrowersRequest())
	if sl != nil && sl.queue != nil && sl.Shares[0].Borrowed != nil {
		sl.lenders = lendersOf(sl, sc.workers.byID[sl.Shares[0].Worker])
	}
	return sl != nil
}

// lendersOf lists the attempts whose cores a new slot has borrowed on its one worker.
func lendersOf(sl *slot, w *worker) (lenders []*attempt) {
	for _, other := range w.slots {
		a := other.Attempts[0]
		if other != sl && slices.ContainsFunc(other.Shares[a.partOn(w.ID)].Cores, sl.Shares[0].Borrows) {
			lenders = append(lenders, a)
		}
	}
	return lenders
}
