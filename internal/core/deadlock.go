package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Waiting tasks keep their memory, GPUs and processes, and waits can form a circle. So tasks can still wait
// for each other for ever. The search for those supposes that every other task ends, and every worker comes back.

const (
	// searchPause keeps the search, which costs a pass over the workers, to a small part of the server's time.
	searchPause = time.Second
	// deadlockProof is how long a deadlock must last to be named. It outlasts the wait of a client that has gone.
	deadlockProof = waitLease + searchPause
	// deadlockGrace is how long one must last to be broken, which also gives the last failure time to free something.
	deadlockGrace = 10 * time.Second
)

// deadlocks is what the last search found.
type deadlocks struct {
	searched task.Instant
	broken   task.Instant // when one was last broken
	// byJob has the jobs whose tasks wait in a deadlock, running or not.
	byJob map[*job]*deadlock
}

type deadlock struct {
	explanation
	// job is the one whose end would break it. Queue has its tasks that find no room, and is nil for a circle.
	job   *job
	queue *queue
	// cause says that the end of the job would free something, and that it does not only queue behind another deadlock.
	cause bool
	since task.Instant
}

// deadlockOf returns nil unless some of a job's tasks have been in a deadlock for long enough to be sure.
func (s *State) deadlockOf(j *job) *deadlock {
	d := s.deadlocks.byJob[j]
	if d == nil || s.deadlocks.searched.Since(d.since) < deadlockProof || j.over() || d.job.unfinished() == 0 {
		return nil
	}
	return d
}

// tendDeadlocks looks for deadlocks, and breaks one where no person could add a worker.
func (s *State) tendDeadlocks() {
	if s.now.Since(s.deadlocks.searched) < searchPause {
		return
	}
	s.dropLapsedWaits()
	began := map[*job]task.Instant{}
	for _, d := range s.deadlocks.byJob {
		began[d.job] = d.since
	}
	s.deadlocks.searched, s.deadlocks.byJob = s.now, nil
	if len(s.waits.all) == 0 || s.draining || s.awaited > 0 {
		return
	}
	s.deadlocks.byJob = s.findDeadlocks()
	var due []*deadlock
	for _, d := range s.deadlocks.byJob {
		d.since = cmp.Or(began[d.job], s.now)
		if s.fixed && s.now.Since(max(d.since, s.deadlocks.broken)) >= deadlockGrace {
			due = append(due, d)
		}
	}
	if slices.ContainsFunc(due, func(d *deadlock) bool { return d.cause }) {
		due = slices.DeleteFunc(due, func(d *deadlock) bool { return !d.cause })
	}
	if len(due) > 0 {
		newest := slices.MaxFunc(due, func(a, b *deadlock) int {
			return cmp.Or(cmp.Compare(a.job.ID, b.job.ID), strings.Compare(a.reason, b.reason))
		})
		s.breakDeadlock(newest)
	}
}

func (s *State) breakDeadlock(d *deadlock) {
	s.deadlocks.broken = s.now
	reason := d.reason + "; " + d.advice
	if d.queue != nil {
		s.failQueue(d.queue, reason)
		return
	}
	_ = s.Cancel(d.job.ID, api.Cancel{Reason: reason}) // cannot fail with no task named
}

// whyDeadlocked is empty for a job that is in no deadlock.
func (s *State) whyDeadlocked(j *job) explanation {
	d := s.deadlockOf(j)
	if d == nil {
		return explanation{}
	}
	why := d.explanation
	switch {
	case s.fixed && d.queue != nil:
		why.advice += fmt.Sprintf("; if it lasts, the waiting tasks of job %d will fail", d.job.ID)
	case s.fixed:
		why.advice += fmt.Sprintf("; if it lasts, job %d will be canceled", d.job.ID)
	case d.queue != nil:
		why.advice += fmt.Sprintf("; for now, add a worker or run `sortie cancel %d`", d.job.ID)
	default:
		why.advice += fmt.Sprintf("; for now, run `sortie cancel %d`", d.job.ID)
	}
	return why
}

// search is one look for deadlocks.
type search struct {
	state *State
	*nesting
	// stuck has the waiting tasks that have not been shown to be able to go on, the deepest first.
	stuck []*attempt
	// lacking has, for a job, a queue that finds no room beside the stuck tasks.
	lacking map[*job]lack
}

type lack struct {
	queue    *queue
	shortage placement.Shortage
}

func (s *State) findDeadlocks() map[*job]*deadlock {
	x := &search{state: s, nesting: s.nesting()}
	free := map[*attempt]bool{}
	for _, w := range s.waits.all {
		if s.holds(w) && (w.mayGiveUp || w.waiter.doomed()) {
			free[w.waiter] = true
		}
	}
	x.stuck = slices.Clone(x.lenders)
	// A task that can go on will give back what it holds, which may let others go on.
	for {
		x.stuck = slices.DeleteFunc(x.stuck, func(a *attempt) bool { return free[a] })
		if len(x.stuck) == 0 {
			return nil
		}
		moving := x.takeAwaited(x.movesByItself())
		if len(moving) == 0 {
			moving = x.takeAwaited(x.findsRoom())
		}
		if len(moving) == 0 {
			return x.explainAll()
		}
		for _, j := range moving {
			for _, w := range x.waitsFor[j] {
				free[w.waiter] = true
			}
		}
	}
}

// takeAwaited takes some jobs off the list of those that are in doubt, and returns them.
func (x *search) takeAwaited(chosen map[*job]bool) (taken []*job) {
	x.awaited = slices.DeleteFunc(x.awaited, func(j *job) bool {
		if chosen[j] {
			taken = append(taken, j)
		}
		return chosen[j]
	})
	return taken
}

// movesByItself finds the jobs with a task that is under way and not stuck, or that wait for something that passes.
func (x *search) movesByItself() map[*job]bool {
	stuck, moving := map[*job]int{}, map[*job]bool{}
	for _, a := range x.stuck {
		stuck[a.slot.job]++
	}
	for _, j := range x.awaited {
		moving[j] = j.counts[sent] > stuck[j] || j.counts[ready] > 0 || x.state.held(j) || j.waitsForReader()
	}
	return moving
}

// findsRoom finds the jobs with a task that could start beside the stuck ones, or on a block to come.
func (x *search) findsRoom() map[*job]bool {
	s := x.state
	ledger, fullBlocks := s.ledger.Idle(), map[BlockID]bool{}
	for _, a := range x.stuck {
		ledger.Take(a.slot.Shares)
		fullBlocks[a.slot.Block] = true
	}
	type kind struct {
		class *class
		depth int
	}
	shortages, moving := map[kind]placement.Shortage{}, map[*job]bool{}
	x.lacking = map[*job]lack{}
	x.lendTo(x.awaited, x.stuck, ledger, func(j *job) {
		for _, q := range j.queuesByAge() {
			if q.length == 0 || j.counts[queued] == 0 || q.room() <= 0 {
				continue
			}
			key := kind{q.class, x.depth[j]}
			shortage, known := shortages[key]
			// A task that no worker could hold has a reason of its own.
			if !known && s.obstacleTo(q.class) == "" && !s.mayGetBlock(q.class, fullBlocks) {
				shortage = ledger.Shortage(placement.Request{Needs: q.class.Needs}, s.now)
			}
			shortages[key] = shortage
			if shortage == placement.NoShortage {
				moving[j] = true
			} else {
				x.lacking[j] = lack{q, shortage}
			}
		}
	})
	return moving
}

// mayGetBlock reports whether a pool could supply a worker for a class, although some blocks will never be released.
func (s *State) mayGetBlock(c *class, staying map[BlockID]bool) bool {
	_, prospect := s.prospectOf(c)
	if prospect == noSupply || prospect == stoppedSupply {
		return false
	}
	count := map[string]int{}
	for id := range staying {
		if b := s.Blocks[id]; b != nil {
			count[b.Pool.Name]++
		}
	}
	return slices.ContainsFunc(s.suppliersOf(c).pools, func(name string) bool { return count[name] < s.sitePool(name).MaxBlocks })
}

// explainAll follows the waits of each stuck task inward, to a circle or to a job that finds no room.
func (x *search) explainAll() map[*job]*deadlock {
	stuck := map[*attempt]bool{}
	for _, a := range x.stuck {
		stuck[a] = true
	}
	type link struct {
		wait  *wait
		inner *job
	}
	links := map[*job][]link{}
	for _, inner := range x.awaited {
		for _, w := range x.waitsFor[inner] {
			if outer := w.waiter.slot.job; stuck[w.waiter] {
				links[outer] = append(links[outer], link{w, inner})
			}
		}
	}
	holders := x.describeHolders()
	found, entered := map[*job]*deadlock{}, map[*job]bool{}
	var explain func(*job)
	explain = func(j *job) {
		if _, done := found[j]; done {
			return
		}
		entered[j] = true
		var first *deadlock
		for _, l := range links[j] {
			var d *deadlock
			if entered[l.inner] {
				d = x.circle(l.wait)
			} else {
				explain(l.inner)
				d = found[l.inner]
			}
			if share := l.wait.waiter.slot.Shares[0]; d != nil && (share.Mem > 0 || share.GPUs != nil) {
				d.cause = true
			}
			first = cmp.Or(first, d)
		}
		if l, lacks := x.lacking[j]; lacks && first == nil {
			first = x.shortOf(l, holders)
		}
		found[j], entered[j] = first, false
	}
	for _, a := range slices.Backward(x.stuck) {
		explain(a.slot.job)
	}
	maps.DeleteFunc(found, func(_ *job, d *deadlock) bool { return d == nil })
	return found
}

func (x *search) circle(w *wait) *deadlock {
	own := w.waiter.slot.job
	name := x.state.TaskName(task.ID{Job: own.ID, Ordinal: w.waiter.Ordinal})
	awaited := w.job.title()
	if w.job == own {
		awaited = "its own job"
	}
	return &deadlock{job: w.job, cause: true, explanation: explanation{
		fmt.Sprintf("deadlock: task %s of %s waits for %s, which cannot end before that task does", name, own.title(), awaited),
		"let a task wait only for jobs that do not depend on it, and run what must follow its job with `sortie submit --after`",
	}}
}

func (x *search) shortOf(l lack, holders string) *deadlock {
	j := l.queue.job
	lacking := fmt.Sprintf("there %s free", l.shortage)
	advice := "give --mem and --gpus only to the tasks that use them, or let fewer outer tasks run at once with --max-running"
	switch l.shortage {
	case placement.Ulimit:
		lacking = "a ulimit allows no more tasks at once"
		advice = "start sortie where `ulimit -u` and `ulimit -n` are higher, or let fewer outer tasks run at once with --max-running"
	case placement.TaskLimit:
		lacking = "its pool allows no more tasks of that kind at once"
		advice = "raise that limit in the site file, or let fewer outer tasks run at once with --max-running"
	}
	reason := fmt.Sprintf("deadlock: a task waits for %s, which needs %s, but %s, as tasks that wait lend only their cores: %s",
		j.title(), describeNeeds(l.queue.class.Needs), lacking, holders)
	return &deadlock{job: j, queue: l.queue, explanation: explanation{reason, advice}}
}

// describeHolders says what the stuck tasks hold, for the few jobs that hold the most.
func (x *search) describeHolders() string {
	type holding struct {
		job   *job
		tasks int
		mem   int64
		gpus  task.MilliGPUs
	}
	byJob := map[task.JobID]*holding{}
	for _, a := range x.stuck {
		h := cmp.Or(byJob[a.slot.Job], &holding{job: a.slot.job})
		byJob[a.slot.Job] = h
		h.tasks++
		for _, share := range a.slot.Shares {
			h.mem += share.Mem
			h.gpus += task.MilliGPUs(len(share.GPUs)) * share.OfEach
		}
	}
	all := inOrder(byJob)
	slices.SortStableFunc(all, func(a, b *holding) int {
		return cmp.Or(cmp.Compare(b.gpus, a.gpus), cmp.Compare(b.mem, a.mem), b.tasks-a.tasks)
	})
	var parts []string
	for _, h := range all[:min(len(all), namedHolders)] {
		var held []string
		if h.gpus > 0 {
			held = append(held, h.gpus.String()+" GPU")
		}
		if h.mem > 0 {
			held = append(held, task.FormatBytes(h.mem)+" of memory")
		}
		part := fmt.Sprintf("%s has %s waiting", h.job.title(), task.Plural(h.tasks, "task"))
		if held != nil {
			part += " with " + strings.Join(held, " and ")
		}
		parts = append(parts, part)
	}
	if others := len(all) - len(parts); others > 0 {
		parts = append(parts, "and the rest is with "+task.Plural(others, "other job"))
	}
	return strings.Join(parts, ", ")
}
