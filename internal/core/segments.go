package core

import (
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxKeptValue is the largest value that stays in the state, where it costs about as much as its call does.
const maxKeptValue = 128

// segments knows which segments of the history are still needed, so that the others can be deleted.
//
// Besides attempts and output, the history holds the pickled arguments and functions of calls. The state holds only
// where those are, so neither the snapshot nor the server's memory grows with their size.
type segments struct {
	server  *conditions.Server
	history History

	last protocol.Segment
	// endedWithArguments has the jobs that have ended and still have arguments.
	endedWithArguments map[task.JobID]*job
	freed              []freedSegment
}

// freedSegment is a segment whose values a job no longer needs. The job would need them again if a crash lost the
// records up to the mark.
type freedSegment struct {
	job     task.JobID
	segment protocol.Segment
	mark    uint64
}

// add notes that a segment holds attempts or output of a job.
func (s *segments) add(j *job, segment protocol.Segment) {
	if position, known := slices.BinarySearch(j.Segments, segment); !known {
		j.Segments = slices.Insert(j.Segments, position, segment)
		s.last = max(s.last, segment)
	}
}

// storeValues returns a copy of a submission whose larger values have been moved to the history.
func (s *segments) storeValues(job task.JobID, sub task.Submission) task.Submission {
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
	if len(value.Data) <= maxKeptValue {
		return false
	}
	value.Stored, value.Data = uint64(history.AddValue(job, value.Data)), nil
	return true
}

// countValue notes that a job needs a value, or with an n of -1 that it no longer does.
func (s *segments) countValue(j *job, value *task.Value, n int) {
	if value.Stored == 0 {
		return
	}
	segment := protocol.Ref(value.Stored).Segment()
	s.last = max(s.last, segment)
	put(&j.arguments, segment, j.arguments[segment]+n)
	if j.arguments[segment] == 0 {
		s.free(j, segment)
	}
}

// dropCall lets go of the arguments of a call that will never run again.
func (s *segments) dropCall(j *job, o task.Ordinal) {
	if call := j.Calls[o]; call != nil {
		s.countValue(j, &call.Args, -1)
		delete(j.Calls, o)
	}
}

func (s *segments) free(j *job, segment protocol.Segment) {
	delete(j.arguments, segment)
	if s.server.Live {
		s.freed = append(s.freed, freedSegment{j.ID, segment, s.server.Recorded})
	}
}

// releaseFreed lets go of the segments whose freeing is now committed, and reports whether there were any.
func (s *segments) releaseFreed() bool {
	before := len(s.freed)
	s.freed = slices.DeleteFunc(s.freed, func(f freedSegment) bool { return f.mark <= s.server.Committed })
	return len(s.freed) < before
}

// noteEnded lists a job if it has ended, because its arguments may then soon be of no use.
func (s *segments) noteEnded(j *job) {
	if j.Ended != 0 && len(j.Calls)+len(j.arguments) > 0 {
		put(&s.endedWithArguments, j.ID, j)
	}
}

// dropUnneededArguments drops the arguments of the jobs that no retry can reopen. Either all the calls of such a job
// are done, or the job belongs to an executor that was killed or has gone.
func (js *Jobs) dropUnneededArguments() {
	for _, j := range sorted.Values(js.segments.endedWithArguments) {
		switch gone := j.clients == 0 && (j.CancelReason != "" || js.server.Since(j.lastSeen) > ClientGrace); {
		case !j.over():
		case js.table.lineage.MayRemake(j.ID):
			continue
		case len(j.Calls) == 0 || (j.Attached && gone):
			js.out.record(Record{ArgumentsDropped: j.ID})
		case j.Attached:
			continue // the executor may still detach the job
		}
		delete(js.segments.endedWithArguments, j.ID)
	}
}

func (s *segments) applyArgumentsDropped(j *job) {
	j.ArgumentsDropped, j.Calls = true, nil
	for segment := range j.arguments {
		s.free(j, segment)
	}
}

// lacksArguments reports whether a job has a call that is not done and can never run again.
func lacksArguments(j *job) bool {
	for i, step := range j.Steps {
		if j.ArgumentsDropped && step.Source == task.Calls && j.steps[i].done < j.steps[i].total {
			return true
		}
	}
	return false
}

// UsedSegments lists the segments that something refers to. Each has its job, or 0 if several jobs share it.
func (v *View) UsedSegments() map[protocol.Segment]task.JobID {
	used := map[protocol.Segment]task.JobID{}
	use := func(segment protocol.Segment, job task.JobID) {
		if other, found := used[segment]; found && other != job {
			job = 0
		}
		used[segment] = job
	}
	for _, j := range v.jobs.byID {
		for _, segment := range slices.AppendSeq(slices.Clip(j.Segments), maps.Keys(j.arguments)) {
			use(segment, j.ID)
		}
	}
	for _, f := range v.segments.freed {
		if v.jobs.byID[f.job] != nil {
			use(f.segment, f.job)
		}
	}
	return used
}

// LastSegment is the highest segment that anything has ever referred to.
func (v *View) LastSegment() protocol.Segment { return v.segments.last }
