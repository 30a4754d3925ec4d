package core

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// slot is shares that are given out, with the attempts that use them in turn. The first is
// running, and the rest were sent ahead. It takes the id of the attempt that opened it.
type slot struct {
	ID       protocol.AttemptID `cbor:"ID"`
	Job      task.JobID         `cbor:"Job"`
	Step     int                `cbor:"Step"`
	Time     time.Duration      `cbor:"Time"`
	Shares   []placement.Share  `cbor:"Shares"`
	Attempts []*attempt         `cbor:"Attempts"`
	Since    task.Instant       `cbor:"Since"` // when the first attempt became the first
	Opened   task.Instant       `cbor:"Opened"`
	// Block is that of its workers, or 0.
	Block BlockID `cbor:"Block"`
	// Joined and End bound the time for which all its workers are there.
	Joined task.Instant `cbor:"Joined"`
	End    task.Instant `cbor:"End"`
	// GoneHosts names the workers of Shares that have left while the others still report.
	GoneHosts map[placement.WorkerID]string `cbor:"GoneHosts"`

	job     *job
	queue   *queue       // that tops it up; nil when it takes nothing ahead
	lenders []*attempt   // whose cores it has borrowed, if it takes work ahead
	lastEnd task.Instant // of its last span
	hungry  bool         // it is on that queue's list
	loaded  bool         // it is in scheduler.loaded
}

type attempt struct {
	ID      protocol.AttemptID `cbor:"ID"`
	Ordinal task.Ordinal       `cbor:"Ordinal"`
	// Stopped cancels the task. Withdrawn does so only if the attempt has not started.
	Stopped   bool `cbor:"Stopped"`
	Withdrawn bool `cbor:"Withdrawn"`
	// Forsaken says that a part will never start, and so the others must end.
	Forsaken bool `cbor:"Forsaken"`
	// Retired ends a service that has outlived its job's other tasks.
	Retired bool `cbor:"Retired,omitempty"`

	slot      *slot
	lastWait  *wait // the last that a client inside it has spoken of
	recalled  bool
	postponed map[placement.WorkerID]bool // the parts that have ended, and whose reports wait for room on the disk
	reports   []*protocol.Report          // by share; workers send them again after a restart
}

func (a *attempt) running() bool { return a.slot.Attempts[0] == a }

func (a *attempt) partOn(id placement.WorkerID) int {
	return slices.IndexFunc(a.slot.Shares, func(share placement.Share) bool { return share.Worker == id })
}

func (s *State) applyStarted(r *started) {
	j, o := s.Jobs[r.Task.Job], r.Task.Ordinal
	b := j.batchOf(o)
	sl := s.Slots[r.Slot]
	if sl == nil {
		sl = &slot{ID: r.Slot, Job: j.ID, Step: b.Step, Time: j.needsOf(b, o).Time, Shares: r.Shares, Since: s.Clock}
		s.noteBlocks(sl)
		s.Slots[sl.ID] = sl
		s.indexSlot(sl)
	}
	a := &attempt{ID: r.Attempt, Ordinal: o}
	sl.Attempts = append(sl.Attempts, a)
	s.indexAttempt(sl, a)
	for _, share := range sl.Shares {
		s.Workers[share.Worker].LastAttempt = a.ID
	}
	s.move(j, b, o, sent)
}

func (s *State) indexSlot(sl *slot) {
	sl.job = s.Jobs[sl.Job]
	sl.job.slots++
	sl.job.steps[sl.Step].slots++
	sl.job.steps[sl.job.limiterOf(sl.Step)].limitedSlots++
	sl.job.steps[sl.Step].countWidth(sl, 1)
	s.ledger.Take(sl.Shares)
	for _, share := range sl.Shares {
		sl.job.cores += len(share.Cores)
		if w := s.Workers[share.Worker]; w != nil {
			put(&w.slots, sl.ID, sl)
		}
	}
}

func (s *State) indexAttempt(sl *slot, a *attempt) {
	a.slot = sl
	s.attempts.add(a.ID, a)
	sl.job.attempts.add(a.Ordinal, a)
}

// removeAttempt takes an attempt out of its slot, and frees the slot if that was the last.
func (s *State) removeAttempt(a *attempt) {
	sl, j := a.slot, a.slot.job
	s.withdrawEndpoint(a)
	s.attempts.remove(a.ID)
	j.attempts.remove(a.Ordinal)
	if a.running() {
		sl.Attempts[0], sl.Attempts, sl.Since = nil, sl.Attempts[1:], s.Clock
	} else {
		sl.Attempts = slices.DeleteFunc(sl.Attempts, func(other *attempt) bool { return other == a })
	}
	if len(sl.Attempts) > 0 {
		s.markHungry(sl)
		return
	}
	s.noteUse(sl)
	delete(s.Slots, sl.ID)
	s.unload(sl)
	j.slots--
	j.steps[sl.Step].slots--
	j.steps[j.limiterOf(sl.Step)].limitedSlots--
	j.steps[sl.Step].countWidth(sl, -1)
	s.ledger.Release(sl.Shares)
	for _, share := range sl.Shares {
		j.cores -= len(share.Cores)
		if w := s.Workers[share.Worker]; w != nil {
			delete(w.slots, sl.ID)
		}
	}
	s.unpark(j)
}

// Report takes the end of a worker's part of an attempt. The attempt ends when all parts have.
func (s *State) Report(from placement.WorkerID, report *protocol.Report) {
	a := s.attempts.at(report.Attempt)
	if a == nil || a.partOn(from) < 0 {
		s.promise(from, protocol.Order{Ack: report.Attempt})
		return
	}
	s.takeReport(a, a.partOn(from), report)
}

func (s *State) takeReport(a *attempt, part int, report *protocol.Report) {
	if len(a.slot.Shares) == 1 {
		s.conclude(a, report)
		return
	}
	if a.reports == nil {
		a.reports = make([]*protocol.Report, len(a.slot.Shares))
	}
	if a.reports[part] != nil {
		return
	}
	wasDoomed := a.doomed()
	a.reports[part] = report
	switch {
	case !slices.Contains(a.reports, nil):
		s.conclude(a, a.reports...)
	case a.doomed() && !wasDoomed:
		s.repeatOrders(a) // a dead rank hangs its peers
	}
}

func (a *attempt) doomed() bool {
	return a.Stopped || a.Retired || a.Forsaken || slices.ContainsFunc(a.reports, func(r *protocol.Report) bool {
		return r != nil && !slices.Contains([]task.Cause{task.Succeeded, task.Checkpointed, task.CheckpointFailed}, r.Ending.Cause) // the others are still saving
	})
}

// repeatOrders tells an attempt's workers what has been decided about it since it was sent.
func (s *State) repeatOrders(a *attempt) {
	doomed := a.doomed()
	for part, share := range a.slot.Shares {
		switch {
		case a.reports != nil && a.reports[part] != nil:
		case doomed:
			s.promise(share.Worker, protocol.Order{Stop: a.ID, Retire: a.Retired && !a.Stopped})
		case a.Withdrawn:
			s.promise(share.Worker, protocol.Order{Recall: []protocol.AttemptID{a.ID}})
		}
	}
}

func (s *State) conclude(a *attempt, reports ...*protocol.Report) {
	sl, past := a.slot, &s.past
	*past = Past{Hosts: past.Hosts[:0], Products: emptied(past.Products)}
	past.Previous, _ = sl.job.pastOf(a.Ordinal)
	endings := make([]task.Ending, 0, 1)
	for part, report := range reports {
		past.Hosts, past.Products = append(past.Hosts, s.hostOf(sl, sl.Shares[part].Worker)), append(past.Products, report.Product)
		endings = append(endings, report.Ending)
	}
	past.Ending, past.Decider = task.Combine(endings)
	minTime := s.judgeWalltime(a, &past.Ending)
	judgeCheckpoint(a, &past.Ending)
	judgeInterruption(a, &past.Ending)
	s.explainRerun(a, &past.Ending)
	if sl.queue != nil {
		sl.queue.learn(past.Ending.Ended.Since(past.Ending.Started))
	}
	if a.service() != nil {
		s.judgeService(a, &past.Ending)
	} else if len(sl.Shares) == 1 {
		s.tallyOutcome(sl.job, s.Workers[sl.Shares[0].Worker], past.Ending)
	}
	s.noteSpans(a, &past.Ending)
	place := s.history.Add(sl.Job, a.ID, past)
	s.restateOutput(sl.Job, past)
	s.record(Record{Ended: stow(&s.effects.ends, ended{Attempt: a.ID, Cause: past.Ending.Cause, Ref: place, MinTime: minTime})})
	if sl.job.Attached {
		sl.job.backlog.add(len(sl.job.Finished), past)
	}
	if past.Ending.Skipped {
		s.record(Record{Skipped: sl.Job})
	}
	if past.Ending.Doubtful {
		s.record(Record{Doubted: &task.ID{Job: sl.Job, Ordinal: a.Ordinal}})
	}
	for _, share := range sl.Shares {
		s.promise(share.Worker, protocol.Order{Ack: a.ID})
	}
}

func (s *State) applyEnded(r *ended) {
	a := s.attempts.at(r.Attempt)
	j, o := a.slot.job, a.Ordinal
	if missing := int(o) + 1 - len(j.Pasts); missing > 0 {
		j.Pasts = append(j.Pasts, make([]protocol.Ref, missing)...)
		j.Tries = append(j.Tries, make([]uint32, missing)...)
	}
	j.Pasts[o] = r.Ref
	s.addSegment(j, r.Ref.Segment())
	j.Tries[o]++
	s.noteStep(a, r.Cause)
	b := j.batchOf(o)
	next := s.phaseAfter(a, j.Steps[b.Step], r)
	if s.live && (next == done || next == failed) {
		j.pace.note(a.slot.Since, s.Clock)
	}
	s.removeAttempt(a)
	s.move(j, b, o, next)
}

func (s *State) phaseAfter(a *attempt, step *task.Step, r *ended) phase {
	j, cause := a.slot.job, r.Cause
	if step.Service {
		return s.phaseAfterService(a, cause)
	}
	if cause == task.Succeeded {
		return done
	}
	if a.Stopped {
		return stopped
	}
	if cause == task.OutOfSteps && a.takesStep() {
		return ready // nothing of it has run
	}
	setback := j.setbackOf(a.Ordinal)
	var again bool
	switch cause {
	case task.Interrupted, task.Stopped:
		again, setback.MinTime = !s.runsOnce(step, a.slot), max(setback.MinTime, r.MinTime)
		setback.Interruptions++
	case task.Checkpointed:
		again, setback.Unsaved, setback.Interruptions = true, 0, 0
	case task.CheckpointFailed:
		setback.Unsaved++
		again = mayGoUnsaved(step, setback.Unsaved)
	case task.OutlastsBlocks:
	case task.Lost:
		setback.Losses, setback.LostRetries = setback.Losses+1, s.lostRetries(step, a.slot)
		again = setback.Losses <= setback.LostRetries
	default:
		setback.Failures++
		again = setback.Failures <= step.Retries
		if len(a.slot.Shares) == 1 {
			setback.Avoid, setback.avoidedSince, setback.relented = a.slot.Shares[0].Worker, s.Clock, false
		}
	}
	if again {
		return ready
	}
	return failed
}

func (j *job) setbackOf(o task.Ordinal) *setback {
	if j.Setbacks[o] == nil {
		put(&j.Setbacks, o, &setback{})
	}
	return j.Setbacks[o]
}

// Recalled takes a worker's answer about attempts that had not started, or had.
func (s *State) Recalled(from placement.WorkerID, answer *protocol.Recalled) {
	mine := func(id protocol.AttemptID) bool {
		a := s.attempts.at(id)
		return a != nil && len(a.slot.Shares) == 1 && a.partOn(from) == 0
	}
	var back []protocol.AttemptID
	for _, id := range slices.Compact(slices.Sorted(slices.Values(answer.Returned))) {
		if mine(id) {
			back = append(back, id)
		}
	}
	s.giveBack(back, false)
	for _, id := range answer.Kept {
		if mine(id) && s.attempts.at(id).Withdrawn {
			s.record(Record{Spared: id})
		}
	}
}

func (s *State) giveBack(attempts []protocol.AttemptID, suspect bool) {
	if len(attempts) > 0 {
		s.record(Record{Returned: &returned{attempts, suspect}})
	}
}

func (s *State) applyReturned(r *returned) {
	for _, id := range r.Attempts {
		a := s.attempts.at(id)
		j, o := a.slot.job, a.Ordinal
		s.removeAttempt(a)
		// A suspect may have started, so a cancel of unstarted tasks does not hold for it.
		if a.Stopped || (a.Withdrawn && !r.Suspect) {
			s.move(j, j.batchOf(o), o, stopped)
			continue
		}
		if r.Suspect {
			j.setbackOf(o) // a task with a setback runs alone, so that blame falls on it and no other
		}
		s.move(j, j.batchOf(o), o, ready)
	}
}

func (s *State) slotsOf(j *job) []*slot {
	var slots []*slot
	for _, a := range j.attemptsOf(nil) {
		if a.running() {
			slots = append(slots, a.slot)
		}
	}
	return slots
}
