package core

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// scheduler is the part of the state that says what runs next. A restart builds it anew.
type scheduler struct {
	// staged tasks are ready, and are queued once the record that made them so is committed.
	// A dispatch does not wait for its own record, but it never runs ahead of that one.
	staged     []stagedRun
	submitting bool
	opening    []opening

	classes   map[classKey]*class
	waiting   []*class // those that may have queued tasks, by rank
	stirred   []*class // those of them whose rank may be out of date
	thinned   bool     // some queued task has gone other than to a worker, so any rank may be
	line      []*class // a pass's copy of waiting
	reserving []*class // those with a reservation
	avoiding  []*class // those that keep off some worker
	hungry    []*queue // those with slots to top up
	loaded    map[protocol.AttemptID]*slot
	issued    protocol.AttemptID
	made      int // classes and queues, to break ties by age
}

type stagedRun struct {
	stretch
	mark  uint64
	seq   uint64
	front bool // it goes before the tasks that were ready when they were submitted
}

// classKey is all that placement needs to know about a task.
type classKey struct {
	needs task.Needs
	avoid placement.WorkerID
}

// class holds the queues, of any job, whose tasks have equal needs.
type class struct {
	placement.Request
	rank
	stirred bool
	age     int
	queues  queueHeap // those with tasks, and not parked
	users   int       // queues that point here
	listed  bool      // in scheduler.waiting

	waitingSince task.Instant
	// favoured is the last submission that jumps the line, because the class once waited too long.
	favoured uint64
	// checked is the shape of the ledger for which obstacle and fitsOpen hold.
	checked   placement.Version
	obstacle  string
	fitsOpen  bool
	suppliers suppliers
}

type queueKey struct {
	classKey
	priority int
	// limitedStep is 1 + the position of the step whose max_running counts these tasks.
	limitedStep int
}

// queue is one job's tasks of one class and priority. Runs may hold tasks that have since been
// canceled, which are dropped when they come up.
type queue struct {
	key         queueKey
	job         *job
	class       *class
	age         int
	front, back []run
	length      int
	position    int // in its class's heap, or -1
	parked      bool

	typical time.Duration // how long its tasks take
	samples int
	hungry  []*slot
}

type run struct {
	batch        *batch
	first, count int
	seq          uint64
}

func (s *State) stage(j *job, b *batch, o task.Ordinal) {
	if !s.live {
		return
	}
	if n := len(s.staged); n > 0 {
		if last := &s.staged[n-1]; last.batch == b && last.mark == s.recorded && last.first+last.count == int(o) {
			last.count++
			return
		}
	}
	staged := stagedRun{stretch: stretch{j, b, int(o), 1}, mark: s.recorded, seq: b.Seq, front: true}
	if s.submitting {
		staged.seq, staged.front = s.Submissions, false
	}
	s.staged = append(s.staged, staged)
}

// Staged reports whether some task waits for a commit.
func (s *State) Staged() bool { return len(s.staged) > 0 }

// Committed says that the records of the [Effects] with this mark are safe, and its promises sent.
// It reports whether there is now more to place.
func (s *State) Committed(mark uint64) bool {
	s.committed = mark
	s.releaseFreed()
	count := 0
	for ; count < len(s.staged) && s.staged[count].mark <= mark; count++ {
		s.enqueue(s.staged[count], ready)
	}
	s.staged = slices.Delete(s.staged, 0, count)
	return s.openWorkers(mark) || count > 0
}

// enqueue queues those tasks of a run that are in some phase.
func (s *State) enqueue(r stagedRun, from phase) {
	j, b := r.job, r.batch
	uniform := b.NeedsOf == nil && len(j.Changed) == 0 && len(j.Setbacks) == 0
	var q *queue
	for o := task.Ordinal(r.first); int(o) < r.first+r.count; o++ {
		if j.Phases[o] != from {
			continue
		}
		j.Phases[o] = queued
		j.counts[from]--
		j.counts[queued]++
		if q == nil || !uniform {
			q = s.queueFor(j, j.keyOf(b, o))
		}
		runs := &q.back
		if r.front {
			runs = &q.front
		}
		q.length++
		if n := len(*runs); n > 0 {
			if last := &(*runs)[n-1]; last.batch == b && last.seq == r.seq && last.first+last.count == int(o) {
				last.count++
				continue
			}
		}
		*runs = append(*runs, run{b, int(o), 1, r.seq})
		s.offer(q)
	}
}

// limiterOf returns the position of the step whose max_running counts a step's tasks.
func (j *job) limiterOf(step int) int {
	if shared := j.Steps[step].SharesLimit; shared > 0 {
		return shared - 1
	}
	return step
}

func (j *job) keyOf(b *batch, o task.Ordinal) queueKey {
	step := j.Steps[b.Step]
	key := queueKey{classKey: classKey{needs: withLauncher(j.needsOf(b, o), step)}, priority: j.Priority + step.Priority}
	if limiter := j.limiterOf(b.Step); j.Steps[limiter].MaxRunning > 0 {
		key.limitedStep = limiter + 1
	}
	if setback := j.Setbacks[o]; setback != nil {
		if key.needs.MinTime = max(key.needs.MinTime, setback.MinTime); !setback.relented {
			key.avoid = setback.Avoid
		}
		// The neighbours of a task that kills workers are lost with it each time. So the last chance
		// of each is on workers of its own. One loss alone is too common to be worth the idle cores.
		if setback.Losses >= max(cmp.Or(setback.LostRetries, step.LostRetries), 2) {
			key.needs.Exclusive = true
		}
	}
	return key
}

func (s *State) queueFor(j *job, key queueKey) *queue {
	if q := j.queues[key]; q != nil {
		return q
	}
	s.made++
	c := s.classes[key.classKey]
	if c == nil {
		c = &class{Request: placement.Request{Needs: key.needs, Avoid: key.avoid}, age: s.made}
		s.classes[key.classKey] = c
	}
	c.users++
	q := &queue{key: key, job: j, class: c, age: s.made, position: -1}
	put(&j.queues, key, q)
	return q
}

// offer puts a queue in its right place in its class, or takes it out if it has nothing to place.
func (s *State) offer(q *queue) {
	c := q.class
	switch wanted := q.length > 0 && !q.parked; {
	case wanted && q.position >= 0:
		heap.Fix(&c.queues, q.position)
	case wanted:
		heap.Push(&c.queues, q)
		if !c.listed {
			c.waitingSince = s.now
			if s.enterLine(c); c.Avoid != 0 {
				s.avoiding = append(s.avoiding, c)
			}
		}
	case q.position >= 0:
		heap.Remove(&c.queues, q.position)
	}
	s.stir(c)
}

// park keeps a queue out of placement until something about its job changes.
func (s *State) park(q *queue) {
	q.parked = true
	q.job.parked = append(q.job.parked, q)
	s.offer(q)
}

func (s *State) unpark(j *job) {
	for _, q := range j.parked {
		q.parked = false
		s.offer(q)
	}
	j.parked = j.parked[:0]
}

func (s *State) dropQueues(j *job) {
	for _, q := range j.queuesByAge() {
		q.front, q.back, q.length = nil, nil, 0
		s.offer(q)
		if q.class.users--; q.class.users == 0 {
			delete(s.classes, q.key.classKey)
		}
	}
	j.queues, j.parked = nil, nil
}

func (j *job) queuesByAge() []*queue {
	return slices.SortedFunc(maps.Values(j.queues), func(a, b *queue) int { return cmp.Compare(a.age, b.age) })
}

// requeue sorts a job's queued tasks into queues anew.
func (s *State) requeue(j *job) {
	s.dropQueues(j)
	for _, b := range j.Batches {
		s.enqueue(stagedRun{stretch: stretch{j, b, b.First, b.Count}, seq: b.Seq}, queued)
	}
}

func (q *queue) head() *run {
	if len(q.front) > 0 {
		return &q.front[0]
	}
	return &q.back[0]
}

// peek returns the next task, after dropping those that no longer belong here.
// The caller must offer the queue afterwards.
func (q *queue) peek() (*batch, task.Ordinal, bool) {
	for q.length > 0 {
		r := q.head()
		o := task.Ordinal(r.first)
		if q.job.Phases[o] == queued && q.job.keyOf(r.batch, o) == q.key {
			return r.batch, o, true
		}
		q.pop()
	}
	return nil, 0, false
}

func (q *queue) pop() {
	r := q.head()
	r.first++
	r.count--
	q.length--
	switch {
	case r.count > 0:
	case len(q.front) > 0:
		q.front = q.front[1:]
	default:
		q.back = q.back[1:]
	}
}

// before orders queues by priority, and then by when their next task was submitted.
func (q *queue) before(other *queue) int {
	return cmp.Or(cmp.Compare(other.key.priority, q.key.priority), cmp.Compare(q.head().seq, other.head().seq))
}

type queueHeap []*queue

func (h queueHeap) Len() int { return len(h) }

func (h queueHeap) Less(a, b int) bool {
	return cmp.Or(h[a].before(h[b]), cmp.Compare(h[a].age, h[b].age)) < 0
}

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
	*h, last.position = (*h)[:len(*h)-1], -1
	return last
}
