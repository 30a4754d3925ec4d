package core

import (
	"slices"
	"sort"

	"github.com/sortie-hpc/sortie/internal/task"
)

// A task may wait for earlier jobs, for earlier steps of its own job, and for single tasks. The verdict on those
// dependencies is the phase that the task should have: ready, blocked or skipped.

// reviewList holds the tasks whose dependencies may have changed during the record that is being applied.
// It is a work list and not a recursion, because a chain of calls may be a million long.
type reviewList struct {
	tasks []taskRange
	// retrying is set during a retry, which alone may take back the outcome of a skipped task.
	retrying bool
}

func (l *reviewList) add(tasks taskRange) { l.tasks = append(l.tasks, tasks) }

func (l *reviewList) addJobs(jobs ...*job) {
	for _, j := range jobs {
		for _, b := range j.batchesByStep() {
			l.add(b.all(j))
		}
		l.addLists(j)
	}
}

// addDependents lists whatever waits for a task that has just got its outcome.
func (l *reviewList) addDependents(j *job, b *batch, o task.Ordinal) {
	step := &j.steps[b.Step]
	for _, dependent := range step.eachDependents {
		if j.steps[dependent].total > b.positionOf(o) { // a late step may have yet to get its tasks
			partner := partnerOf(j, b, o, dependent)
			l.add(j.batchOf(partner).one(j, partner))
		}
	}
	if step.done+step.bad == step.total || (step.bad == 1 && j.Phases[o] != done) {
		l.addStepsAfter(j, b.Step)
	}
	if waiters := j.waiters[o]; waiters != nil {
		delete(j.waiters, o)
		slices.Sort(waiters) // a restored state lists the waiters in another order
		for _, waiter := range waiters {
			l.add(j.batchOf(waiter).one(j, waiter))
		}
	}
}

func (l *reviewList) addStepsAfter(j *job, step int) {
	dependents := j.steps[step].dependents
	if j.steps[step].total == 0 {
		dependents = slices.Concat(dependents, j.steps[step].eachDependents)
	}
	for _, dependent := range dependents {
		for _, b := range j.steps[dependent].batches {
			l.add(b.all(j))
		}
		l.addList(j, dependent)
		if j.steps[dependent].total == 0 && j.listOf(dependent) == nil {
			l.addStepsAfter(j, dependent)
		}
	}
}

// addServiceUsers lists the tasks that may wait for one of a job's services.
func (l *reviewList) addServiceUsers(j *job, service task.Ordinal) {
	l.addActorUsers(j, service)
	for _, b := range j.Batches {
		if waitsForOwnService(j, j.Steps[b.Step]) {
			l.add(b.all(j))
		}
	}
	l.addLists(j)
	if j.onlyServices() {
		l.addJobs(j.dependents...)
	}
}

// reviewAll gives each listed task the phase that its dependencies call for.
func (t *jobTable) reviewAll() {
	list := &t.review
	for i := 0; i < len(list.tasks); i++ { // the list grows meanwhile
		j, b := list.tasks[i].job, list.tasks[i].batch
		if b == nil {
			t.reviewList(j, list.tasks[i].first)
			continue
		}
		step := j.Steps[b.Step]
		listed := worse(verdictOnLists(j, b.Step), verdictOnLists(j, step.AfterEach...))
		shared := worse(listed, verdictOnEarlier(j, step))
		individual := (len(step.AfterEach) > 0 && listed == ready) || step.Source == task.Calls
		mayBlockAgain := mayWaitAgain(j, step)
		for o := range list.tasks[i].ordinals {
			current := j.Phases[o]
			if current == queued {
				current = ready
			}
			if current != blocked && (current != ready || !mayBlockAgain) && (current != skipped || !list.retrying) {
				continue
			}
			verdict := shared
			if individual {
				verdict = worse(verdict, verdictOnTasks(j, b, o))
			}
			if verdict != current {
				t.move(j, b, o, verdict)
			}
		}
	}
	list.tasks = emptied(list.tasks)
}

// worse combines two verdicts.
func worse(a, b phase) phase {
	if a == skipped || b == skipped {
		return skipped
	}
	return min(a, b)
}

// verdictOnEarlier judges the whole steps and jobs that a step waits for.
func verdictOnEarlier(j *job, step *task.Step) phase {
	verdict := verdictOnWaits(j, step, step.After)
	if step.Late != nil && step.Inherits == 0 { // a list must not be read if its maker has failed, even under after_any
		verdict = worse(verdict, verdictOnSteps(j, []int{step.Late.Maker}))
	}
	if unendedJob(j, step) != nil {
		verdict = worse(verdict, blocked)
	}
	for _, earlier := range j.after {
		verdict = worse(verdict, verdictOnJob(earlier))
	}
	return verdict
}

func verdictOnJob(earlier *job) phase {
	switch {
	case earlier.succeeded():
		return ready
	case earlier.over():
		return skipped
	case earlier.onlyServices():
		return verdictOnServices(earlier, 0, len(earlier.Phases))
	}
	return blocked
}

// verdictOnSteps judges the steps of a job at some positions.
func verdictOnSteps(j *job, positions []int) phase {
	verdict := ready
	for _, position := range positions {
		switch earlier := &j.steps[position]; {
		case j.listOf(position) != nil:
			verdict = worse(verdict, verdictOnLists(j, position))
		case earlier.total == 0: // a step with no tasks still passes its own dependencies on
			verdict = worse(verdict, verdictOnWaits(j, j.Steps[position], j.Steps[position].Waits()))
		case earlier.bad > 0:
			return skipped
		case j.Steps[position].Service:
			for _, b := range earlier.batches {
				verdict = worse(verdict, verdictOnServices(j, b.First, b.Count))
			}
		case earlier.done < earlier.total:
			verdict = worse(verdict, blocked)
		}
	}
	return verdict
}

// verdictOnServices judges consecutive tasks of a job, all of which are services.
func verdictOnServices(j *job, first, count int) phase {
	verdict := ready
	for o := first; o < first+count; o++ {
		verdict = worse(verdict, verdictOnTask(j, task.Ordinal(o)))
	}
	return verdict
}

// verdictOnTask judges one task. A service is waited for until it is ready, and any other task until it is done.
func verdictOnTask(j *job, o task.Ordinal) phase {
	switch p, v := j.Phases[o], j.Services[o]; {
	case final(p) && p != done:
		return skipped
	case v == nil && p == done, v != nil && v.Endpoint != nil:
		return ready
	}
	return blocked
}

// partnerOf returns the task of another step that a task of a batch is paired with.
func partnerOf(j *job, b *batch, o task.Ordinal, otherStep int) task.Ordinal {
	position, batches := b.positionOf(o), j.steps[otherStep].batches
	theirs := batches[sort.Search(len(batches), func(i int) bool { return batches[i].Offset > position })-1]
	return task.Ordinal(theirs.First + position - theirs.Offset)
}

// verdictOnTasks judges the single tasks that a task waits for: its partners, and a call's inputs.
func verdictOnTasks(j *job, b *batch, o task.Ordinal) phase {
	verdict := ready
	for _, position := range j.Steps[b.Step].AfterEach {
		verdict = worse(verdict, verdictOnTask(j, partnerOf(j, b, o, position)))
	}
	call := j.Calls[o]
	if call == nil {
		return verdict
	}
	if call.Handles != nil {
		verdict = worse(verdict, verdictOnActors(j, o, call))
	}
	// A call waits for one input at a time, so each input of a call with many is looked at only once.
	for i := j.metInputs[o]; i < len(call.Inputs); i++ {
		switch input := call.Inputs[i]; {
		case j.Phases[input] == done && j.Services[input] == nil:
		case final(j.Phases[input]) || j.Services[input] != nil: // a service never has a value
			return skipped
		default:
			put(&j.metInputs, o, i)
			put(&j.waiters, input, append(j.waiters[input], o))
			return worse(verdict, blocked)
		}
	}
	return verdict
}
