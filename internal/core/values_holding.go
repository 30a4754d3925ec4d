package core

import (
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// holding says what may become of the large value of a call's attempt.
func (sc *scheduler) holding(a *attempt, step *task.Step, call *task.Call) protocol.Holding {
	sl, j := a.slot, a.slot.job
	// Files that the call reads may have changed by the time that its value is lost.
	usesFiles := len(step.Reads)+len(step.Creates) > 0 || step.Stdout != "" || step.Stderr != ""
	if call.Once || usesFiles || mustBeRecordedFirst(sl, step) || sl.lostRetries(step) == 0 || step.Resumes() ||
		step.Stream || sc.values.Departs(sl.Shares[0].Worker) {
		return protocol.StoreFirst
	}
	reader, found := sc.values.Lineage.OnlyReader(task.ID{Job: j.ID, Ordinal: a.Ordinal})
	// A retry of the reader would need the value again.
	if found && !j.collectable() && !sl.Shares[0].MPI && readsOnce(j, reader) {
		return protocol.HandOver
	}
	return protocol.Hold
}

// readsOnce reports whether a call reads its inputs in one process and one attempt, unless its worker goes.
func readsOnce(j *job, o task.Ordinal) bool {
	b := j.batchOf(o)
	step, needs := j.Steps[b.Step], j.statedNeeds(b, o)
	return step.Retries == 0 && !step.Service && !step.Resumes() && needs.Ranks == 0 &&
		needs.MaxMem == 0 && needs.MaxTime == 0 && !passesOnInputs(j, o)
}

// passesOnInputs reports whether others may get what a call makes of its inputs before the call ends, as they do
// through an actor or a stream.
func passesOnInputs(j *job, o task.Ordinal) bool {
	call := j.Calls[o]
	if call == nil || len(call.Inputs) == 0 {
		return false
	}
	step := j.Steps[j.batchOf(o).Step]
	return call.Once || step.Stream || step.Service || step.Actor
}
