package core

import (
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A call goes to the worker that has most of its input. If that worker is full, the call steps out of its queue and
// waits, but only for as long as moving the input would take. So a wrong guess at most doubles the delay.

const (
	// transferRate is the bytes a second at which values are taken to move between workers.
	transferRate = 500 << 20
	// worthWaiting is the fewest bytes for which a call waits. Fewer arrive before the next tick.
	worthWaiting = 8 << 20
	// worthPlacing is the fewest bytes for which a short call is not sent ahead to some other worker.
	worthPlacing = 1 << 20
	// maxDataWait and maxDataWaiters bound the wait of one call, and the number of calls that wait.
	maxDataWait    = 10 * time.Second
	maxDataWaiters = 1024
)

// locality takes calls to their data. A restart forgets all of it.
type locality struct {
	server  *conditions.Server
	ledger  *placement.Ledger
	workers *workerTable
	queues  *queueSet
	ahead   *sendAhead
	values  *values.Table

	waiters []dataWaiter
	// deadlines outlast the waiters, because a call that is back in its queue may find the room taken.
	deadlines map[task.ID]task.Instant
	saved     []savedShare
}

// dataWaiter is a queued call that is in no queue, because it waits for the worker that has its input.
type dataWaiter struct {
	queue   *queue
	ordinal task.Ordinal
	worker  placement.WorkerID
	bytes   int64
}

func (w *dataWaiter) id() task.ID { return task.ID{Job: w.queue.job.ID, Ordinal: w.ordinal} }

// savedShare is the room of a call that has just ended, which is kept for the calls that take its value until they
// are queued. It would otherwise go to a call that starts a new chain, and all the chains' values would pile up.
type savedShare struct {
	share placement.Share
	mark  uint64
}

// near lists the workers that have some of a task's input and could run the task.
func (l *locality) near(q *queue, o task.Ordinal) []values.Nearby {
	c := q.class
	if q.job.Spec.Python == nil || c.Needs.Ranks > 0 {
		return nil
	}
	return slices.DeleteFunc(l.values.Near(task.ID{Job: q.job.ID, Ordinal: o}), func(n values.Nearby) bool {
		return n.Worker == c.Avoid || !l.workers.byID[n.Worker].open || !l.ledger.Suits(n.Worker, &c.Needs)
	})
}

// fit finds room for a task, as near to its input as there is any. It also returns how much of the input is there.
func (l *locality) fit(request *placement.Request, near []values.Nearby) ([]placement.Share, int64) {
	for _, n := range near {
		if shares := l.ledger.FitOn(request, n.Worker, n.Cores, l.server.Now); shares != nil {
			return shares, n.Bytes
		}
	}
	return l.ledger.Fit(request, l.server.Now), 0
}

// waitsForData takes a queue's next task out if it should wait for its data, and reports whether it did.
func (l *locality) waitsForData(q *queue) bool {
	if q.job.Spec.Python == nil || len(l.waiters) >= maxDataWaiters {
		return false
	}
	_, o := q.peek()
	near := l.near(q, o)
	if len(near) == 0 || near[0].Bytes < worthWaiting {
		return false
	}
	shares, there := l.fit(&q.class.Request, near)
	waiter := dataWaiter{q, o, near[0].Worker, near[0].Bytes}
	toMove := waiter.bytes - there
	enoughWait := l.waitingFor(waiter.worker) >= l.workers.byID[waiter.worker].Size.CPUs
	if shares == nil || toMove < worthWaiting || enoughWait {
		return false
	}
	if _, known := l.deadlines[waiter.id()]; !known {
		wait := time.Duration(float64(toMove) / transferRate * float64(time.Second))
		put(&l.deadlines, waiter.id(), l.server.Now.Add(min(wait, maxDataWait)))
	}
	if l.server.Now >= l.deadlines[waiter.id()] {
		return false
	}
	q.pop()
	l.queues.update(q)
	l.waiters = append(l.waiters, waiter)
	return true
}

func (l *locality) waitingFor(id placement.WorkerID) (count int) {
	for i := range l.waiters {
		if l.waiters[i].worker == id {
			count++
		}
	}
	return count
}

// requeueWaiters returns the waiters to the heads of their queues once their worker has room, or their time is up.
func (l *locality) requeueWaiters() {
	if len(l.deadlines)+len(l.waiters) == 0 {
		return
	}
	now := l.server.Now
	for i, w := range slices.Backward(l.waiters) {
		j, worker := w.queue.job, l.workers.byID[w.worker]
		// A queue that has been replaced took its job's queued tasks along.
		queued := j.Phases[w.ordinal] == queued && j.queues[w.queue.key] == w.queue
		if queued && now < l.deadlines[w.id()] && worker != nil && worker.open &&
			l.ledger.FitOn(&w.queue.class.Request, w.worker, nil, now) == nil {
			continue
		}
		l.waiters = slices.Delete(l.waiters, i, i+1)
		if queued {
			w.queue.pushFront(w.ordinal)
			l.queues.update(w.queue)
		}
	}
	maps.DeleteFunc(l.deadlines, func(_ task.ID, until task.Instant) bool { return now.Since(until) > maxDataWait })
}

// noteStart forgets that a task has waited for its data.
func (l *locality) noteStart(j *job, o task.Ordinal) {
	delete(l.deadlines, task.ID{Job: j.ID, Ordinal: o})
}

// waiterOf returns nil unless a task waits for the worker that has its data.
func (l *locality) waiterOf(j *job, o task.Ordinal) *dataWaiter {
	for i := range l.waiters {
		if w := &l.waiters[i]; w.queue.job == j && w.ordinal == o && l.workers.byID[w.worker] != nil {
			return w
		}
	}
	return nil
}

// suitsSlot reports whether a task may be sent ahead to a slot, as far as its input goes.
func (l *locality) suitsSlot(sl *slot, o task.Ordinal) bool {
	near := l.near(sl.queue, o)
	if len(near) == 0 {
		return true
	}
	toMove := near[0].Bytes
	for _, n := range near {
		if n.Worker == sl.Shares[0].Worker {
			toMove -= n.Bytes
		}
	}
	return toMove < worthPlacing
}

// noteEnd clears the way for the calls that take the large value of an attempt which has just ended.
func (l *locality) noteEnd(a *attempt) {
	sl := a.slot
	if len(sl.Shares) > 1 || !l.values.Lineage.Feeds(task.ID{Job: sl.Job, Ordinal: a.Ordinal}, worthPlacing) {
		return
	}
	if sl.queue != nil {
		sl.queue.samples = 0 // no task is sent ahead until some have ended that feed none
	}
	if len(sl.Attempts) > 0 {
		l.ahead.recall(sl, len(sl.Attempts))
		return
	}
	if n := len(l.queues.staged); n > 0 && l.queues.staged[n-1].mark == l.server.Recorded {
		share := sl.Shares[0]
		share.Uses, share.MPI, share.Leads = "", false, false
		l.ledger.Take([]placement.Share{share})
		l.saved = append(l.saved, savedShare{share, l.server.Recorded})
	}
}

// releaseSaved gives back the room that was kept for calls which are now queued, and reports whether there was any.
func (l *locality) releaseSaved() (released bool) {
	for ; len(l.saved) > 0 && l.saved[0].mark <= l.server.Committed; l.saved = l.saved[1:] {
		l.ledger.Release([]placement.Share{l.saved[0].share})
		released = true
	}
	return released
}
