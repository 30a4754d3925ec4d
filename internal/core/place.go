package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// maxPerPass bounds the tasks placed between two looks at the events, so that queries and
	// results are not kept waiting when a large block arrives.
	maxPerPass = 1024
	// patience is how long a class goes without a start before room is reserved for it.
	// Sooner would idle cores for gaps that close by themselves.
	patience = 2 * time.Second
	// avoidPatience is how long a retry keeps off the worker on which it failed. The others may be busy for hours.
	avoidPatience = 30 * time.Second
	// maxReservations bounds how much room stands idle for waiting tasks.
	maxReservations = 4
)

// Place starts what fits, and sends short tasks ahead. It reports whether it stopped at its bound.
func (s *State) Place() (more bool) {
	if s.draining {
		return false
	}
	if s.retireServices(); s.storage.Holding {
		return false
	}
	s.relent()
	nested := s.nestingToPlace()
	budget := s.placeScarce(nested, maxPerPass)
	if budget == 0 {
		return true
	}
	s.lineUp()
	s.line = append(s.line[:0], s.waiting...)
	line := s.line
	holders := make([]*class, 0, maxReservations)
	for len(line) > 0 {
		c, behind := line[0], line[1:]
		switch worthALook := c.Reservation != nil || s.ledger.MayFit(&c.Request); {
		case worthALook && s.nextOf(c) == nil:
			s.unreserve(c)
		case worthALook && s.placeOne(c):
			if budget--; budget == 0 {
				return true
			}
			if s.nextOf(c) == nil {
				break
			}
			if s.rerank(c) {
				position, _ := slices.BinarySearchFunc(behind, c, compareClasses)
				copy(line, behind[:position])
				line[position] = c
			}
			continue
		case len(holders) < maxReservations && s.reserve(c, holders, behind):
			holders = append(holders, c)
		default:
			s.unreserve(c)
		}
		line = behind
	}
	budget = s.placeOnLentCores(nested, budget)
	return budget == 0 || s.sendAhead(budget)
}

// held jobs start nothing.
func (s *State) held(j *job) bool { return j.dormant || s.unsure(j) }

// unsure reports whether a job may have tasks on workers that have not yet reported since a restart.
func (s *State) unsure(j *job) bool { return j.ID <= s.inherited && s.awaited > 0 }

// room is how many more slots the limits on running tasks allow. It is negative once a limit is lowered.
func (q *queue) room() int {
	j, room := q.job, task.MaxTasks
	if j.waitsForReader() {
		return 0
	}
	if j.MaxRunning > 0 {
		room = j.MaxRunning - j.slots
	}
	if step := q.key.limitedStep - 1; step >= 0 {
		room = min(room, j.Steps[step].MaxRunning-j.steps[step].limitedSlots)
	}
	return room
}

func (s *State) placeOne(c *class) bool {
	shares := s.ledger.Fit(&c.Request, s.now)
	if shares == nil {
		return false
	}
	q := c.queues[0]
	s.unreserve(c)
	c.waitingSince = s.now
	s.openSlot(q, shares)
	return true
}

// openSlot starts a queue's next task on some shares.
func (s *State) openSlot(q *queue, shares []placement.Share) *slot {
	b, o, _ := q.peek()
	sl := s.dispatch(q, b, o, 0, shares)
	if s.mayShareSlot(sl, b, o) {
		sl.queue = q
		s.markHungry(sl)
	}
	s.offer(q)
	return sl
}

// relent moves the retries that have waited too long for another worker to the front of the queues that avoid none.
func (s *State) relent() {
	for _, c := range s.avoiding {
		for {
			q := s.nextOf(c)
			if q == nil {
				break
			}
			b, o, _ := q.peek()
			setback := q.job.Setbacks[o]
			if s.now.Since(max(setback.avoidedSince, s.begun)) < avoidPatience {
				break
			}
			setback.relented = true
			q.pop()
			s.offer(q)
			s.enqueue(stagedRun{stretch: stretch{q.job, b, int(o), 1}, seq: b.Seq, front: true}, queued)
		}
	}
}

// dispatch sends the next task of a queue to a slot, or with slot 0 opens one on the shares.
func (s *State) dispatch(q *queue, b *batch, o task.Ordinal, slotID protocol.AttemptID, shares []placement.Share) *slot {
	q.pop()
	s.issued++
	id := s.issued
	s.record(Record{Started: stow(&s.effects.starts, started{
		Attempt: id, Task: task.ID{Job: q.job.ID, Ordinal: o}, Slot: cmp.Or(slotID, id), Shares: shares,
	})})
	a := s.attempts.at(id)
	// A restart can learn of an unrecorded attempt only from a worker that lives and has all of it.
	// Where that is not enough, the dispatch waits for its record.
	orders := &s.effects.Orders
	if step := q.job.Steps[b.Step]; len(a.slot.Shares) > 1 || s.runsOnce(step, a.slot) || step.Service || s.usesServices(q.job, step) {
		orders = &s.effects.Promises
	}
	for part, share := range a.slot.Shares {
		*orders = append(*orders, Addressed{share.Worker, protocol.Order{Start: s.assignment(a, part)}})
	}
	if shares != nil {
		q.job.tallyOn(shares[0].Worker)
		q.job.noteUlimit(s.Workers[shares[0].Worker])
	}
	return a.slot
}

func (s *State) assignment(a *attempt, part int) *protocol.Assignment {
	sl, j, o := a.slot, a.slot.job, a.Ordinal
	b := j.batchOf(o)
	item := j.itemOf(b, o)
	_, tries := j.pastOf(o)
	needs := j.needsOf(b, o)
	assignment := &protocol.Assignment{
		Held:   protocol.Held{Attempt: a.ID, Task: task.ID{Job: j.ID, Ordinal: o}, Slot: sl.ID, Share: sl.Shares[part]},
		Number: tries + 1, StepIndex: b.Step, Index: item.Index, Values: item.Values, Time: sl.Time,
		Job: j.Spec, Step: j.Steps[b.Step], Exclusive: needs.Exclusive, Again: tries > 0, Reading: j.reading(),
	}
	if setback := j.Setbacks[o]; setback != nil {
		assignment.Again, assignment.AfterLoss = true, setback.Losses > 0 || tries == 0 // or was sent ahead to a lost worker
	}
	assignment.AfterLoss = assignment.AfterLoss || j.ID <= s.Unheard
	if a.service() != nil {
		assignment.Time, assignment.BackOff = max(j.timeLeft(o), time.Millisecond), j.backOff(o)
	}
	if s.usesServices(j, assignment.Step) {
		assignment.Services = s.serviceVariables(j, b, o)
	}
	if needs.Ranks > 0 {
		assignment.MPI = &protocol.Layout{Part: part}
		if first := s.Workers[sl.Shares[0].Worker]; first != nil {
			assignment.MPI.Port = first.FirstPort + sl.Shares[0].Cores[0]
		}
		for _, share := range sl.Shares {
			host := s.hostOf(sl, share.Worker)
			node := host
			if w := s.Workers[share.Worker]; w != nil {
				node = cmp.Or(w.Node, host)
			}
			assignment.MPI.Hosts, assignment.MPI.Nodes = append(assignment.MPI.Hosts, host), append(assignment.MPI.Nodes, node)
			assignment.MPI.Ranks = append(assignment.MPI.Ranks, share.Ranks)
		}
	}
	if call := j.Calls[o]; call != nil {
		assignment.Args = &call.Args
		for _, input := range call.Inputs {
			assignment.InputRefs = append(assignment.InputRefs, j.Pasts[input])
		}
	}
	if j.ArgumentsDropped && assignment.Step.Source == task.Calls { // a retry of an earlier job can revive it
		assignment.Args, assignment.Fault = &task.Value{}, "its arguments were dropped when its executor had gone; submit the call again"
	}
	return assignment
}

// reserve keeps room for a class that found none, if it has waited long enough or outranks one
// behind it. It reports whether the class now has a reservation.
func (s *State) reserve(c *class, holders, behind []*class) bool {
	overdue := s.now.Since(c.waitingSince) >= patience && !s.followsWiderRow(c)
	if !overdue && (len(behind) == 0 || behind[len(behind)-1].priority >= c.priority) {
		return false
	}
	// Favour passes by turns, or a stream of wide tasks would win it back before the narrow had theirs.
	waitedLonger := func(other *class) bool { return other.waitingSince < c.waitingSince }
	if overdue && c.turn > c.favoured && !slices.ContainsFunc(holders, waitedLonger) {
		c.favoured = s.Submissions
		s.stir(c)
	}
	if c.Reservation.Active() {
		return true
	}
	s.unreserve(c) // one that has lost a worker
	// Those behind give way. Two reservations can then never wait for each other.
	givesWay := func(other *class) bool { return other.Reservation.Active() && !slices.Contains(holders, other) }
	if (!s.ledger.HasUnreserved() && !slices.ContainsFunc(s.reserving, givesWay)) || !s.fitsOpen(c) {
		return false
	}
	for !s.ledger.Reserve(&c.Request) {
		if !slices.ContainsFunc(s.reserving, givesWay) {
			return false
		}
		for _, other := range slices.Clone(s.reserving) {
			if givesWay(other) {
				s.unreserve(other)
			}
		}
	}
	s.reserving = append(s.reserving, c)
	for _, id := range c.Reservation.Workers() {
		for _, sl := range s.Workers[id].slots {
			if sl.Time > 0 {
				c.Reservation.Until = max(c.Reservation.Until, sl.Since.Add(sl.Time))
			}
		}
	}
	return true
}

func (s *State) unreserve(c *class) {
	if c.Reservation != nil {
		s.ledger.Unreserve(c.Reservation)
		c.Reservation, s.reserving = nil, slices.DeleteFunc(s.reserving, func(other *class) bool { return other == c })
	}
}

func (s *State) obstacleTo(c *class) string {
	s.survey(c)
	return c.obstacle
}

func (s *State) fitsOpen(c *class) bool {
	s.survey(c)
	return c.fitsOpen
}

// survey finds whether idle workers could hold a class, once for each change of the workers.
func (s *State) survey(c *class) {
	if shape := s.ledger.Shape() + 1; c.checked != shape {
		c.checked, c.obstacle, c.fitsOpen = shape, "", s.ledger.FitsOpen(c.Needs)
		if !c.fitsOpen {
			c.obstacle = s.ledger.Obstacle(c.Needs)
		}
	}
}

// SetFixed says whether the workers that are here are all that there will be.
// While they are, a task that fits none of them is refused or fails, rather than wait for ever.
func (s *State) SetFixed(fixed bool) { s.fixed = fixed }

// failUnfit fails the queued tasks that would wait for ever with someone waiting for them: those
// that neither a worker nor a block to come can hold, in a fixed cluster or for want of a sound pool.
func (s *State) failUnfit() {
	for _, c := range slices.Clone(s.waiting) {
		if s.obstacleTo(c) == "" || s.draining {
			continue
		}
		why, prospect := s.prospectOf(c)
		for _, q := range slices.Clone(c.queues) {
			givesUp := (s.fixed && prospect == noSupply) || ((s.fixed || q.job.Attached) && s.outOfHope(q, prospect))
			if s.held(q.job) || !givesUp {
				continue
			}
			reason := "it can never run: " + why.reason
			if prospect == stalledBlocks {
				reason = "no block could start within the pool's stall_timeout: " + why.reason
			}
			s.failQueue(q, reason+s.nextStep(q.job, prospect))
		}
	}
}

func (s *State) failQueue(q *queue, reason string) {
	for _, _, found := q.peek(); found; _, _, found = q.peek() {
		r := q.head()
		needs := q.job.needsOf(r.batch, task.Ordinal(r.first))
		s.record(Record{Unfit: &unfit{q.job.ID, r.first, r.count, needs, reason}})
	}
	s.offer(q)
}

// nextStep ends the reason of a task that fails for want of a sound pool, in a cluster that ends with it.
func (s *State) nextStep(j *job, p prospect) string {
	switch {
	case p == noSupply || !s.Embedded:
		return ""
	case j.Spec.Python != nil:
		return "; mend the site file, and run the program again"
	default:
		return "; mend the site file, and go on with `sortie run --resume`"
	}
}

func (s *State) applyUnfit(r *unfit) {
	j := s.Jobs[r.Job]
	if !slices.ContainsFunc(j.Unfit, func(known *unfit) bool { return known.Needs == r.Needs }) {
		j.Unfit = append(j.Unfit, r)
	}
	b := j.batchOf(task.Ordinal(r.First))
	for o := task.Ordinal(r.First); int(o) < r.First+r.Count; o++ {
		if p := j.Phases[o]; (p == ready || p == queued) && j.needsOf(b, o) == r.Needs {
			s.move(j, b, o, unplaced)
		}
	}
}
