package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// slot is cores, memory and GPUs that have been given out, with the attempts that use them in turn. The first attempt
// is running, and the others were sent ahead. A slot has the id of the attempt that opened it.
type slot struct {
	ID       protocol.AttemptID `cbor:"ID"`
	Job      task.JobID         `cbor:"Job"`
	Step     int                `cbor:"Step"`
	Time     time.Duration      `cbor:"Time"`
	Shares   []placement.Share  `cbor:"Shares"`
	Attempts []*attempt         `cbor:"Attempts"`
	Since    task.Instant       `cbor:"Since"` // when the first attempt became the first
	Opened   task.Instant       `cbor:"Opened"`
	// Block is the block of the slot's first worker, or 0. Only in an ssh pool can the workers be in several blocks.
	Block supply.BlockID `cbor:"Block"`
	// Joined and End bound the time for which all the slot's workers are there.
	Joined task.Instant `cbor:"Joined"`
	End    task.Instant `cbor:"End"`
	// GoneHosts names the workers that have left while the slot's other workers have yet to report.
	GoneHosts map[placement.WorkerID]string `cbor:"GoneHosts"`

	job     *job
	pool    *site.Pool   // the recipe of Block, or nil
	queue   *queue       // the queue that fills the slot; nil if no task may be sent ahead to it
	lenders []*attempt   // the tasks whose cores the slot has borrowed; set only if it has a queue
	lastEnd task.Instant // when the slot's last attempt ended
	low     bool         // the slot is in queue.lowSlots
}

// attempt is one try at a task, from its dispatch until all its workers have reported.
type attempt struct {
	ID      protocol.AttemptID `cbor:"ID"`
	Ordinal task.Ordinal       `cbor:"Ordinal"`
	// Stopped cancels the task. Withdrawn cancels it only if the attempt has not started.
	Stopped   bool `cbor:"Stopped"`
	Withdrawn bool `cbor:"Withdrawn"`
	// Abandoned says that one worker's part will never start, so the other parts must end.
	Abandoned bool `cbor:"Forsaken"`
	// Retired stops a service whose job's other tasks have ended.
	Retired bool `cbor:"Retired,omitempty"`
	// Outdated stops an attempt that began before tasks that it waits for were added or retried. It runs again.
	Outdated bool `cbor:"Outdated,omitempty"`

	slot     *slot
	lastWait *wait // the last wait that a client inside the task has announced
	recalled bool
	// postponed has the workers whose part has ended, but whose report waits for room on the disk.
	postponed map[placement.WorkerID]bool
	// reports has one entry for each share. It is not kept, because workers report again after a restart.
	reports []*protocol.Report
}

func (a *attempt) running() bool { return a.slot.Attempts[0] == a }

func (a *attempt) step() *task.Step { return a.slot.job.Steps[a.slot.job.batchOf(a.Ordinal).Step] }

// firstStep is the step of the task that opened the slot. Its rules for running again hold for every attempt in the
// slot, though a task that was sent ahead may be of another step.
func (sl *slot) firstStep() *task.Step { return sl.job.Steps[sl.Step] }

func (a *attempt) needs() task.Needs {
	return a.slot.job.needsOf(a.slot.job.batchOf(a.Ordinal), a.Ordinal)
}

// partOn returns the position of a worker's share, or -1.
func (a *attempt) partOn(id placement.WorkerID) int {
	return slices.IndexFunc(a.slot.Shares, func(share placement.Share) bool { return share.Worker == id })
}

func (a *attempt) hasReported(part int) bool { return a.reports != nil && a.reports[part] != nil }

// mustStop reports whether the parts of an attempt that still run are to be stopped.
func (a *attempt) mustStop() bool {
	// After a checkpoint signal, one part's end is no reason to stop the others, which may still be saving.
	harmless := []task.Cause{task.Succeeded, task.Checkpointed, task.CheckpointFailed}
	failed := func(r *protocol.Report) bool { return r != nil && !slices.Contains(harmless, r.Ending.Cause) }
	return a.Stopped || a.Retired || a.Outdated || a.Abandoned || slices.ContainsFunc(a.reports, failed)
}

// repeatOrders tells an attempt's workers what has been decided about it since it was sent.
func (a *attempt) repeatOrders(out *recorder) {
	stop := a.mustStop()
	for part, share := range a.slot.Shares {
		switch {
		case a.hasReported(part):
		case stop:
			out.promise(share.Worker, protocol.Order{Stop: a.ID, Retire: a.Retired && !a.Stopped})
		case a.Withdrawn:
			out.promise(share.Worker, protocol.Order{Recall: []protocol.AttemptID{a.ID}})
		}
	}
}

// usesSlurmStep reports whether an attempt may need a Slurm job step to start its ranks.
func (a *attempt) usesSlurmStep() bool {
	return a.slot.Shares[0].MPI && withLauncher(a.needs(), a.step()).UsesSlurmStep()
}

// uses is what the slot holds of counted resources.
func (sl *slot) uses() task.Resources { return sl.Shares[0].Uses }

// countInto adds what a slot holds to a sum, or with a sign of -1 takes it away. It returns the slot's cores.
func (sl *slot) countInto(sum *cause.Holding, sign int) (cores int) {
	for i := range sl.Shares {
		share := &sl.Shares[i]
		cores += len(share.Cores)
		sum.Mem += int64(sign) * share.Mem
		sum.GPUs += task.MilliGPUs(sign*len(share.GPUs)) * share.OfEach
	}
	sum.Tasks += sign
	sum.Cores += sign * cores
	return cores
}

// slotTable holds the open slots and their attempts. It is changed only while a record is applied.
type slotTable struct {
	server   *conditions.Server
	ledger   *placement.Ledger
	blocks   *supply.Blocks
	jobs     *jobTable
	workers  *workerTable
	queues   *queueSet
	ahead    *sendAhead
	segments *segments

	byID     map[protocol.AttemptID]*slot
	attempts index[protocol.AttemptID]
}

func (t *slotTable) applyStarted(r *started) {
	j, o := t.jobs.byID[r.Task.Job], r.Task.Ordinal
	b := j.batchOf(o)
	sl := t.byID[r.Slot]
	if sl == nil {
		sl = &slot{
			ID: r.Slot, Job: j.ID, Step: b.Step, Time: j.needsOf(b, o).Time, Shares: r.Shares,
			Since: t.server.Clock, Opened: t.server.Clock,
		}
		for _, share := range sl.Shares {
			w := t.workers.byID[share.Worker]
			sl.Block = cmp.Or(sl.Block, w.Block)
			sl.Joined = max(sl.Joined, w.Joined)
			if end := w.Size.End; end != 0 {
				sl.End = min(cmp.Or(sl.End, end), end)
			}
			t.blocks.NoteTask(w.Block)
		}
		t.add(sl)
	}
	a := &attempt{ID: r.Attempt, Ordinal: o}
	sl.Attempts = append(sl.Attempts, a)
	t.indexAttempt(sl, a)
	for _, share := range sl.Shares {
		t.workers.byID[share.Worker].LastAttempt = a.ID
	}
	t.jobs.move(j, b, o, sent)
}

func (t *slotTable) add(sl *slot) {
	t.byID[sl.ID] = sl
	sl.job = t.jobs.byID[sl.Job]
	if b := t.blocks.Get(sl.Block); b != nil {
		sl.pool = b.Pool
	}
	sl.countInJob(1)
	t.ledger.Take(sl.Shares)
	for _, share := range sl.Shares {
		if w := t.workers.byID[share.Worker]; w != nil {
			put(&w.slots, sl.ID, sl)
		}
	}
}

// countInJob enters a slot into the counts of its job and step, or with a sign of -1 takes it out.
func (sl *slot) countInJob(sign int) {
	j, step := sl.job, &sl.job.steps[sl.Step]
	width := sl.countInto(&j.holding, sign)
	step.slots += sign
	j.steps[j.limiterOf(sl.Step)].limitedSlots += sign
	if step.batches[0].NeedsOf != nil {
		put(&step.slotsByWidth, width, step.slotsByWidth[width]+sign)
		if step.slotsByWidth[width] == 0 {
			delete(step.slotsByWidth, width)
		}
	}
}

func (t *slotTable) indexAttempt(sl *slot, a *attempt) {
	a.slot = sl
	t.attempts.add(a.ID, a)
	sl.job.attempts.add(a.Ordinal, a)
}

// remove takes an attempt out of its slot and moves its task on. It closes the slot if no attempt is left.
func (t *slotTable) remove(a *attempt, next phase) {
	sl, j := a.slot, a.slot.job
	t.jobs.withdrawEndpoint(j, a.Ordinal)
	t.attempts.remove(a.ID)
	j.attempts.remove(a.Ordinal)
	if a.running() {
		sl.Attempts[0], sl.Attempts = nil, sl.Attempts[1:]
		sl.Since = t.server.Clock
	} else {
		sl.Attempts = slices.DeleteFunc(sl.Attempts, func(other *attempt) bool { return other == a })
	}
	if len(sl.Attempts) > 0 {
		t.ahead.noteLow(sl)
	} else {
		t.close(sl)
	}
	if a.Outdated {
		next = t.jobs.phaseAfterOutdated(a, next)
	}
	t.jobs.move(j, j.batchOf(a.Ordinal), a.Ordinal, next)
}

func (t *slotTable) close(sl *slot) {
	if sl.Block != 0 {
		t.blocks.NoteUse(sl.Block, t.workers.nodeSeconds(sl, t.server.Clock))
	}
	delete(t.byID, sl.ID)
	delete(t.ahead.loaded, sl.ID)
	sl.countInJob(-1)
	t.ledger.Release(sl.Shares)
	for _, share := range sl.Shares {
		if w := t.workers.byID[share.Worker]; w != nil {
			delete(w.slots, sl.ID)
		}
	}
	t.queues.unpark(sl.job)
}

func (t *slotTable) applyEnded(r *ended) {
	a := t.attempts.at(r.Attempt)
	j, o := a.slot.job, a.Ordinal
	j.lastEnded = o
	if last, _ := j.pastOf(o); last == 0 || last != r.Ref { // a task that is still up to date keeps its last attempt
		j.addPast(o, r.Ref)
	}
	if r.Cause != task.Succeeded && j.versionOf(o) != 0 {
		j.setVersion(o, 0)
	}
	t.segments.add(j, r.Ref.Segment())
	if a.usesSlurmStep() {
		t.noteJobStep(a.slot, r.Cause == task.OutOfSteps)
	}
	if r.Cause != task.Succeeded {
		t.jobs.noteCutShort(a, r.Cause)
	}
	next := phaseAfter(a, r, t.server.Clock)
	if t.server.Live && (next == done || next == failed) {
		j.rate.note(a.slot.Since, t.server.Clock)
	}
	t.remove(a, next)
}

// noteJobStep learns whether the Slurm job of a slot's workers has reached its MaxStepCount.
// A worker that joins the Slurm job later finds that out again, at no cost to any task.
func (t *slotTable) noteJobStep(sl *slot, refused bool) {
	t.blocks.NoteJobStep(sl.Block, refused)
	for _, share := range sl.Shares {
		used := t.workers.byID[share.Worker]
		if !refused || used == nil || used.OutOfSteps {
			continue
		}
		// All the workers that were joined by hand have the same group, whichever Slurm jobs they are in.
		sameJob := func(w *worker) bool { return w.Size.Group == used.Size.Group && w.Allocation == used.Allocation }
		for _, w := range sorted.Where(t.workers.byID, sameJob) {
			w.OutOfSteps = true
			t.ledger.RunOutOfSteps(w.ID)
		}
	}
}

func (t *slotTable) applyReturned(r *returned) {
	for _, id := range r.Attempts {
		a := t.attempts.at(id)
		if r.Suspect {
			t.jobs.noteCutShort(a, task.Lost)
		}
		// A suspect attempt may have started, so a cancel of unstarted tasks does not apply to it.
		if a.Stopped || (a.Withdrawn && !r.Suspect) {
			t.remove(a, stopped)
			continue
		}
		if r.Suspect {
			a.slot.job.setbackOf(a.Ordinal) // a task with a setback runs alone, so a further loss is its own
		}
		t.remove(a, ready)
	}
}
