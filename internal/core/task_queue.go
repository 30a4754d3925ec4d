package core

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// avoidTimeout is how long a retry avoids the worker on which it failed. The other workers may be busy for hours.
const avoidTimeout = 30 * time.Second

// queueSet holds the tasks that are ready and wait for room. A queue has one job's tasks with equal needs, a class has
// the queues of all jobs with equal needs, and the line has the classes in the order in which they get room.
// A restart builds all this anew from the tasks' phases.
type queueSet struct {
	server *conditions.Server
	ledger *placement.Ledger
	pools  *supply.Pools

	// staged holds ready tasks until the record that made them ready is committed. A task's start does not wait for
	// its own record, but must never be known before the record that allowed it.
	staged []stagedRange
	// submitting is set while a submission is applied. Its tasks go behind those that are already queued.
	submitting bool
	// submissions counts the submissions to all jobs. It alone is kept in a snapshot.
	submissions uint64

	classes   map[classKey]*class
	line      []*class // the classes that may have queued tasks, by precedence
	stale     []*class // those in the line whose precedence may be out of date
	allStale  bool     // a queued task has gone other than to a worker, so any precedence may be out of date
	reserving []*class // the classes that have a reservation
	avoiding  []*class // the classes that avoid a worker
	made      int      // counts classes and queues, to break ties by age
}

type stagedRange struct {
	taskRange
	mark  uint64 // the count of records that must be committed first
	seq   uint64
	front bool // the tasks go before those that were already ready when they were submitted
}

// classKey is all that placement needs to know about a task.
type classKey struct {
	needs task.Needs
	avoid placement.WorkerID
}

type queueKey struct {
	classKey
	priority int
	// Streams and actors have queues of their own, because they may borrow less than other tasks.
	stream, actor bool
	// limitedStep is 1 + the position of the step whose max_running counts these tasks, or 0 if there is no limit.
	limitedStep int
	// ranges keeps the tasks apart whose limits could be lowered to different low ends. It is zero without a range.
	ranges unique.Handle[stepRanges]
}

// queue is one job's tasks of one class and priority. It may still hold tasks that have been canceled, which are
// dropped when they come up.
type queue struct {
	key         queueKey
	job         *job
	class       *class
	age         int
	front, back []queueEntry
	length      int
	position    int // in the heap of its class, or -1
	parked      bool

	// These belong to [sendAhead].
	typical  time.Duration // how long the queue's tasks take
	samples  int
	lowSlots []*slot
}

// queueEntry is consecutive tasks of one batch. Its seq is the submission that gives it its place. Where a grid
// decides the needs, it passes over the tasks that have other needs, so that a queue does not need an entry for each
// task.
type queueEntry struct {
	batch              *batch
	first, last, count int
	seq                uint64
}

// after returns the task that would follow another in the entry.
func (e *queueEntry) after(o int) int {
	return e.batch.First + e.batch.NeedsBy.NextAlike(o-e.batch.First)
}

// ordinals yields the entry's tasks.
func (e *queueEntry) ordinals(yield func(task.Ordinal) bool) {
	for o, left := e.first, e.count; left > 0 && yield(task.Ordinal(o)); left-- {
		o = e.after(o)
	}
}

// span counts the entry's tasks, and those that it passes over.
func (e *queueEntry) span() int { return e.last - e.first + 1 }

// stage takes a task that has just become ready.
func (qs *queueSet) stage(j *job, b *batch, o task.Ordinal) {
	if !qs.server.Live {
		return
	}
	if n := len(qs.staged); n > 0 {
		last := &qs.staged[n-1]
		if last.batch == b && last.mark == qs.server.Recorded && last.first+last.count == int(o) {
			last.count++
			return
		}
	}
	staged := stagedRange{taskRange: b.one(j, o), mark: qs.server.Recorded, seq: b.Seq, front: !qs.submitting}
	if qs.submitting {
		staged.seq = qs.submissions
	}
	qs.staged = append(qs.staged, staged)
}

// enqueueCommitted queues the staged tasks whose records are now safe, and reports whether there were any.
func (qs *queueSet) enqueueCommitted() bool {
	count := 0
	for ; count < len(qs.staged) && qs.staged[count].mark <= qs.server.Committed; count++ {
		qs.enqueue(qs.staged[count], ready)
	}
	qs.staged = slices.Delete(qs.staged, 0, count)
	return count > 0
}

// enqueueJob queues those tasks of a job that are in some phase.
func (qs *queueSet) enqueueJob(j *job, from phase) {
	for _, b := range j.Batches {
		qs.enqueue(stagedRange{taskRange: b.all(j), seq: b.Seq}, from)
	}
}

// enqueue queues those tasks of a range that are in some phase.
func (qs *queueSet) enqueue(r stagedRange, from phase) {
	j, b := r.job, r.batch
	allAsSubmitted := len(j.Changed) == 0 && len(j.Setbacks) == 0 && len(j.Overruns) == 0
	var recent [16]struct { // saves looking up the queue of every task
		variant int
		queue   *queue
	}
	for o := range r.ordinals {
		if j.Phases[o] != from {
			continue
		}
		j.Phases[o] = queued
		j.counts[from]--
		j.counts[queued]++
		variant := b.Variant(int(o) - b.First)
		known := &recent[variant%len(recent)]
		q := known.queue
		switch {
		case !allAsSubmitted && j.hasOwnNeeds(o):
			q = qs.queueFor(j, queueKeyOf(j, b, o))
		case q == nil || known.variant != variant:
			q = qs.queueFor(j, queueKeyOf(j, b, o))
			known.variant, known.queue = variant, q
		}
		entries := &q.back
		if r.front {
			entries = &q.front
		}
		q.length++
		if n := len(*entries); n > 0 {
			if last := &(*entries)[n-1]; last.batch == b && last.seq == r.seq && last.after(last.last) == int(o) {
				last.last = int(o)
				last.count++
				continue
			}
		}
		*entries = append(*entries, queueEntry{b, int(o), int(o), 1, r.seq})
		qs.update(q)
	}
}

// hasOwnNeeds reports whether a task's past may put it in another queue than the tasks that were submitted like it.
func (j *job) hasOwnNeeds(o task.Ordinal) bool {
	_, changed := j.Changed[o]
	return changed || j.Setbacks[o] != nil ||
		j.overrunOf(o, task.MemLimit) != nil || j.overrunOf(o, task.TimeLimit) != nil
}

// limiterOf returns the position of the step whose max_running counts a step's tasks.
func (j *job) limiterOf(step int) int { return cmp.Or(j.Steps[step].SharesLimit, step+1) - 1 }

func queueKeyOf(j *job, b *batch, o task.Ordinal) queueKey {
	step := j.Steps[b.Step]
	key := queueKey{priority: j.Priority + step.Priority, stream: step.Stream, actor: step.Actor}
	needs := j.statedNeeds(b, o)
	if needs.MaxMem != 0 || needs.MaxTime != 0 {
		key.ranges = unique.Make(rangesOf(j, b, needs))
		needs = j.needsOf(b, o)
	}
	key.needs = withLauncher(needsToPlace(needs, step), step)
	if limiter := j.limiterOf(b.Step); j.Steps[limiter].MaxRunning > 0 {
		key.limitedStep = limiter + 1
	}
	if setback := j.Setbacks[o]; setback != nil {
		key.needs.MinTime = max(key.needs.MinTime, setback.MinTime)
		if !setback.avoidExpired {
			key.avoid = setback.Avoid
		}
		// A task that kills its worker takes the worker's other tasks with it each time. So every task gets its last
		// try on workers of its own. A first loss is too common to be worth the idle cores.
		if setback.Losses >= max(cmp.Or(setback.LostRetries, step.LostRetries), 2) {
			key.needs.Exclusive = true
		}
	}
	return key
}

func (qs *queueSet) queueFor(j *job, key queueKey) *queue {
	if j.queues[key] == nil {
		qs.made++
		c := qs.classes[key.classKey]
		if c == nil {
			c = &class{Request: placement.Request{Needs: key.needs, Avoid: key.avoid}, age: qs.made}
			c.uses = key.needs.Uses.Total()
			qs.classes[key.classKey] = c
		}
		c.users++
		put(&j.queues, key, &queue{key: key, job: j, class: c, age: qs.made, position: -1})
	}
	return j.queues[key]
}

// update puts a queue in its right place in its class, or takes it out if it has nothing to place.
func (qs *queueSet) update(q *queue) {
	c := q.class
	switch wanted := q.length > 0 && !q.parked; {
	case wanted && q.position >= 0:
		heap.Fix(&c.queues, q.position)
	case wanted:
		heap.Push(&c.queues, q)
		if !c.inLine {
			c.waitingSince = qs.server.Now
			qs.enterLine(c)
			if c.Avoid != 0 {
				qs.avoiding = append(qs.avoiding, c)
			}
		}
	case q.position >= 0:
		heap.Remove(&c.queues, q.position)
	}
	qs.markStale(c)
}

// park keeps a queue out of placement until something about its job changes.
func (qs *queueSet) park(q *queue) {
	q.parked = true
	q.job.parked = append(q.job.parked, q)
	qs.update(q)
}

func (qs *queueSet) unpark(j *job) {
	for _, q := range j.parked {
		q.parked = false
		qs.update(q)
	}
	j.parked = j.parked[:0]
}

// drop removes all the queues of a job.
func (qs *queueSet) drop(j *job) {
	for _, q := range j.queuesByAge() {
		q.front, q.back, q.length = nil, nil, 0
		qs.update(q)
		q.class.users--
		if q.class.users == 0 {
			delete(qs.classes, q.key.classKey)
		}
	}
	j.queues, j.parked = nil, nil
}

// requeue sorts a job's queued tasks into queues anew, after their needs or their priority have changed.
func (qs *queueSet) requeue(j *job) {
	qs.drop(j)
	qs.enqueueJob(j, queued)
}

// restage is like requeue, but the tasks are queued only when the records so far are committed.
func (qs *queueSet) restage(j *job) {
	qs.drop(j)
	for _, b := range j.Batches {
		for o, end := b.First, b.First+b.Count; o < end; o++ {
			first := o
			for ; o < end && j.Phases[o] == queued; o++ {
				j.Phases[o] = ready
			}
			if o > first {
				tasks := taskRange{j, b, first, o - first}
				qs.staged = append(qs.staged, stagedRange{taskRange: tasks, mark: qs.server.Recorded, seq: b.Seq})
			}
		}
	}
	j.counts[ready], j.counts[queued] = j.counts[ready]+j.counts[queued], 0
}

// expireAvoidance lets the retries that have waited too long for another worker use any worker, ahead of other tasks.
func (qs *queueSet) expireAvoidance() {
	for _, c := range qs.avoiding {
		for q := qs.next(c); q != nil; q = qs.next(c) {
			b, o := q.peek()
			setback := q.job.Setbacks[o]
			if qs.server.Since(max(setback.avoidedSince, qs.server.Begun)) < avoidTimeout {
				break
			}
			setback.avoidExpired = true
			q.pop()
			qs.update(q)
			qs.enqueue(stagedRange{taskRange: b.one(q.job, o), seq: b.Seq, front: true}, queued)
		}
	}
}

func (j *job) queuesByAge() []*queue {
	return slices.SortedFunc(maps.Values(j.queues), func(a, b *queue) int { return cmp.Compare(a.age, b.age) })
}

// oldestQueue returns the oldest of a job's queues that has tasks and passes a test, or nil. The test may be nil.
func (j *job) oldestQueue(test func(*queue) bool) (oldest *queue) {
	if j.counts[queued] == 0 {
		return nil
	}
	for _, q := range j.queues {
		if q.length > 0 && (oldest == nil || q.age < oldest.age) && (test == nil || test(q)) {
			oldest = q
		}
	}
	return oldest
}

// room is how many more slots the limits on running tasks allow. It is negative after a limit has been lowered.
func (q *queue) room() int { return q.roomWithout(0) }

// roomWithout is like room, if so many of the job's slots do not count against the limit of the whole job.
func (q *queue) roomWithout(uncounted int) int {
	j := q.job
	if j.waitsForReader() {
		return 0
	}
	room := task.MaxTasks
	if j.MaxRunning > 0 {
		room = j.MaxRunning - j.running() + uncounted
	}
	if step := q.key.limitedStep - 1; step >= 0 {
		room = min(room, j.Steps[step].MaxRunning-j.steps[step].limitedSlots)
	}
	return room
}

func (q *queue) head() *queueEntry {
	if len(q.front) > 0 {
		return &q.front[0]
	}
	return &q.back[0]
}

// peek returns the queue's next task, after dropping the tasks that no longer belong in the queue.
// The batch is nil if no task is left. If any task was dropped, the caller must call [queueSet.update].
func (q *queue) peek() (*batch, task.Ordinal) {
	for ; q.length > 0; q.pop() {
		head := q.head()
		if o := task.Ordinal(head.first); q.job.Phases[o] == queued && queueKeyOf(q.job, head.batch, o) == q.key {
			return head.batch, o
		}
	}
	return nil, 0
}

// pushFront makes a task the queue's next.
func (q *queue) pushFront(o task.Ordinal) {
	b := q.job.batchOf(o)
	q.front = slices.Insert(q.front, 0, queueEntry{b, int(o), int(o), 1, b.Seq})
	q.length++
}

func (q *queue) pop() {
	head := q.head()
	head.first = head.after(head.first)
	head.count--
	q.length--
	switch {
	case head.count > 0:
	case len(q.front) > 0:
		q.front = q.front[1:]
	default:
		q.back = q.back[1:]
	}
}

// compare orders queues by priority, and then by when their next task was submitted.
func (q *queue) compare(other *queue) int {
	return cmp.Or(cmp.Compare(other.key.priority, q.key.priority), cmp.Compare(q.head().seq, other.head().seq))
}

// goesBefore is compare with ties broken by age.
func (q *queue) goesBefore(other *queue) bool { return cmp.Or(q.compare(other), q.age-other.age) < 0 }

type queueHeap []*queue

func (h queueHeap) Len() int { return len(h) }

func (h queueHeap) Less(a, b int) bool { return h[a].goesBefore(h[b]) }

func (h queueHeap) Swap(a, b int) {
	h[a], h[b] = h[b], h[a]
	h[a].position, h[b].position = a, b
}

func (h *queueHeap) Push(q any) {
	q.(*queue).position = len(*h)
	*h = append(*h, q.(*queue))
}

func (h *queueHeap) Pop() any {
	last := (*h)[len(*h)-1]
	last.position = -1
	*h = (*h)[:len(*h)-1]
	return last
}
