package core

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A call's large value stays on the worker that made it, and package values decides what becomes of it there. This file
// is the tasks' side of that. When a value is lost, its call goes back from done to waiting, and so do the calls that
// take the value. From there on it is a task like any other, and is listed among the finished tasks a second time.

// Values takes what clients, workers and the server say about large values.
type Values struct {
	*values.Table
	server *conditions.Server
	jobs   *jobTable
}

// refused fails a task without an attempt, for the reason in an entry of the history.
type refused struct {
	Task task.ID      `cbor:"Task"`
	Ref  protocol.Ref `cbor:"Ref"`
}

// Release takes what a job's client will never name again.
func (vs *Values) Release(id task.JobID, request api.Release) error {
	j := vs.jobs.byID[id]
	if err := cmp.Or(checkOrdinals(j, request.Futures...), task.ValidateBlobNames(request.Blobs)); err != nil {
		return err
	}
	if j.Spec.Python != nil {
		vs.Table.Release(id, request, func(o task.Ordinal) bool { return !final(j.Phases[o]) })
	}
	return nil
}

// Locate says where a call's large values are. For a task that has ended without success, it says nothing.
func (vs *Values) Locate(id task.ID, stored bool) (values.Location, error) {
	j := vs.jobs.byID[id.Job]
	if err := checkOrdinals(j, id.Ordinal); err != nil {
		return values.Location{}, err
	}
	switch p := j.Phases[id.Ordinal]; {
	case p == done:
		return vs.Table.Locate(id, stored), nil
	case final(p):
		return values.Location{}, nil
	case !vs.server.Live || j.dormant:
		return values.Location{Failure: "its value has yet to be made; start a cluster with `sortie up`"}, nil
	case vs.Lineage.HasRun(id):
		return values.Location{Waiting: values.BeingRemade}, nil
	}
	return values.Location{Waiting: "it has not finished"}, nil
}

// tick releases the values of the jobs that have ended, and whose clients have gone without saying so.
func (vs *Values) tick() {
	for _, j := range sorted.Where(vs.jobs.holding, func(j *job) bool { return j.clients == 0 }) {
		if !j.over() || !j.Attached || !vs.Lineage.Awaits(j.ID) {
			delete(vs.jobs.holding, j.ID)
		} else if vs.server.Since(j.lastSeen) > max(ClientGrace, j.Spec.Grace) {
			vs.Table.Release(j.ID, api.Release{All: true}, nil)
		}
	}
	vs.Tick()
}

// noteHolding lists an executor's job that has ended, until its values have been released.
func (t *jobTable) noteHolding(j *job) {
	if j.Spec.Python != nil && j.Ended != 0 {
		put(&t.holding, j.ID, j)
	}
}

// addToLineage tells the table of values that a task of an executor is to run.
func (t *jobTable) addToLineage(j *job, step *task.Step, o task.Ordinal) {
	call := j.Calls[o]
	if call == nil { // the task is a command, or has lost its arguments
		call = &task.Call{}
	}
	t.lineage.Add(task.ID{Job: j.ID, Ordinal: o}, step, call, func(input task.Ordinal) task.State {
		return states[j.Phases[input]]
	})
}

// moveInLineage tells the table of values that a task of an executor has changed its phase.
func (t *jobTable) moveInLineage(j *job, b *batch, o task.Ordinal, from phase) {
	id, to := task.ID{Job: j.ID, Ordinal: o}, j.Phases[o]
	switch {
	case final(to):
		outcome := values.Outcome{Done: to == done, Ran: from == sent, Retriable: j.collectable()}
		if keepsArguments := t.lineage.Finish(id, outcome); to == done && !keepsArguments {
			t.segments.dropCall(j, o)
		}
	case final(from):
		t.addToLineage(j, j.Steps[b.Step], o)
	case from == sent:
		t.lineage.Returned(id)
	}
}

func (t *jobTable) applyRemade(id task.ID) {
	j := t.byID[id.Job]
	j.Remade = true
	takers := t.lineage.Reopen(id)
	t.reopen(j, j.batchOf(id.Ordinal), id.Ordinal)
	for _, o := range takers {
		// The taker looks at its inputs from the start again, so it no longer waits for a later one.
		if call := j.Calls[o]; call != nil && j.Phases[o] == blocked {
			input, isTaker := call.Inputs[j.metInputs[o]], func(waiter task.Ordinal) bool { return waiter == o }
			put(&j.waiters, input, slices.DeleteFunc(j.waiters[input], isTaker))
		}
		delete(j.metInputs, o)
		t.review.add(j.batchOf(o).one(j, o))
	}
}

func (t *jobTable) applyRefused(r *refused) {
	j, o := t.byID[r.Task.Job], r.Task.Ordinal
	j.addPast(o, r.Ref)
	t.segments.add(j, r.Ref.Segment())
	t.move(j, j.batchOf(o), o, failed)
}

// mayHaveOtherInputs reports whether a part of an attempt that was sent now might get other inputs than the parts that
// were sent earlier.
func (a *attempt) mayHaveOtherInputs() bool {
	j := a.slot.job
	return j.Remade && j.Calls[a.Ordinal] != nil && len(j.Calls[a.Ordinal].Inputs) > 0
}

// holding says what may become of the large value of a call's attempt.
func (sc *scheduler) holding(a *attempt, step *task.Step, call *task.Call) protocol.Holding {
	sl, j := a.slot, a.slot.job
	leavesFiles := len(step.Creates) > 0 || step.Stdout != "" || step.Stderr != ""
	if call.Once || leavesFiles || mustBeRecordedFirst(sl, step) || sl.lostRetries(step) == 0 || step.Resumes() ||
		step.Stream || sc.values.Departs(sl.Shares[0].Worker) {
		return protocol.StoreFirst
	}
	reader, found := sc.values.Lineage.OnlyReader(task.ID{Job: j.ID, Ordinal: a.Ordinal})
	if found && !sl.Shares[0].MPI && readsOnce(j, reader) {
		return protocol.HandOver
	}
	return protocol.Hold
}

// readsOnce reports whether a call reads its inputs in one process and one attempt, unless its worker goes.
func readsOnce(j *job, o task.Ordinal) bool {
	b := j.batchOf(o)
	step, needs := j.Steps[b.Step], j.statedNeeds(b, o)
	return step.Retries == 0 && !step.Service && !step.Resumes() && needs.Ranks == 0 &&
		needs.MaxMem == 0 && needs.MaxTime == 0
}
