package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxPerPass bounds the tasks that are started between two looks at the events, so that questions and results are not
// kept waiting when a large block arrives.
const maxPerPass = 1024

// scheduler takes tasks from the queues and starts them on workers. It also fails the tasks that can never start.
type scheduler struct {
	server  *conditions.Server
	out     *recorder
	ledger  *placement.Ledger
	jobs    *jobTable
	workers *workerTable
	slots   *slotTable
	queues  *queueSet
	ahead   *sendAhead
	waits   *waits
	why     *causes
	wording cause.Wording

	resources *resourceLine
	values    *values.Table
	locality  *locality
	borrowing *borrowing

	issued protocol.AttemptID // the last id that was given to an attempt
	budget int                // how many more tasks this pass may start
	pass   []*class           // this pass's copy of the line
}

// place makes one pass over the waiting tasks, and reports whether it used up its budget.
func (sc *scheduler) place() (more bool) {
	sc.budget = maxPerPass
	sc.queues.expireAvoidance()
	sc.locality.requeueWaiters()
	nested := sc.waits.nestingToPlace()
	sc.placeAwaited(nested, needsWhatIsNotLent)
	sc.placeLine()
	sc.placeAwaited(nested, func(*queue) bool { return true })
	sc.placeOnLentCores(nested)
	return sc.budget == 0 || sc.sendAhead()
}

// placeLine offers the free room to each class in turn, and reserves room for the first few that find none.
func (sc *scheduler) placeLine() {
	qs := sc.queues
	qs.sortLine()
	sc.resources.update()
	sc.pass = append(sc.pass[:0], qs.line...)
	holders := make([]*class, 0, maxReservations)
	for line := sc.pass; len(line) > 0 && sc.budget > 0; {
		c, behind := line[0], line[1:]
		worthALook := c.Reservation != nil || sc.ledger.MayFit(&c.Request)
		switch {
		case worthALook && qs.next(c) == nil:
			qs.unreserve(c)
		case worthALook && sc.locality.waitsForData(c.queues[0]):
			continue
		case worthALook && !sc.resources.holdsBack(c) && sc.start(c.queues[0], &c.Request) != nil:
			if qs.next(c) == nil {
				break
			}
			if qs.reposition(c) {
				position, _ := slices.BinarySearchFunc(behind, c, compareClasses)
				copy(line, behind[:position])
				line[position] = c
			}
			continue
		case len(holders) < maxReservations && sc.reserve(c, holders, behind):
			holders = append(holders, c)
		default:
			qs.unreserve(c)
		}
		line = behind
	}
}

// start opens a slot for a queue's next task. It returns nil if the request finds no room.
func (sc *scheduler) start(q *queue, request *placement.Request) *slot {
	b, o := q.peek()
	shares, _ := sc.locality.fit(request, sc.locality.near(q, o))
	if shares == nil {
		return nil
	}
	if q.position == 0 { // the class has had its turn
		sc.queues.unreserve(q.class)
		q.class.waitingSince = sc.server.Now
	}
	sc.locality.noteStart(q.job, o)
	sl := sc.dispatch(q, b, o, 0, shares)
	j, w := q.job, sc.workers.byID[shares[0].Worker]
	j.scoreOn(w.ID)
	if limit := w.Size.MaxProcesses; limit > 0 && j.ulimit == nil && j.unfinished() > limit {
		j.ulimit = w.ulimit()
	}
	if mayShareSlot(sl, b, o) {
		sl.queue = q
		sc.ahead.noteLow(sl)
	}
	sc.queues.update(q)
	return sl
}

// dispatch sends a queue's next task to a slot. With slot 0, it opens a new slot on the shares.
func (sc *scheduler) dispatch(q *queue, b *batch, o task.Ordinal, to protocol.AttemptID, on []placement.Share) *slot {
	q.pop()
	sc.budget--
	sc.issued++
	r := started{Attempt: sc.issued, Task: task.ID{Job: q.job.ID, Ordinal: o}, Slot: cmp.Or(to, sc.issued), Shares: on}
	sc.out.record(Record{Started: appendRef(&sc.out.effects.starts, r)})
	a := sc.slots.attempts.at(r.Attempt)
	// After a crash, the server learns of an unrecorded attempt only from a live worker that has the whole attempt.
	// Where that would not be enough, the order waits for its record. That includes a task with counted resources,
	// which the next server could otherwise give out again before the worker is back.
	orders := &sc.out.effects.Orders
	step := q.job.Steps[b.Step]
	if len(a.slot.Shares) > 1 || mustBeRecordedFirst(a.slot, step) || a.slot.uses() != "" ||
		q.job.hasHandles(o) || passesOnInputs(q.job, o) {
		orders = &sc.out.effects.Promises
	}
	for part, share := range a.slot.Shares {
		*orders = append(*orders, Addressed{share.Worker, protocol.Order{Start: sc.assignment(a, part)}})
	}
	return a.slot
}

// mustBeRecordedFirst reports whether the server must know for sure that a step's task has started. That holds for
// a task that may run only once, for a service, and for a task that is told the address of a service.
func mustBeRecordedFirst(sl *slot, step *task.Step) bool {
	return sl.runsOnce(step) || step.Service || usesServices(sl.job, step)
}

// assignment is all that one of an attempt's workers needs to run its part.
func (sc *scheduler) assignment(a *attempt, part int) *protocol.Assignment {
	sl, j, o := a.slot, a.slot.job, a.Ordinal
	b := j.batchOf(o)
	item, needs := j.itemOf(b, o), j.needsOf(b, o)
	_, tries := j.pastOf(o)
	setback := j.Setbacks[o]
	// A task with a setback and no attempt was sent ahead to a worker that was lost.
	afterLoss := j.ID <= sc.jobs.lastUnheard || (setback != nil && (setback.Losses > 0 || tries == 0))
	assignment := &protocol.Assignment{
		Held:   protocol.Held{Attempt: a.ID, Task: task.ID{Job: j.ID, Ordinal: o}, Slot: sl.ID, Share: sl.Shares[part]},
		Number: tries + 1, StepIndex: b.Step, Index: item.Index, Values: item.Values, Time: sl.Time,
		Job: j.Spec, Step: j.Steps[b.Step], Exclusive: needs.Exclusive, Reading: readingOf(j),
		Again: (tries > 0 && j.versionOf(o) == 0) || setback != nil, AfterLoss: afterLoss,
	}
	if a.service() != nil {
		assignment.Time = max(a.serviceTimeLeft(), time.Millisecond)
		assignment.BackOff = a.serviceBackOff()
	}
	if usesServices(j, assignment.Step) {
		assignment.Services = serviceVariables(j, b, o)
	}
	if len(assignment.Step.Creates) > 0 {
		assignment.Upstream, assignment.Force = upstreamOf(j, b, o), j.Summaries[b.Step]
	}
	if needs.Ranks > 0 {
		assignment.MPI = sc.layout(sl, part)
	}
	if call := j.Calls[o]; call != nil {
		assignment.Args, assignment.CallDigest = &call.Args, call.Digest
		assignment.Holding = sc.holding(a, assignment.Step, call)
		if j.Remade {
			assignment.FirstBegan = sc.values.Lineage.FirstBegan(assignment.Task)
		}
		for _, input := range call.Inputs {
			assignment.InputRefs = append(assignment.InputRefs, j.Pasts[input])
		}
	}
	if assignment.Step.Actor {
		assignActor(a, assignment)
	}
	if j.ArgumentsDropped && assignment.Step.Source == task.Calls { // a retry of an earlier job can revive such a call
		assignment.Args = &task.Value{}
		assignment.Fault = "its arguments were dropped when its executor had gone; submit the call again"
	}
	return assignment
}

// layout tells one worker of an MPI task where all the task's ranks are.
func (sc *scheduler) layout(sl *slot, part int) *protocol.Layout {
	layout := &protocol.Layout{Part: part}
	if first := sc.workers.byID[sl.Shares[0].Worker]; first != nil {
		layout.Port = first.FirstPort + sl.Shares[0].Cores[0]
	}
	for _, share := range sl.Shares {
		host := sc.workers.hostOf(sl, share.Worker)
		node := host
		if w := sc.workers.byID[share.Worker]; w != nil {
			node = cmp.Or(w.Node, host)
		}
		layout.Hosts = append(layout.Hosts, host)
		layout.Nodes = append(layout.Nodes, node)
		layout.Ranks = append(layout.Ranks, share.Ranks)
	}
	return layout
}

// failUnfit fails the queued tasks that would wait for ever while someone waits for them. Those are the tasks that
// neither a worker nor a future block can hold, either in a fixed cluster or because no suitable pool works.
func (sc *scheduler) failUnfit() {
	for _, c := range slices.Clone(sc.queues.line) {
		if !sc.queues.unfit(c) || sc.server.Draining {
			continue
		}
		_, prospect := sc.why.prospect(c)
		for _, q := range slices.Clone(c.queues) {
			needsPerson := (sc.server.Fixed || q.job.Attached) && sc.why.needsPerson(q, prospect)
			if (needsPerson || (sc.server.Fixed && prospect == supply.NoPool)) && !q.job.held() {
				sc.failQueue(q, cause.GaveUp{
					Unfit: sc.why.unfit(q), Stalled: prospect == supply.Stalled,
					Embedded: sc.server.Embedded, Python: q.job.Spec.Python != nil,
				})
			}
		}
	}
}

// failQueue fails all the tasks of a queue.
func (sc *scheduler) failQueue(q *queue, why cause.Cause) {
	reason := sc.wording.Line(why)
	for b, o := q.peek(); b != nil; b, o = q.peek() {
		sc.out.record(Record{Unfit: &unfit{q.job.ID, int(o), q.head().span(), q.job.needsOf(b, o), reason}})
	}
	sc.queues.update(q)
}

func (t *jobTable) applyUnfit(r *unfit) {
	j := t.byID[r.Job]
	if !slices.ContainsFunc(j.Unfit, func(known *unfit) bool { return known.Needs == r.Needs }) {
		j.Unfit = append(j.Unfit, r)
	}
	b := j.batchOf(task.Ordinal(r.First))
	for o := range (taskRange{j, b, r.First, r.Count}).ordinals {
		if p := j.Phases[o]; (p == ready || p == queued) && j.needsOf(b, o) == r.Needs {
			t.move(j, b, o, unplaced)
		}
	}
}
