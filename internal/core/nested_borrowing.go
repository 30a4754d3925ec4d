package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Streams, actors and the calls that use them could fill a small cluster, and then wait for ever for a task that has
// not started. So they lend their cores, and do not count against their job's limit on running tasks. The rules keep
// a core from being lent to one waiting task after another without end:
//
//   - A task that waits for another task lends only to the tasks that someone waits for.
//   - A stream that waits for its reader also lends to its job's other calls, but not to streams that nobody reads.
//   - An actor may be busy at any time. So it lends only to a task that could never start otherwise, and to no actor.
//
// What they hold apart from cores can still keep a task from starting. That is reported and never broken, because the
// server cannot tell whether a script is about to read a stream or to stop an actor.

// borrowing decides who may use the cores of streams, actors and the tasks that wait for those.
type borrowing struct {
	server *conditions.Server
	ledger *placement.Ledger
	supply *supply.View
	jobs   *jobTable
	queues *queueSet
	waits  *taskWaits

	// crowdedOut says which classes could never start beside the actors. It is emptied after each searchInterval.
	crowdedOut map[*class]bool
	judgedAt   task.Instant
}

// placeOnLentCores starts what may borrow. The nesting is nil unless a job that a task waits for has work to place.
func (sc *scheduler) placeOnLentCores(n *nesting) {
	bw := sc.borrowing
	if len(bw.waits.until) == 0 && !bw.hasActorsAndWork(n) {
		return
	}
	lenders, wanted := bw.waits.lenders(), bw.waits.wanted()
	if len(lenders) == 0 {
		return
	}
	n = cmp.Or(n, &nesting{})
	jobs := slices.Concat(n.awaited, slices.Collect(maps.Keys(wanted)))
	for _, l := range lenders {
		jobs = append(jobs, l.slot.job)
	}
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return j.counts[queued] == 0 || j.held() })
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Or(n.depth[b]-n.depth[a], cmp.Compare(a.ID, b.ID)) })
	n.lendTo(slices.Compact(jobs), n.lenders, sc.ledger, func(j *job) {
		for _, o := range wanted[j] {
			if q := queueOf(j, o); q != nil {
				sc.borrow(q, o, bw.lendersTo(q, true, lenders, n))
			}
		}
		full := map[*queue]bool{}
		mayStart := func(q *queue) bool { return !full[q] && !q.key.stream }
		for q := sc.queues.nextOfJob(j, mayStart); q != nil; q = sc.queues.nextOfJob(j, mayStart) {
			_, o := q.peek()
			full[q] = !sc.borrow(q, o, bw.lendersTo(q, false, lenders, n))
		}
	})
}

// hasActorsAndWork is a quick test, so that the calls of a job without actors pay nothing.
func (bw *borrowing) hasActorsAndWork(n *nesting) bool {
	for _, j := range bw.jobs.serving {
		if j.Spec.Python != nil && (n != nil || j.counts[queued] > 0) {
			return true
		}
	}
	return false
}

// loan is what one task may borrow.
type loan struct {
	lenders []*attempt
	// uncounted is how many running tasks of the borrower's job do not count against that job's limit.
	uncounted int
}

// lendersTo applies the rules to a queue's task. It leaves out the tasks that the nesting already lends to the job.
func (bw *borrowing) lendersTo(q *queue, isWanted bool, all []lender, n *nesting) (offer loan) {
	for _, l := range all {
		isOwn, isOuter := l.slot.job == q.job, n.depth[l.slot.job] < n.depth[q.job]
		idles := (l.waits() && (isWanted || isOuter)) || (l.waitsForReader && isOwn)
		if isOwn && (idles || l.isActor) {
			offer.uncounted++
		}
		mustShare := l.isActor && (isWanted || isOwn || isOuter) && !q.key.actor && bw.isCrowdedOut(q.class, all)
		isLentAlready := isOuter && l.lastWait.active(bw.server.Now)
		if (idles || mustShare) && !isLentAlready {
			offer.lenders = append(offer.lenders, l.attempt)
		}
	}
	return offer
}

// borrow starts one task of a queue, out of turn if need be, and reports whether there was room for it.
func (sc *scheduler) borrow(q *queue, o task.Ordinal, offer loan) bool {
	addsNothing := len(offer.lenders) == 0 && (offer.uncounted == 0 || q.room() > 0)
	if addsNothing || sc.budget <= 0 || q.roomWithout(offer.uncounted) <= 0 {
		return false
	}
	for _, a := range offer.lenders {
		sc.ledger.Lend(a.slot.Shares)
		defer sc.ledger.Reclaim(a.slot.Shares)
	}
	if sc.ledger.Fit(q.class.borrowersRequest(), sc.server.Now) == nil {
		return false
	}
	if head, next := q.peek(); head == nil || next != o { // a task that waits for its data has left the queue
		// The task's old entry is dropped when it comes up, as that of a canceled task is.
		q.pushFront(o)
	}
	return sc.startBorrower(q)
}

// isCrowdedOut reports whether a class could not start beside the actors, even if every other task ended.
func (bw *borrowing) isCrowdedOut(c *class, all []lender) bool {
	if bw.server.Since(bw.judgedAt) >= searchInterval {
		bw.crowdedOut, bw.judgedAt = nil, bw.server.Now
	}
	if _, known := bw.crowdedOut[c]; !known {
		actors := slices.DeleteFunc(slices.Clone(all), func(l lender) bool { return !l.isActor })
		put(&bw.crowdedOut, c, bw.beside(actors).shortage(c) != placement.NoShortage)
	}
	return bw.crowdedOut[c]
}

func (bw *borrowing) beside(lenders []lender) *emptyCluster {
	var staying []*attempt
	for _, l := range lenders {
		staying = append(staying, l.attempt)
	}
	return newEmptyCluster(bw.ledger, bw.supply, bw.queues, staying, bw.server.Now)
}

// waitingIn counts the running tasks of a job that wait for a task or for their reader.
func (bw *borrowing) waitingIn(j *job) (count int) {
	if len(bw.waits.until) == 0 || j.running() == 0 {
		return 0
	}
	for _, l := range bw.waits.lenders() {
		if l.slot.job == j && l.waits() {
			count++
		}
	}
	return count
}

// standstill explains a job in which only actors and waiting tasks run, while they hold what another task needs.
func (bw *borrowing) standstill(j *job) cause.Cause {
	if j.counts[queued] == 0 || (len(bw.waits.until) == 0 && len(j.Services) == 0) {
		return nil
	}
	own := slices.DeleteFunc(bw.waits.lenders(), func(l lender) bool { return l.slot.job != j })
	if len(own) == 0 || len(own) < j.running() {
		return nil
	}
	wanted, why := bw.waits.wanted()[j], cause.Standstill{Job: j.ID}
	for _, l := range own {
		if l.isActor {
			why.Actors++
		} else {
			why.Waiting++
		}
	}
	for _, q := range j.queuesByAge() {
		isWanted := slices.ContainsFunc(wanted, func(o task.Ordinal) bool { return queueOf(j, o) == q })
		if q.length == 0 || (q.key.stream && !isWanted) {
			continue
		}
		cluster, offer := bw.beside(own), bw.lendersTo(q, isWanted, own, &nesting{})
		for _, a := range offer.lenders {
			cluster.ledger.Lend(a.slot.Shares)
		}
		why.Needs, why.Shortage = q.class.Needs, cluster.shortage(q.class)
		why.AtLimit = q.roomWithout(offer.uncounted) <= 0
		if why.Shortage != placement.NoShortage || why.AtLimit {
			return why
		}
	}
	return nil
}
