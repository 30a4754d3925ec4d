package core

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// shortTask is the longest that is sent ahead. Beside a longer one, the round trip to the server is nothing.
	shortTask = 50 * time.Millisecond
	// workAhead is how much of them waits in each slot. It is enough for reports to go in few batches.
	workAhead = 150 * time.Millisecond
	// maxAhead bounds it in tasks, for those that take microseconds.
	maxAhead = 1024
	// maxAheadInJob bounds it over all of a job's slots. Past that the server is the limit, and more
	// would only cost memory and keep questions waiting.
	maxAheadInJob = 16 << 10
	// stalled is how long a slot's running task may keep those behind it waiting.
	stalled = 5 * shortTask
	// AheadTick is how often [State.Tick] should come while work is out ahead.
	AheadTick = 20 * time.Millisecond
)

// mayShareSlot reports whether a task may be sent ahead, or have others sent after it. When a
// worker is lost, only the first attempt of a slot is known to have run, so a task that must
// run at most once, or has gone wrong before, has a slot to itself. So have services,
// and their users, whose addresses would go stale.
func (s *State) mayShareSlot(sl *slot, b *batch, o task.Ordinal) bool {
	j, step := sl.job, sl.job.Steps[b.Step]
	return j.needsOf(b, o).Ranks == 0 && !s.runsOnce(step, sl) && j.Setbacks[o] == nil && !step.Service && !s.usesServices(j, step)
}

func (q *queue) learn(took time.Duration) {
	q.samples++
	q.typical += (took - q.typical) / time.Duration(min(q.samples, 8))
}

// depth is how many tasks to keep ahead in each slot. It starts small, as the first tasks to
// end are the shortest.
func (q *queue) depth() int {
	if q.typical > shortTask {
		return 0
	}
	return min(int(workAhead/max(q.typical, time.Microsecond)), 2*q.samples, maxAhead, maxAheadInJob/max(q.job.slots, 1))
}

func (s *State) markHungry(sl *slot) {
	q := sl.queue
	if q == nil || sl.hungry || q.depth() == 0 || len(sl.Attempts)-1 > q.depth()/2 {
		return
	}
	sl.hungry = true
	if q.hungry = append(q.hungry, sl); len(q.hungry) == 1 {
		s.hungry = append(s.hungry, q)
	}
}

// sendAhead tops up the hungry slots. Those that get nothing stay listed, for tasks yet to come.
// It reports whether it stopped because it had sent about so many.
func (s *State) sendAhead(budget int) (more bool) {
	last := s.issued + protocol.AttemptID(budget)
	s.hungry = slices.DeleteFunc(s.hungry, func(q *queue) bool {
		// An even share keeps the last tasks of a job from all landing in one slot.
		share := (q.length + q.job.slots - 1) / max(q.job.slots, 1)
		for len(q.hungry) > 0 && (len(q.hungry[0].Attempts) == 0 || q.length > 0) {
			if more = s.issued >= last; more {
				return false
			}
			sl := q.hungry[0]
			q.hungry[0], q.hungry, sl.hungry = nil, q.hungry[1:], false
			if len(sl.Attempts) > 0 {
				s.topUp(sl, min(q.depth()+1-len(sl.Attempts), share))
			}
		}
		if len(q.hungry) > 2*q.job.slots { // freed slots pile up behind one that runs long
			q.hungry = slices.DeleteFunc(q.hungry, func(sl *slot) bool { return len(sl.Attempts) == 0 })
		}
		return len(q.hungry) == 0
	})
	return more
}

func (s *State) topUp(sl *slot, count int) {
	q, w := sl.queue, s.Workers[sl.Shares[0].Worker]
	if !w.open || w.hasUnkillable(sl) || !s.ledger.Admits(w.ID, &q.class.Needs) || q.room() < 0 || s.held(q.job) ||
		s.now.Since(sl.Since) > shortTask || q.job.tallyOn(w.ID).streak > 0 {
		return
	}
	// The line could not use lent cores, so a slot on them gives way only to their lenders.
	borrows := sl.lenders != nil
	if (borrows && !s.stillLent(sl)) || (!borrows && s.ledger.Reserved(w.ID, &q.class.Request)) {
		return
	}
	defer s.offer(q)
	for ; count > 0; count-- {
		b, o, found := q.peek()
		if !found || !s.mayShareSlot(sl, b, o) || (!borrows && q.outranked()) {
			return
		}
		s.dispatch(q, b, o, sl.ID, nil)
		if q.class.waitingSince = s.now; !sl.loaded {
			sl.loaded = true
			put(&s.loaded, sl.ID, sl)
		}
	}
}

// outranked reports whether another queue of the class should get the next free slot.
func (q *queue) outranked() bool {
	rivals := q.class.queues
	// If q leads the heap, the next best is one of its two children.
	return slices.ContainsFunc(rivals[:min(len(rivals), 3)], func(rival *queue) bool { return rival.before(q) < 0 })
}

// HasAhead reports whether work is out ahead.
func (s *State) HasAhead() bool { return len(s.loaded) > 0 }

// takeBack recalls work that waits behind a slow task, or while there is room for it elsewhere.
func (s *State) takeBack() {
	doubtful := func(sl *slot) bool {
		return len(sl.Attempts) == 1 || sl.queue.length == 0 || s.now.Since(sl.Since) > stalled
	}
	for _, sl := range someInOrder(s.loaded, doubtful) {
		q, ahead := sl.queue, len(sl.Attempts)-1
		running := s.now.Since(sl.Since)
		switch {
		case ahead == 0:
			s.unload(sl)
		case running > stalled:
			q.learn(running)
			s.recall(sl, ahead)
			s.unload(sl)
		case q.length == 0 && running+time.Duration(ahead)*q.typical > AheadTick && q.room() > 0 &&
			s.ledger.Fit(&q.class.Request, s.now) != nil:
			s.recall(sl, (ahead+1)/2)
		}
	}
}

func (s *State) unload(sl *slot) {
	if sl.loaded {
		sl.loaded = false
		delete(s.loaded, sl.ID)
	}
}

// recall asks for the last so many attempts of a slot. They stay there until the worker confirms.
func (s *State) recall(sl *slot, count int) {
	var ids []protocol.AttemptID
	for _, a := range sl.Attempts[max(len(sl.Attempts)-count, 1):] {
		if !a.recalled {
			a.recalled = true
			ids = append(ids, a.ID)
		}
	}
	if ids != nil {
		s.order(sl.Shares[0].Worker, protocol.Order{Recall: ids})
	}
}
