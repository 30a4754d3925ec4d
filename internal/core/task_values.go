package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A call's large value stays on the worker that made it, and package values decides what becomes of it there. This file
// is the tasks' side of that. When a value is lost, its call goes back from done to waiting, and so do the calls that
// take the value. From there on it is a task like any other, and is listed among the finished tasks a second time.

// refused fails a task without an attempt, for the reason in an entry of the history.
type refused struct {
	Task task.ID      `cbor:"Task"`
	Ref  protocol.Ref `cbor:"Ref"`
}

// noteUnreleased lists an executor's job that has ended, until its values have been released.
func (t *jobTable) noteUnreleased(j *job) {
	if j.Spec.Python != nil && j.Ended != 0 {
		put(&t.unreleased, j.ID, j)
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
	if j.Ended != 0 {
		j.EndedAs = jobState(j)
	}
	readers := t.lineage.Reopen(id)
	t.reopen(j, j.batchOf(id.Ordinal), id.Ordinal)
	// Each reader looks at its inputs from the start again, so it no longer waits for a later one.
	awaited := map[task.Ordinal]bool{}
	for _, o := range readers {
		if call := j.Calls[o]; call != nil && j.Phases[o] == blocked {
			awaited[call.Inputs[j.metInputs[o]]] = true
		}
		delete(j.metInputs, o)
		t.review.add(j.batchOf(o).one(j, o))
	}
	isReader := func(waiter task.Ordinal) bool {
		_, found := slices.BinarySearch(readers, waiter)
		return found
	}
	for input := range awaited {
		put(&j.waiters, input, slices.DeleteFunc(j.waiters[input], isReader))
	}
}

// noteCutShort takes an attempt that may have begun, and that has given no value.
func (t *jobTable) noteCutShort(a *attempt, cause task.Cause) {
	j := a.slot.job
	if cause == task.Checkpointed || (cause != task.InputLost && passesOnInputs(j, a.Ordinal)) {
		t.lineage.PassedOn(task.ID{Job: j.ID, Ordinal: a.Ordinal})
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
