package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/task"
)

// phase is how far a task has come. The values are part of the journal's format.
type phase = byte

const (
	blocked  phase = iota // the task waits for a dependency
	ready                 // the task may run, but the record that says so is not yet committed
	queued                // the task may be placed; a snapshot holds this phase as ready
	sent                  // the task is on a worker, running or sent ahead
	done                  // the task succeeded; this phase and all later phases are final
	failed                // the task has no attempt left
	unplaced              // no worker could ever hold the task
	stopped               // a user canceled the task
	skipped               // the task was canceled because a dependency did not succeed
	phases
)

func final(p phase) bool { return p >= done }

// jobTable holds the jobs, and the phase of each task. It is changed only while a record is applied.
type jobTable struct {
	server   *conditions.Server
	queues   *queueSet
	segments *segments
	lineage  *values.Lineage
	// onEnd is told when a job ends, but not during a replay.
	onEnd         func(*job)
	notifications *Notifications

	byID       map[task.JobID]*job
	byClient   map[string]*job
	attached   map[task.JobID]*job // the unfinished jobs that end with their client
	serving    map[task.JobID]*job // the unfinished jobs that have services
	listing    map[task.JobID]*job // the jobs that have a list which is ready to be read
	unreleased map[task.JobID]*job // the executors' jobs that have ended, and may have values to release
	review     reviewList

	last task.JobID
	// lastInherited is the last job that was submitted to an earlier server.
	lastInherited task.JobID
	// lastUnheard is the last job whose tasks may still be running on a worker that was given up at a stop or
	// a restart, although no loss is counted against those tasks.
	lastUnheard task.JobID
}

func (t *jobTable) add(j *job) {
	j.holding.Job = j.ref()
	put(&t.byID, j.ID, j)
	put(&t.byClient, j.Client, j)
	t.index(j)
	for _, id := range j.Spec.After {
		if earlier := t.byID[id]; earlier != nil {
			j.after = append(j.after, earlier)
			earlier.dependents = append(earlier.dependents, j)
		}
	}
	t.awaitEnds(j, j.Spec.AfterAny)
}

// index enters a job into the lists of unfinished jobs that it belongs to, and takes it out of the others.
func (t *jobTable) index(j *job) {
	if j.firstList(ready) >= 0 {
		put(&t.listing, j.ID, j)
	} else {
		delete(t.listing, j.ID)
	}
	if len(j.Services) > 0 && j.Ended == 0 {
		put(&t.serving, j.ID, j)
	} else {
		delete(t.serving, j.ID)
	}
	if !j.Attached || j.Ended != 0 {
		delete(t.attached, j.ID)
	} else if t.attached[j.ID] == nil {
		j.lastSeen = t.server.Now
		put(&t.attached, j.ID, j)
	}
}

// move is the one way in which a record changes a task's phase.
func (t *jobTable) move(j *job, b *batch, o task.Ordinal, to phase) {
	from := j.Phases[o]
	j.Phases[o] = to
	j.count(b, from, -1)
	j.count(b, to, 1)
	if from == done && j.wasSkipped(o) {
		j.Skipped--
	}
	if to == done && j.wasSkipped(o) {
		j.Skipped++
	}
	if from == queued && to != sent {
		t.queues.allStale = true
	}
	if !final(to) && j.Ended != 0 {
		j.Ended = 0
		t.index(j)
	}
	if j.Spec.Python != nil || j.Calls[o] != nil {
		t.moveInLineage(j, b, o, from)
	}
	switch {
	case to == ready:
		t.queues.stage(j, b, o)
		if from == sent && mayWaitAgain(j, j.Steps[b.Step]) {
			t.review.add(b.one(j, o))
		}
	case final(to):
		j.Finished = append(j.Finished, o)
		delete(j.Setbacks, o)
		delete(j.metInputs, o)
		if to == done && len(j.Overruns) > 0 {
			j.forgetOverruns(o)
		}
		if j.Steps[b.Step].Service {
			*j.Services[o] = service{}
			t.review.addServiceUsers(j, o)
		}
		t.review.addDependents(j, b, o)
		t.noteEnd(j)
	}
}

// reopen takes a task's outcome back. The next review decides whether the task is ready.
func (t *jobTable) reopen(j *job, b *batch, o task.Ordinal) {
	t.move(j, b, o, blocked)
	t.review.add(b.one(j, o))
}

// noteEnd does what follows from the end of a job, if the job has just ended.
func (t *jobTable) noteEnd(j *job) {
	if j.Ended != 0 || !j.over() {
		return
	}
	j.Ended = t.server.Clock
	j.rate, j.attempts = rate{}, index[task.Ordinal]{}
	t.index(j)
	t.segments.noteEnded(j)
	t.noteUnreleased(j)
	if j.EndedAs == "" || j.EndedAs != jobState(j) {
		t.notifications.noteEnd(j)
	}
	j.EndedAs = ""
	t.review.addJobs(j.dependents...)
	if t.server.Live {
		t.queues.drop(j)
		t.onEnd(j)
	}
}

func (t *jobTable) applyForgotten(j *job) {
	delete(t.byID, j.ID)
	delete(t.byClient, j.Client)
	delete(t.segments.endedWithArguments, j.ID)
	delete(t.unreleased, j.ID)
	isForgotten := func(other *job) bool { return other == j }
	for _, earlier := range slices.Concat(j.after, j.afterAny) {
		earlier.dependents = slices.DeleteFunc(earlier.dependents, isForgotten)
	}
	for _, later := range j.dependents { // a forgotten job holds nothing back
		later.Forgotten.Merge(upstreamOfJob(j))
		later.after = slices.DeleteFunc(later.after, isForgotten)
		later.afterAny = slices.DeleteFunc(later.afterAny, isForgotten)
	}
}
