package values

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file is the part of the [Lineage] that lets go of values, arguments and calls once nothing needs them.

func (l *Lineage) applyReleased(r *released) {
	j := l.jobs[r.Job]
	if j == nil {
		return
	}
	var affected []*call
	for _, o := range r.Futures {
		j.entry(o).Released = true
		affected = append(affected, j.Calls[o])
	}
	for _, name := range r.Blobs {
		j.Blobs[name] = true
		l.reviewBlob(j, name)
	}
	if r.All {
		j.AllReleased = true
		for name := range j.Blobs {
			l.reviewBlob(j, name)
		}
		for _, c := range j.Calls {
			affected = append(affected, c)
		}
	}
	l.review(affected)
}

// DropRetriable takes a job whose calls have lost their arguments, so that none of them can be retried.
func (l *Lineage) DropRetriable(id task.JobID) {
	j := l.jobs[id]
	if j == nil {
		return
	}
	var affected []*call
	for _, c := range j.Calls {
		if c.Role == retriable {
			affected = append(append(affected, c), c.inputs()...)
			l.unlink(c)
		}
	}
	l.review(affected)
}

// Forget drops a job with all its values. The server deletes the job's blobs with their folder.
func (l *Lineage) Forget(id task.JobID) {
	if j := l.jobs[id]; j != nil {
		for name := range j.makers {
			l.discard(protocol.ValueID{Job: id, Name: name}, false)
		}
		clear(j.Calls)
		delete(l.jobs, id)
	}
}

// Awaits reports whether a job may have values that only its client's release would free.
func (l *Lineage) Awaits(id task.JobID) bool {
	j := l.jobs[id]
	return j != nil && !j.AllReleased && len(j.Calls)+len(j.Blobs) > 0
}

// HasResults reports whether a job has a large result that someone may yet ask for.
func (l *Lineage) HasResults(id task.JobID) bool {
	return l.jobs[id] != nil && len(l.jobs[id].makers)+l.jobs[id].remakeable > 0
}

// MayRemake reports whether some call of a job that is done may have to run again.
func (l *Lineage) MayRemake(id task.JobID) bool {
	return l.jobs[id] != nil && l.jobs[id].remakeable > 0
}

// unlink lets go of a call's inputs and arguments.
func (l *Lineage) unlink(c *call) {
	c.count(-1)
	for _, name := range c.Blobs {
		l.reviewBlob(c.job, name)
	}
	c.Role, c.Inputs, c.Blobs = finished, nil, nil
}

// retire takes a remakeable call that will never run again, and returns the inputs that it has let go of.
func (l *Lineage) retire(c *call) []*call {
	if c.Sums != nil { // its value cannot be made again from other inputs, so these must not change
		c.noteInputsRead()
	}
	inputs := c.inputs()
	l.unlink(c)
	l.cluster.DropArguments(c.id())
	return inputs
}

func (l *Lineage) applyUnpinned(j *Job) {
	var pinning, affected []*call
	for _, c := range j.Calls {
		pinsBlob := slices.ContainsFunc(c.Blobs, j.isOnlyForEnded)
		if c.Role == remakeable && (pinsBlob || slices.ContainsFunc(c.inputs(), (*call).isOnlyPinned)) {
			pinning = append(pinning, c)
		}
	}
	for _, c := range pinning {
		c.Unpinned = true
		affected = append(append(affected, c), l.retire(c)...)
	}
	l.review(affected)
}

// isOnlyPinned reports whether a call's blobs stay only so that the values of its readers can be made again.
func (c *call) isOnlyPinned() bool {
	if !c.stored() || c.needed() {
		return false
	}
	for _, reader := range c.readers {
		if reader.Role == remakeable {
			return true
		}
	}
	return false
}

// isOnlyForEnded reports whether an argument's blob stays only for calls that have ended.
func (j *Job) isOnlyForEnded(name string) bool {
	return (j.Blobs[name] || j.AllReleased) && j.users[name].unfinished == 0
}

// reviewBlob discards an argument that has been released, and that no call uses.
func (l *Lineage) reviewBlob(j *Job, name string) {
	if u := j.users[name]; (u == nil || u.all == 0) && (j.Blobs[name] || j.AllReleased) {
		delete(j.users, name)
		delete(j.Blobs, name)
		l.discard(protocol.ValueID{Job: j.id, Name: name}, true)
	}
}

// review lets go of whatever some calls keep without a need. It is a work list and not a recursion, because each call
// may free its inputs in turn.
func (l *Lineage) review(calls []*call) {
	for len(calls) > 0 {
		c := calls[len(calls)-1]
		calls = calls[:len(calls)-1]
		if c.Role == unfinished || c.job.Calls[c.ordinal] != c {
			continue
		}
		needed, pinned := c.needed(), len(c.readers) > 0
		if c.Role == remakeable && (c.stored() || (!needed && !pinned)) {
			calls = append(calls, l.retire(c)...)
			needed = c.needed()
		}
		switch {
		case needed:
		case pinned && c.stored():
			l.mark(c) // the blob stays, but the workers' copies can go
		default:
			l.dropParts(c)
		}
		if c.Role == finished && !pinned && len(c.Parts) == 0 && (!c.Changed || !needed) {
			delete(c.job.Calls, c.ordinal)
		}
	}
}

func (l *Lineage) dropParts(c *call) {
	for i := range c.Parts {
		delete(c.job.makers, c.Parts[i].Name)
		l.discard(c.idOf(&c.Parts[i]), c.Parts[i].Stored)
	}
	c.Parts, c.toStore = nil, false
}
