package core

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A core would stand idle for a round trip to the server between two short tasks. So short tasks are sent ahead, to
// wait on the worker in a slot that already holds cores. They are recalled if they could start sooner elsewhere.

const (
	// shortTask is the longest task that is sent ahead. Beside a longer task, the round trip does not matter.
	shortTask = 50 * time.Millisecond
	// workAhead is how much work waits in each slot. It is enough for the reports to go in few batches.
	workAhead = 150 * time.Millisecond
	// maxAhead bounds the tasks in one slot, for tasks that take microseconds.
	maxAhead = 1024
	// maxAheadInJob bounds the tasks in all of a job's slots. Beyond that the server is the limit, and more tasks
	// would only cost memory and keep questions waiting.
	maxAheadInJob = 16 << 10
	// slowTask is how long a slot's running task may keep the tasks behind it waiting.
	slowTask = 5 * shortTask
	// AheadTick is how often [State.Tick] should be called while tasks have been sent ahead.
	AheadTick = 20 * time.Millisecond
)

// sendAhead knows which slots run low on tasks, and which hold tasks that may have to be recalled.
type sendAhead struct {
	server *conditions.Server
	out    *recorder
	ledger *placement.Ledger

	low    []*queue                     // the queues that have slots to fill
	loaded map[protocol.AttemptID]*slot // the slots to which tasks have been sent ahead
}

// mayShareSlot reports whether a task may be sent ahead, or have other tasks sent after it. When a worker is lost,
// only the first attempt of each slot is known to have run. So a task that has gone wrong before has a slot to itself,
// as has any task whose start the server must be sure of. So has a stream, whose time depends on its reader.
func mayShareSlot(sl *slot, b *batch, o task.Ordinal) bool {
	j, step := sl.job, sl.job.Steps[b.Step]
	return j.needsOf(b, o).Ranks == 0 && j.Setbacks[o] == nil && !mustBeRecordedFirst(sl, step) && !step.Stream &&
		!j.hasHandles(o) && !passesOnInputs(j, o)
}

// retriedAlike reports whether a batch's tasks have the same rules for running again as the task that opened a slot.
// One queue may hold the tasks of several steps, and the end of an attempt is judged by the step of its slot.
func retriedAlike(sl *slot, b *batch) bool {
	first, next := sl.firstStep(), sl.job.Steps[b.Step]
	return first.Retries == next.Retries && first.LostRetries == next.LostRetries &&
		first.OwnLostRetries == next.OwnLostRetries && first.Checkpoint == next.Checkpoint
}

// learn takes the time of one of a queue's tasks into a moving average.
func (q *queue) learn(took time.Duration) {
	q.samples++
	q.typical += (took - q.typical) / time.Duration(min(q.samples, 8))
}

// depth is how many tasks to keep ahead in each slot. It starts small, because the first tasks to end are the shortest.
func (q *queue) depth() int {
	if q.typical > shortTask {
		return 0
	}
	byTime := int(workAhead / max(q.typical, time.Microsecond))
	return min(byTime, 2*q.samples, maxAhead, maxAheadInJob/max(q.job.running(), 1))
}

// noteLow lists a slot to be filled, if no more than half of its depth is left.
func (h *sendAhead) noteLow(sl *slot) {
	q := sl.queue
	if q == nil || sl.low || q.depth() == 0 || len(sl.Attempts)-1 > q.depth()/2 {
		return
	}
	sl.low = true
	if len(q.lowSlots) == 0 {
		h.low = append(h.low, q)
	}
	q.lowSlots = append(q.lowSlots, sl)
}

// sendAhead fills the slots that run low. A slot for which there is no task stays listed, for tasks that are yet
// to come. It reports whether it stopped because the pass had used up its budget.
func (sc *scheduler) sendAhead() (more bool) {
	sc.ahead.low = slices.DeleteFunc(sc.ahead.low, func(q *queue) bool {
		// An even share keeps the last tasks of a job from all landing in one slot.
		slots := q.job.running()
		share := (q.length + slots - 1) / max(slots, 1)
		for len(q.lowSlots) > 0 && (len(q.lowSlots[0].Attempts) == 0 || q.length > 0) {
			more = sc.budget <= 0
			if more {
				return false
			}
			sl := q.lowSlots[0]
			sl.low = false
			q.lowSlots[0], q.lowSlots = nil, q.lowSlots[1:]
			if len(sl.Attempts) > 0 && sc.mayFill(sl) {
				sc.fill(sl, min(q.depth()+1-len(sl.Attempts), share))
			}
		}
		if len(q.lowSlots) > 2*slots { // closed slots pile up behind a slot whose task runs long
			q.lowSlots = slices.DeleteFunc(q.lowSlots, func(sl *slot) bool { return len(sl.Attempts) == 0 })
		}
		return len(q.lowSlots) == 0
	})
	return more
}

// mayFill reports whether a slot should go on to further tasks, and not give its cores back.
func (sc *scheduler) mayFill(sl *slot) bool {
	q, w := sl.queue, sc.workers.byID[sl.Shares[0].Worker]
	usable := w.open && !w.hasUnkillable(sl) && sc.ledger.Suits(w.ID, &q.class.Needs)
	if !usable || q.job.scoreOn(w.ID).streak > 0 || q.room() < 0 || q.job.held() ||
		sc.server.Since(sl.Since) > shortTask || sc.resources.mustGiveBack(q.class) {
		return false
	}
	// Other waiting tasks could not use lent cores, so a slot on lent cores gives way only to its lenders.
	if sl.lenders != nil {
		return sc.waits.stillLent(sl)
	}
	return !sc.ledger.Reserved(w.ID, &q.class.Request)
}

// fill sends up to so many tasks ahead into a slot.
func (sc *scheduler) fill(sl *slot, count int) {
	q := sl.queue
	for range count {
		b, o := q.peek()
		if b == nil || !mayShareSlot(sl, b, o) || !retriedAlike(sl, b) || (sl.lenders == nil && q.hasRival()) {
			break
		}
		if !sc.locality.suitsSlot(sl, o) {
			break
		}
		sc.dispatch(q, b, o, sl.ID, nil)
		q.class.waitingSince = sc.server.Now
		sc.ahead.loaded[sl.ID] = sl
	}
	sc.queues.update(q)
}

// hasRival reports whether another queue of the class should get the next free slot.
func (q *queue) hasRival() bool {
	// If q leads the heap, the next best queue is one of its two children.
	best := q.class.queues[:min(len(q.class.queues), 3)]
	return slices.ContainsFunc(best, func(rival *queue) bool { return rival.compare(q) < 0 })
}

// takeBack recalls the tasks that wait behind a slow task, or for which there is now room elsewhere.
func (h *sendAhead) takeBack() {
	worthALook := func(sl *slot) bool {
		return len(sl.Attempts) == 1 || sl.queue.length == 0 || h.server.Since(sl.Since) > slowTask
	}
	for _, sl := range sorted.Where(h.loaded, worthALook) {
		q, ahead := sl.queue, len(sl.Attempts)-1
		running := h.server.Since(sl.Since)
		lastsLong := running+time.Duration(ahead)*q.typical > AheadTick
		switch {
		case ahead == 0:
			delete(h.loaded, sl.ID)
		case running > slowTask:
			q.learn(running)
			h.recall(sl, ahead)
			delete(h.loaded, sl.ID)
		case q.length == 0 && lastsLong && q.room() > 0 && h.ledger.Fit(&q.class.Request, h.server.Now) != nil:
			h.recall(sl, (ahead+1)/2)
		}
	}
}

// recall asks a worker to give back the last so many attempts of a slot, but never the running attempt.
// The attempts stay in the slot until the worker confirms.
func (h *sendAhead) recall(sl *slot, count int) {
	var ids []protocol.AttemptID
	for _, a := range sl.Attempts[max(len(sl.Attempts)-count, 1):] {
		if !a.recalled {
			a.recalled = true
			ids = append(ids, a.ID)
		}
	}
	switch {
	case ids == nil:
	case sl.uses() != "": // the starts of such a slot wait for their records, and the recall must not overtake them
		h.out.promise(sl.Shares[0].Worker, protocol.Order{Recall: ids})
	default:
		h.out.order(sl.Shares[0].Worker, protocol.Order{Recall: ids})
	}
}
