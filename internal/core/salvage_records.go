package core

import (
	"cmp"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// prepare makes the state ready for a record that follows a gap, and reports whether the record can be applied.
// A kind of record that is not named here is applied as it is, and counts as lost if that fails.
func (v *salvage) prepare(r *Record) bool {
	lost := func(id protocol.AttemptID) bool { return v.state.slots.attempts.at(id) == nil }
	switch {
	case r.Submitted != nil:
		return v.prepareSubmitted(r.Submitted, task.JobID(r.Given))
	case r.Started != nil:
		return v.prepareStarted(r.Started, r.Values)
	case r.Ended != nil:
		v.lastEnded = 0
		if a := v.state.slots.attempts.at(r.Ended.Attempt); a != nil {
			v.lastEnded = a.slot.Job
			delete(v.doubtOf(v.lastEnded).started, a.Ordinal)
		}
		return v.lastEnded != 0
	case r.Value != nil: // a release may name calls that are lost, and passing over it only keeps values for longer
		return r.Value.Released == nil
	case r.Remade != nil:
		j := v.job(r.Remade.Job)
		return j != nil && j.Calls[r.Remade.Ordinal] != nil && j.Phases[r.Remade.Ordinal] == done
	case r.Refused != nil:
		j, o := v.job(r.Refused.Task.Job), r.Refused.Task.Ordinal
		return j != nil && int(o) < len(j.Phases) && j.Phases[o] < sent
	case r.Skipped != 0:
		return v.lastEnded == r.Skipped
	case r.Made != nil:
		j := v.job(r.Made.Task.Job)
		return j != nil && int(r.Made.Task.Ordinal) < len(j.Phases)
	case r.UpToDate != nil:
		return v.job(r.UpToDate.Job) != nil
	case r.Stayed != nil:
		return v.lastEnded == r.Stayed.Job
	case r.Doubted != nil:
		return v.lastEnded == r.Doubted.Job
	case r.Returned != nil:
		r.Returned.Attempts = slices.DeleteFunc(r.Returned.Attempts, lost)
	case r.Spared != 0 || r.Abandoned != 0:
		return !lost(cmp.Or(r.Spared, r.Abandoned))
	case r.Ready != nil:
		return !lost(r.Ready.Attempt)
	case r.Canceled != nil:
		return v.keepKnown(r.Canceled.Job, &r.Canceled.Tasks)
	case r.Reopened != nil:
		if j := v.job(r.Reopened.Job); j != nil {
			unknown := func(c task.Correction) bool { return int(c.Ordinal) >= len(j.Phases) }
			r.Reopened.Corrections = slices.DeleteFunc(r.Reopened.Corrections, unknown)
		}
		return v.keepKnown(r.Reopened.Job, &r.Reopened.Tasks)
	case r.Grown != nil:
		return v.prepareGrown(r.Grown)
	case r.ListFailed != nil:
		j := v.job(r.ListFailed.Job)
		return j != nil && j.Lists[r.ListFailed.Step] != nil && j.Lists[r.ListFailed.Step].Phase == ready
	case r.Updated != nil:
		return v.job(r.Updated.Job) != nil
	case r.Unfit != nil:
		j := v.job(r.Unfit.Job)
		return j != nil && r.Unfit.First+r.Unfit.Count <= len(j.Phases)
	case r.Overran != nil:
		j := v.job(r.Overran.Job)
		return j != nil && int(r.Overran.Of.Ordinal) < len(j.Phases)
	case r.StartMoved != nil:
		return v.job(r.StartMoved.Job) != nil
	case r.Stored != nil:
		return v.job(r.Stored.Job) != nil
	case r.ArgumentsDropped != 0:
		j := v.job(r.ArgumentsDropped)
		return j != nil && j.over()
	case r.Retired != 0:
		return v.prepareRetired(v.job(r.Retired))
	case r.Forgotten != 0:
		return v.prepareForgotten(r.Forgotten)
	case r.Joined != nil:
		return v.prepareJoined(r.Joined, placement.WorkerID(r.Given))
	case r.Left != 0:
		return v.prepareLeft(v.state.workers.byID[r.Left])
	case r.Block != nil:
		v.LastBlock = max(v.LastBlock, v.state.Supply.Kept().LastBlock, r.Block.ID)
	}
	return true
}

// job returns nil for a job that is lost, and notes the loss.
func (v *salvage) job(id task.JobID) *job {
	j := v.state.jobs.byID[id]
	if j == nil {
		v.LastJob = max(v.LastJob, id)
		put(&v.gone, id, true)
	}
	return j
}

// keepKnown drops the lost tasks from a record's list. It reports false if the job is lost, or if the list has become
// empty, because an empty list would mean the whole job.
func (v *salvage) keepKnown(id task.JobID, tasks *[]task.Ordinal) bool {
	j := v.job(id)
	if j == nil || len(*tasks) == 0 {
		return j != nil
	}
	*tasks = slices.DeleteFunc(*tasks, func(o task.Ordinal) bool { return int(o) >= len(j.Phases) })
	return len(*tasks) > 0
}

func (v *salvage) prepareSubmitted(r *submitted, given task.JobID) bool {
	jobs := v.state.jobs
	j := jobs.byClient[r.Client]
	if r.Seq > 0 {
		// After a lost submission, nothing says which ordinals the tasks of later submissions have.
		follows := j != nil && j.Open && r.Seq == j.Seq+1
		if j != nil {
			v.doubtOf(j.ID).partial = !follows
		}
		return follows
	}
	if given == 0 { // format 1 does not give the job's id
		v.losses.Unnumbered = append(v.losses.Unnumbered, r.Job.Name)
		v.hiddenJobs++
		return false
	}
	if j != nil { // the client could make a new job only after its earlier job had been forgotten
		v.prepareForgotten(j.ID)
		jobs.applyForgotten(j)
		jobs.lineage.Forget(j.ID)
	}
	for id := jobs.last + 1; id < given && !v.losses.Snapshot; id++ {
		v.job(id)
	}
	jobs.last = given - 1
	v.hiddenJobs = 0
	for _, id := range slices.Concat(r.Job.After, r.Job.AfterAny) {
		if v.job(id) == nil {
			v.doubtOf(given).orphaned = true
		}
	}
	return true
}

// prepareGrown takes new tasks only if they get the ordinals that they had, and a list only if its maker is known to be
// done. Otherwise the list is read again, and the later records about the job's new tasks cannot be trusted.
func (v *salvage) prepareGrown(r *grown) bool {
	j := v.job(r.Job)
	if j == nil {
		return false
	}
	d, l := v.doubtOf(j.ID), j.listOf(r.Step)
	due := (l == nil && !r.Listed) || (l != nil && r.Listed && l.Phase == ready)
	d.stunted = d.stunted || !due || r.First != len(j.Phases)
	d.partial = d.partial || (d.stunted && (!r.Listed || len(j.Lists) == 0))
	return !d.stunted
}

func (v *salvage) prepareStarted(r *started, values []string) bool {
	s, j, o := v.state, v.job(r.Task.Job), r.Task.Ordinal
	if r.Attempt.Epoch() == v.Epoch {
		v.newest = max(v.newest, r.Attempt)
	}
	if j != nil && int(o) >= len(j.Phases) && len(j.Lists) == 0 { // so the record that added the task is lost
		v.doubtOf(j.ID).partial = true
	}
	if j == nil || int(o) >= len(j.Phases) || (j.Phases[o] == done && j.Services[o] == nil) {
		return false
	}
	if earlier := j.attempts.at(o); earlier != nil {
		v.drop(earlier)
	}
	if final(j.Phases[o]) { // so the record of a retry is lost
		j.CancelReason = ""
		s.jobs.reopen(j, j.batchOf(o), o)
		s.jobs.reviewAll()
	}
	if values != nil {
		put(&j.Corrected, o, values)
	}
	v.doubtOf(j.ID).released = true
	if j.Phases[o] != ready {
		put(&v.doubtOf(j.ID).started, o, true)
		return false
	}
	unknown := func(share placement.Share) bool { return s.workers.byID[share.Worker] == nil }
	if len(r.Shares) == 0 || slices.ContainsFunc(r.Shares, unknown) {
		r.Shares = []placement.Share{{Worker: standIn}}
	}
	v.sure[r.Attempt] = true
	return true
}

// drop takes back an attempt whose end is lost.
func (v *salvage) drop(a *attempt) {
	put(&v.doubtOf(a.slot.Job).started, a.Ordinal, true)
	v.state.Apply(&Record{Returned: &returned{Attempts: []protocol.AttemptID{a.ID}, Suspect: true}})
}

// prepareRetired keeps a service from counting as done when the end of its attempt, which may have been a failure,
// is lost.
func (v *salvage) prepareRetired(j *job) bool {
	if j == nil {
		return false
	}
	if d := v.doubtOf(j.ID); d.exposed == 0 && len(d.started) == 0 && j.onlyServicesLeft() {
		return true
	}
	for o := range j.Services {
		if a := j.attempts.at(o); a != nil {
			a.Retired = true
		}
	}
	return false
}

func (v *salvage) prepareForgotten(id task.JobID) bool {
	j, jobs := v.job(id), v.state.jobs
	if j == nil {
		v.gone[id] = false
		return false
	}
	for _, a := range j.attemptsOf(nil) {
		v.drop(a)
	}
	if !j.over() || v.doubtOf(id).partial {
		for _, dependent := range j.dependents {
			v.doubtOf(dependent.ID).orphaned = true
		}
		jobs.review.addJobs(j.dependents...)
	}
	delete(jobs.attached, id)
	delete(jobs.serving, id)
	delete(jobs.listing, id)
	return true
}

// prepareJoined leaves out a worker whose id or block is not known. If such a worker still runs, it joins anew or is
// refused.
func (v *salvage) prepareJoined(identity *protocol.Identity, given placement.WorkerID) bool {
	workers := v.state.workers
	replaced := func(w *worker) bool {
		return w.ID != standIn && (w.Token == identity.Token || (w.Local != 0 && w.Local == identity.Local))
	}
	for _, w := range sorted.Where(workers.byID, replaced) {
		v.prepareLeft(w)
		workers.applyLeft(w)
	}
	if given == 0 || (identity.Tag != "" && v.state.Supply.Blocks.Tagged(identity.Tag) == 0) {
		return false
	}
	workers.last = given - 1
	return true
}

func (v *salvage) prepareLeft(w *worker) bool {
	if w == nil {
		return false
	}
	for _, sl := range sorted.Values(w.slots) {
		for _, a := range slices.Clone(sl.Attempts) {
			if len(sl.Shares) == 1 || !v.sure[a.ID] { // otherwise the attempt's other parts have yet to report
				v.drop(a)
			}
		}
	}
	return true
}
