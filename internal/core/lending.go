package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A task that waits for a job lends its cores meanwhile. They go only to jobs that some task waits for, and
// that are nested deeper than the lender's own. So a core carries at most one task for each level of nesting,
// and the deepest job can use every lent core. None of this is journaled: clients say it again with each poll.

// waitLease is how long a wait outlives the last word of it. A client polls about once a second.
const waitLease = 3 * time.Second

// waits is what the clients inside tasks have said that they wait for.
type waits struct {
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

// NoteWait says that a task waits for a job. One that may give up, as at a timeout, is never in a deadlock.
func (s *State) NoteWait(waiter task.ID, awaited task.JobID, mayGiveUp bool) {
	own := s.Jobs[waiter.Job]
	if own == nil {
		return
	}
	key := waitKey{own.attempts.at(waiter.Ordinal), s.Jobs[awaited]}
	if key.waiter == nil || key.job.over() {
		return
	}
	w := s.waits.byKey[key]
	if w == nil {
		w = &wait{waitKey: key}
		put(&s.waits.byKey, key, w)
		s.waits.all = append(s.waits.all, w)
	}
	w.until, w.mayGiveUp = s.now.Add(waitLease), mayGiveUp
	if s.holds(w) || !s.holds(key.waiter.lastWait) { // an idle executor must not hide a busy one
		key.waiter.lastWait = w
	}
}

// holds reports whether a wait is in force. An executor polls also while it has no call left.
func (s *State) holds(w *wait) bool {
	return w != nil && !s.lapsed(w) && w.waiter.running() && w.job.unfinished() > 0
}

func (s *State) lapsed(w *wait) bool {
	return s.now > w.until || s.attempts.at(w.waiter.ID) != w.waiter
}

func (s *State) dropLapsedWaits() {
	s.waits.all = slices.DeleteFunc(s.waits.all, func(w *wait) bool {
		lapsed := s.lapsed(w)
		if lapsed {
			delete(s.waits.byKey, w.waitKey)
		}
		return lapsed
	})
}

// nesting is who waits for whom at one moment.
type nesting struct {
	// lenders and awaited have the deepest first.
	lenders []*attempt
	awaited []*job
	// waitsFor lists the waits that a job holds up, by itself or through --after.
	waitsFor map[*job][]*wait
	// depth is 0 for a job that no task waits for, and otherwise one more than that of its deepest waiter.
	depth map[*job]int
}

func (s *State) nesting() *nesting {
	n := &nesting{waitsFor: map[*job][]*wait{}, depth: map[*job]int{}}
	for _, w := range s.waits.all {
		if s.holds(w) {
			n.lenders = append(n.lenders, w.waiter)
			s.addAwaited(n, w, w.job)
		}
	}
	for _, j := range n.awaited {
		n.measure(j)
	}
	slices.SortFunc(n.lenders, func(a, b *attempt) int {
		return cmp.Or(n.depth[b.slot.job]-n.depth[a.slot.job], cmp.Compare(a.ID, b.ID))
	})
	n.lenders = slices.Compact(n.lenders)
	// The job with the fewest running tasks goes first, so that each waiter's job gets about what that waiter lends.
	slices.SortFunc(n.awaited, func(a, b *job) int {
		return cmp.Or(n.depth[b]-n.depth[a], a.slots-b.slots, cmp.Compare(a.ID, b.ID))
	})
	return n
}

func (s *State) addAwaited(n *nesting, w *wait, j *job) {
	known := n.waitsFor[j]
	if len(known) == 0 {
		n.awaited = append(n.awaited, j)
	} else if known[len(known)-1] == w {
		return
	}
	n.waitsFor[j] = append(known, w)
	for _, id := range j.Spec.After {
		if earlier := s.Jobs[id]; verdictOnJob(earlier) == blocked {
			s.addAwaited(n, w, earlier)
		}
	}
}

// measure returns a job's depth. Where waits form a circle, the one that closes it adds nothing.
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

// lendTo visits jobs while a ledger counts as free the cores that each may borrow. Both lists have the deepest first.
func (n *nesting) lendTo(jobs []*job, lenders []*attempt, ledger *placement.Ledger, visit func(*job)) {
	if len(jobs) == 0 {
		return
	}
	for _, a := range lenders {
		ledger.Lend(a.slot.Shares)
	}
	for _, j := range jobs {
		for len(lenders) > 0 && n.depth[lenders[0].slot.job] >= n.depth[j] {
			ledger.Reclaim(lenders[0].slot.Shares)
			lenders = lenders[1:]
		}
		visit(j)
	}
	for _, a := range lenders {
		ledger.Reclaim(a.slot.Shares)
	}
}

// nestingToPlace is nil unless an awaited job may have a task to place.
func (s *State) nestingToPlace() *nesting {
	hasWork := func(w *wait) bool { return (w.job.counts[queued] > 0 || w.job.Spec.After != nil) && s.holds(w) }
	if !slices.ContainsFunc(s.waits.all, hasWork) {
		return nil
	}
	return s.nesting()
}

// placeScarce starts one task of each awaited job that runs none and needs what is never lent. That goes
// before the line, or the memory and GPUs that become free would go to more tasks that come to wait.
func (s *State) placeScarce(n *nesting, budget int) (left int) {
	return s.placeAwaited(n, budget, func(q *queue) bool {
		return q.job.slots == 0 && (q.class.Needs.Mem > 0 || q.class.Needs.GPUs > 0)
	})
}

// placeOnLentCores starts the tasks of awaited jobs for which the line has found no room.
func (s *State) placeOnLentCores(n *nesting, budget int) (left int) {
	return s.placeAwaited(n, budget, func(*queue) bool { return true })
}

func (s *State) placeAwaited(n *nesting, budget int, wanted func(*queue) bool) (left int) {
	if n == nil {
		return budget
	}
	mayStart := func(q *queue) bool { return wanted(q) && q.room() > 0 && !s.held(q.job) }
	jobs := slices.DeleteFunc(slices.Clone(n.awaited), func(j *job) bool { return j.oldestQueue(mayStart) == nil })
	full := map[*class]bool{} // room only shrinks from one job to the next
	mayFit := func(q *queue) bool { return !full[q.class] && mayStart(q) }
	n.lendTo(jobs, n.lenders, s.ledger, func(j *job) {
		for budget > 0 {
			q := s.firstQueue(j, mayFit)
			if q == nil {
				return
			}
			if s.borrow(q) {
				budget--
			} else {
				full[q.class] = true
			}
		}
	})
	return budget
}

// firstQueue returns the queue with a job's next task, among those that pass a test.
func (s *State) firstQueue(j *job, test func(*queue) bool) *queue {
	for {
		var first *queue
		for _, q := range j.queues {
			if q.length > 0 && test(q) && (first == nil || cmp.Or(q.before(first), q.age-first.age) < 0) {
				first = q
			}
		}
		if first == nil {
			return nil
		}
		length := first.length
		first.peek()
		if first.length == length {
			return first
		}
		s.offer(first)
	}
}

// borrow starts a queue's next task while cores are being lent, and reports whether there was room.
func (s *State) borrow(q *queue) bool {
	c := q.class
	// The class's own request remembers misses for which no core was lent.
	shares := s.ledger.Fit(&placement.Request{Needs: c.Needs, Avoid: c.Avoid, Reservation: c.Reservation}, s.now)
	if shares == nil {
		return false
	}
	if q.position == 0 { // the class has had its turn
		s.unreserve(c)
		c.waitingSince = s.now
	}
	sl := s.openSlot(q, shares)
	if sl.queue != nil {
		sl.lenders = s.lendersOf(sl)
	}
	return true
}

// lendersOf lists the attempts whose cores a new slot on one worker has borrowed.
func (s *State) lendersOf(sl *slot) (lenders []*attempt) {
	share := &sl.Shares[0]
	if share.Borrowed == nil {
		return nil
	}
	for _, other := range s.Workers[share.Worker].slots {
		a := other.Attempts[0]
		if other != sl && slices.ContainsFunc(other.Shares[a.partOn(share.Worker)].Cores, share.Borrows) {
			lenders = append(lenders, a)
		}
	}
	return lenders
}

// stillLent reports whether all of a slot's lenders go on waiting, and its job is the reason for one of them.
func (s *State) stillLent(sl *slot) bool {
	resumed := func(a *attempt) bool { return !s.holds(a.lastWait) }
	waitsForIt := func(a *attempt) bool { return s.holds(s.waits.byKey[waitKey{a, sl.job}]) }
	return !slices.ContainsFunc(sl.lenders, resumed) && slices.ContainsFunc(sl.lenders, waitsForIt)
}

// describeWait says what a running attempt waits for, as a clause to append.
func (s *State) describeWait(a *attempt) string {
	if !s.holds(a.lastWait) {
		return ""
	}
	return fmt.Sprintf("; it waits for %s, and lends its cores meanwhile", a.lastWait.job.title())
}

// shortagesOfAwaited says what each queue of an awaited job lacks, even with the cores that it may borrow.
func (s *State) shortagesOfAwaited() (shortages map[*queue]placement.Shortage) {
	n := s.nestingToPlace()
	if n == nil {
		return nil
	}
	type kind struct {
		class *class
		depth int
	}
	known := map[kind]placement.Shortage{}
	n.lendTo(n.awaited, n.lenders, s.ledger, func(j *job) {
		for _, q := range j.queues {
			key := kind{q.class, n.depth[j]}
			if _, found := known[key]; !found {
				known[key] = s.ledger.Shortage(q.class.Request, s.now)
			}
			put(&shortages, q, known[key])
		}
	})
	return shortages
}
