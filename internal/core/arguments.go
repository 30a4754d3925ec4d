package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// The pickled arguments and functions of calls live in the history, and the state holds only where.
// So neither the snapshot nor the server's memory grows with their size.

// maxKeptValue is the largest value that stays in the state, where it costs about what its call does.
const maxKeptValue = 128

// storeValues returns a submission whose larger values are in the history. It changes nothing that the given one holds.
func (s *State) storeValues(job task.JobID, sub task.Submission) task.Submission {
	sub.Steps, sub.Batches = slices.Clone(sub.Steps), slices.Clone(sub.Batches)
	for i := range sub.Steps {
		storeValue(s.history, job, &sub.Steps[i].Setup)
		storeValue(s.history, job, &sub.Steps[i].Function)
	}
	for i := range sub.Batches {
		b := &sub.Batches[i]
		b.Calls = slices.Clone(b.Calls)
		for i := range b.Calls {
			storeValue(s.history, job, &b.Calls[i].Args)
		}
	}
	return sub
}

func storeValue(history History, job task.JobID, value *task.Value) (moved bool) {
	if moved = len(value.Data) > maxKeptValue; moved {
		value.Stored, value.Data = uint64(history.AddValue(job, value.Data)), nil
	}
	return moved
}

// countValue notes that a job needs a value, or with a negative n that it does no longer.
func (s *State) countValue(j *job, value *task.Value, n int) {
	if value.Stored == 0 {
		return
	}
	segment := protocol.Ref(value.Stored).Segment()
	s.LastSegment = max(s.LastSegment, segment)
	if put(&j.arguments, segment, j.arguments[segment]+n); j.arguments[segment] == 0 {
		s.freeArguments(j, segment)
	}
}

// freedSegment is one whose arguments a job needs no longer, but would need again if the records up to mark were lost.
type freedSegment struct {
	job     task.JobID
	segment protocol.Segment
	mark    uint64
}

func (s *State) freeArguments(j *job, segment protocol.Segment) {
	if delete(j.arguments, segment); s.live {
		s.freed = append(s.freed, freedSegment{j.ID, segment, s.recorded})
	}
}

// releaseFreed lets go of the segments that committed records have freed.
func (s *State) releaseFreed() {
	before := len(s.freed)
	s.freed = slices.DeleteFunc(s.freed, func(f freedSegment) bool { return f.mark <= s.committed })
	s.effects.Freed = s.effects.Freed || len(s.freed) < before
}

func (s *State) countStepValues(j *job, step *task.Step) {
	if !j.ArgumentsDropped {
		s.countValue(j, &step.Setup, 1)
		s.countValue(j, &step.Function, 1)
	}
}

// noteUnneededArguments lists a job that has ended, whose arguments may soon be of no use.
func (s *State) noteUnneededArguments(j *job) {
	if j.Ended != 0 && len(j.Calls)+len(j.arguments) > 0 {
		put(&s.withArguments, j.ID, j)
	}
}

// dropUnneededArguments drops those of the jobs that no retry can reopen: all their calls are done,
// or they belong to an executor that was killed or has gone.
func (s *State) dropUnneededArguments() {
	for _, j := range inOrder(s.withArguments) {
		switch gone := j.clients == 0 && (j.CancelReason != "" || s.now.Since(j.lastSeen) > ClientGrace); {
		case s.Jobs[j.ID] == nil || !j.over():
		case len(j.Calls) == 0 || (j.Attached && gone):
			s.record(Record{ArgumentsDropped: j.ID})
		case j.Attached:
			continue // its executor may yet detach it
		}
		delete(s.withArguments, j.ID)
	}
}

func (s *State) applyArgumentsDropped(j *job) {
	j.ArgumentsDropped, j.Calls = true, nil
	for segment := range j.arguments {
		s.freeArguments(j, segment)
	}
}

// lacksArguments reports whether some call is not done, and can never run again.
func (j *job) lacksArguments() bool {
	for i, step := range j.Steps {
		if j.ArgumentsDropped && step.Source == task.Calls && j.steps[i].done < j.steps[i].total {
			return true
		}
	}
	return false
}
