package storage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/history"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// Garbage says which kinds of file are worth looking at, as some of them may no longer be needed.
type Garbage struct{ Blobs, Segments, Journal bool }

// AppendOutput adds output, or an attempt that has ended, to the history. It touches no file.
func (f *Files) AppendOutput(job task.JobID, entry []byte) protocol.Ref {
	return f.History.Append(job, history.Output, entry)
}

// AppendArguments adds a call's arguments to the history. It touches no file.
func (f *Files) AppendArguments(job task.JobID, entry []byte) protocol.Ref {
	return f.History.Append(job, history.Arguments, entry)
}

// Backlog counts the bytes of the history that are only in memory. It touches no file.
func (f *Files) Backlog() int {
	bytes, _ := f.History.Backlog()
	return bytes
}

// NoteEffects takes activity for the timeline, and whether some segments have been freed. It runs in the loop.
func (f *Files) NoteEffects(effects core.Effects) {
	f.Activity.Add(effects.Activity)
	f.Garbage.Segments = f.Garbage.Segments || effects.Freed
}

// EndJob closes the segments of a job that has ended. It runs in the loop.
func (f *Files) EndJob(job task.JobID) {
	f.History.EndJob(job)
	f.Garbage.Blobs = true
}

// Forget has the core forget a job, and returns the segments that only this job used. It runs in the loop.
// The caller passes the segments to [Files.Remove].
func (f *Files) Forget(state *core.State, id task.JobID) ([]protocol.Segment, error) {
	before := state.View.UsedSegments()
	if err := state.Jobs.Forget(id); err != nil {
		return nil, err
	}
	f.EndJob(id)
	f.Garbage.Journal = true
	after := maps.Clone(before)
	maps.DeleteFunc(after, func(_ protocol.Segment, job task.JobID) bool { return job == id })
	return slices.DeleteFunc(f.History.Unused(after), func(s protocol.Segment) bool { return before[s] != id }), nil
}

// Remove deletes the large values of some jobs, and some segments of the history.
func (f *Files) Remove(jobs []task.JobID, segments []protocol.Segment) error {
	if len(jobs)+len(segments) == 0 {
		return nil
	}
	if err := f.Claim.Check(); err != nil { // the directory may be another cluster's by now
		return err
	}
	for _, job := range jobs {
		if err := f.Blobs.RemoveJob(job); err != nil {
			return err
		}
	}
	return f.History.Remove(segments)
}

// RemoveValues deletes some large values. One that is not there is no error.
func (f *Files) RemoveValues(ids []protocol.ValueID) error {
	if err := f.Claim.Check(); err != nil {
		return err
	}
	var failure error
	for _, id := range ids {
		failure = cmp.Or(failure, f.Blobs.Remove(id.Job, id.Name))
	}
	return failure
}

// ReadPast reads an attempt that has ended.
func (f *Files) ReadPast(ref protocol.Ref) (*core.Past, error) {
	entry, err := f.History.Read(ref)
	if err != nil {
		return nil, err
	}
	past := &core.Past{}
	return past, codec.DecodeStrictly(entry, past)
}

// FlushActivity only logs a failure, as no promise rests on the activity log.
func (f *Files) FlushActivity() {
	if err := f.Activity.Flush(); err != nil {
		f.log.Print("the timeline and the report will lack what follows: ", err)
	}
}
