package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cancel cancels waiting tasks now. A task that is on a worker gets its outcome when the worker
// answers, so one that finished first stays done.
func (s *State) Cancel(id task.JobID, request api.Cancel) error {
	j := s.Jobs[id]
	if err := j.checkOrdinals(request.Tasks); err != nil {
		return err
	}
	if j.over() {
		return nil
	}
	if request.Unstarted && len(request.Tasks) > 0 && s.unsure(j) {
		j.toWithdraw = append(j.toWithdraw, request)
		return nil
	}
	s.record(Record{Canceled: &canceled{id, request.Tasks, request.Unstarted, cmp.Or(request.Reason, "canceled by the user")}})
	// Later attempts go first, or a worker would start each one as the one before it is stopped.
	for _, a := range slices.Backward(j.attemptsOf(request.Tasks)) {
		s.repeatOrders(a)
	}
	return nil
}

func (j *job) checkOrdinals(tasks []task.Ordinal) error {
	for _, o := range tasks {
		if int(o) >= len(j.Phases) {
			return fmt.Errorf("job %d has no task %d; `sortie tasks %[1]d` lists them", j.ID, o)
		}
	}
	return nil
}

// attemptsOf lists, by id, the attempts under way of some tasks, or with none named, of all.
func (j *job) attemptsOf(tasks []task.Ordinal) []*attempt {
	var attempts []*attempt
	if len(tasks) == 0 {
		attempts = slices.SortedFunc(j.attempts.all(), func(a, b *attempt) int { return cmp.Compare(a.Ordinal, b.Ordinal) })
	}
	for _, o := range tasks {
		if a := j.attempts.at(o); a != nil {
			attempts = append(attempts, a)
		}
	}
	slices.SortFunc(attempts, func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
	return attempts
}

// Withdrawn answers a cancel of named tasks: which are canceled without having started.
// It is not settled while a worker has yet to say.
func (s *State) Withdrawn(id task.JobID, tasks []task.Ordinal) (withdrawn []task.Ordinal, settled bool) {
	j := s.Jobs[id]
	if len(j.toWithdraw) > 0 {
		return nil, false
	}
	withdrawn = []task.Ordinal{}
	for _, o := range tasks {
		if a := j.attempts.at(o); a != nil && a.Withdrawn {
			return nil, false
		}
		if _, tries := j.pastOf(o); j.Phases[o] == stopped && tries == 0 {
			withdrawn = append(withdrawn, o)
		}
	}
	return withdrawn, true
}

func (s *State) applyCanceled(r *canceled) {
	j := s.Jobs[r.Job]
	cancel := func(b *batch, o task.Ordinal) {
		// A task with a setback and no attempt was sent ahead to a worker that was then lost.
		if _, tries := j.pastOf(o); r.Unstarted && (tries > 0 || j.Setbacks[o] != nil) {
			return
		}
		switch j.Phases[o] {
		case blocked, ready, queued:
			s.move(j, b, o, stopped)
		case sent:
			if a := j.attempts.at(o); !r.Unstarted {
				a.Stopped = true
				s.withdrawEndpoint(a)
			} else if !a.running() {
				a.Withdrawn = true
			}
		}
	}
	for _, o := range r.Tasks {
		cancel(j.batchOf(o), o)
	}
	if len(r.Tasks) > 0 {
		return
	}
	if !r.Unstarted {
		j.Open, j.CancelReason = false, r.Reason
	}
	j.eachTask(cancel)
	s.noteEnd(j)
}

func (j *job) eachTask(visit func(*batch, task.Ordinal)) {
	for _, b := range j.Batches {
		for o := b.First; o < b.First+b.Count; o++ {
			visit(b, task.Ordinal(o))
		}
	}
}

// Retry reopens tasks that have an outcome, and whatever was canceled because of them.
func (s *State) Retry(id task.JobID, request api.Retry) (api.Retried, error) {
	j := s.Jobs[id]
	err := cmp.Or(checkChange(request.Change), j.checkOrdinals(request.Tasks), j.checkOrigins(request.Origins))
	if err != nil {
		return api.Retried{}, err
	}
	if j.Spec.Python != nil && (j.Attached || j.lacksArguments()) {
		return api.Retried{}, fmt.Errorf("job %d belongs to a Python executor, whose futures have their results; submit the calls again", id)
	}
	if j.CancelReason != "" && !j.over() {
		return api.Retried{}, fmt.Errorf("job %d is still being canceled; try again when `sortie wait %[1]d` returns", id)
	}
	before := j.unfinished()
	retried := api.Retried{Cursor: len(j.Finished)}
	r := &reopened{id, request.Failed, request.Canceled, request.Change, request.Attach, request.Tasks, nil, nil}
	r.Origins = request.Origins
	if len(r.Tasks) > 0 && !slices.ContainsFunc(r.Tasks, func(o task.Ordinal) bool { return r.takes(j.Phases[o]) }) {
		return retried, nil
	}
	if r.Corrections, err = s.admitCorrections(j, r, request.Corrections); err != nil {
		return api.Retried{}, err
	}
	// A waiting task changes its queue with its needs.
	requeue := slices.ContainsFunc(r.Corrections, func(c task.Correction) bool { return c.Needs != nil && !final(j.Phases[c.Ordinal]) })
	s.record(Record{Reopened: r})
	if requeue {
		s.requeue(j)
	}
	retried.Tasks, retried.Corrected = j.unfinished()-before, len(r.Corrections)
	j.dormant = false
	s.unpark(j)
	return retried, nil
}

func checkChange(change task.Change) error { return task.Needs{CPUs: 1}.With(change).Validate() }

func (r *reopened) takes(p phase) bool {
	return (p == failed && r.Failed) || (p == stopped && r.Canceled) || p == unplaced
}

func (s *State) applyReopened(r *reopened) {
	j := s.Jobs[r.Job]
	if j.over() {
		j.Attached = r.Attached
	}
	for _, c := range r.Corrections {
		j.correct(c)
	}
	j.replaceOrigins(r.Origins)
	reopen := func(b *batch, o task.Ordinal) {
		if r.takes(j.Phases[o]) {
			if r.Change != (task.Change{}) {
				put(&j.Changed, o, j.statedNeeds(b, o).With(r.Change))
			}
			s.move(j, b, o, blocked)
		}
	}
	for _, o := range r.Tasks {
		reopen(j.batchOf(o), o)
	}
	if len(r.Tasks) == 0 {
		j.eachTask(reopen)
	}
	if j.counts[unplaced] == 0 {
		j.Unfit = nil
	}
	if r.Canceled || j.counts[stopped] == 0 {
		j.CancelReason = ""
	}
	// Dependencies point to earlier tasks and jobs, so one pass in order revives all that it should.
	affected := map[task.JobID]*job{}
	j.gatherDependents(affected)
	for _, later := range inOrder(affected) {
		if later == j || later.CancelReason == "" {
			s.reviewJob(later)
		}
	}
	s.reviving = true
	s.reviewAll()
	for _, later := range inOrder(affected) {
		s.reviveServices(later)
	}
	s.reviewAll()
	s.reviving = false
}

// gatherDependents adds a job, and all that wait for it however indirectly.
func (j *job) gatherDependents(found map[task.JobID]*job) {
	if found[j.ID] != nil {
		return
	}
	found[j.ID] = j
	for _, dependent := range j.dependents {
		dependent.gatherDependents(found)
	}
}

// Update changes a job and its waiting tasks.
func (s *State) Update(id task.JobID, request api.Update) error {
	j := s.Jobs[id]
	r := &updated{id, valueOr(request.Priority, j.Priority), valueOr(request.MaxRunning, j.MaxRunning),
		valueOr(request.Attached, j.Attached), request.Change}
	if r.MaxRunning < 0 {
		return fmt.Errorf("max_running is %d; give a count, or 0 for no limit", r.MaxRunning)
	}
	if err := checkChange(r.Change); err != nil {
		return err
	}
	s.record(Record{Updated: r})
	s.requeue(j)
	for _, sl := range s.slotsOf(j) {
		s.recall(sl, len(sl.Attempts))
	}
	return nil
}

func valueOr[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

func (s *State) applyUpdated(r *updated) {
	j := s.Jobs[r.Job]
	j.Priority, j.MaxRunning, j.Attached = r.Priority, r.MaxRunning, r.Attached
	s.noteAttachment(j)
	for _, b := range j.Batches {
		for i := range b.Needs {
			b.Needs[i] = b.Needs[i].With(r.Change)
		}
	}
	for o, needs := range j.Changed {
		j.Changed[o] = needs.With(r.Change)
	}
}

// Forget drops a job that has ended.
func (s *State) Forget(id task.JobID) error {
	if !s.Jobs[id].over() {
		return fmt.Errorf("job %d has not ended; wait for it, or run `sortie cancel %[1]d` first", id)
	}
	s.record(Record{Forgotten: id})
	return nil
}

func (s *State) applyForgotten(id task.JobID) {
	j := s.Jobs[id]
	delete(s.Jobs, id)
	delete(s.byClient, j.Client)
	s.effects.Freed = true
	for _, after := range j.Spec.After {
		if earlier := s.Jobs[after]; earlier != nil {
			earlier.dependents = slices.DeleteFunc(earlier.dependents, func(d *job) bool { return d == j })
		}
	}
}

// Attend counts a client that keeps an attached job alive, or with -1 one that has gone.
func (s *State) Attend(id task.JobID, clients int) {
	if j := s.Jobs[id]; j != nil {
		j.clients += clients
		j.lastSeen = s.now
	}
}
