package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A task may wait for the mere end of a job or a step, whatever the outcome. A retry or new tasks take such an end
// back, so a task that has not started by then waits again.

// awaitEnds links a job to the jobs whose end some of its tasks wait for.
func (t *jobTable) awaitEnds(j *job, ids []task.JobID) {
	for _, id := range ids {
		if earlier := t.byID[id]; earlier != nil && !slices.Contains(j.afterAny, earlier) {
			j.afterAny = append(j.afterAny, earlier)
			earlier.dependents = append(earlier.dependents, j)
		}
	}
}

// repeatStepsAfterAny makes the steps run again that began after an end which a retry has taken back, and the steps
// that follow from them. Otherwise a job could succeed with a summary that lacks the retried tasks.
func (t *jobTable) repeatStepsAfterAny(j *job) {
	outdated := make([]bool, len(j.Steps))
	for position, step := range j.Steps {
		waitsAgain := verdictOnWaits(j, step, step.AfterAny) == blocked
		if waitsAgain && step.Source == task.Single && j.steps[position].done+j.steps[position].slots > 0 {
			put(&j.Summaries, position, true)
		}
		outdated[position] = waitsAgain ||
			slices.ContainsFunc(step.Waits(), func(earlier int) bool { return outdated[earlier] })
	}
	t.outdateSteps(j, outdated, make([]bool, len(j.Steps)))
}

// BegunAfterEnd tells of the jobs that have started because a job had ended, for a retry that reopens that job.
func (s *Status) BegunAfterEnd(id task.JobID) (notices []string) {
	j := s.jobs.byID[id]
	for _, later := range j.dependents {
		if slices.Contains(later.afterAny, j) && later.counts[done]+later.counts[sent] > 0 {
			notices = append(notices, s.wording.Line(cause.BegunAfterEnd{Job: later.ref()}))
		}
	}
	return notices
}

// awaitsEnd reports whether a step's tasks wait for the end of an earlier job.
func awaitsEnd(j *job, step *task.Step, earlier *job) bool {
	return slices.Contains(j.Spec.AfterAny, earlier.ID) || slices.Contains(step.AfterAnyJobs, earlier.ID)
}

// unendedJob returns a job whose end a step's tasks still wait for, or nil.
func unendedJob(j *job, step *task.Step) *job {
	for _, earlier := range j.afterAny {
		if !earlier.over() && awaitsEnd(j, step, earlier) {
			return earlier
		}
	}
	return nil
}

// verdictOnWaits judges the steps, at some positions, that a step waits for.
func verdictOnWaits(j *job, step *task.Step, positions []int) phase {
	if len(step.AfterAny) == 0 {
		return verdictOnSteps(j, positions)
	}
	verdict := ready
	for _, position := range positions {
		own, earlier := verdictOnSteps(j, []int{position}), &j.steps[position]
		switch {
		case own != skipped || !slices.Contains(step.AfterAny, position):
			verdict = worse(verdict, own)
		case earlier.done+earlier.bad < earlier.total:
			verdict = worse(verdict, blocked)
		}
	}
	return verdict
}

// mayWaitAgain reports whether a step's tasks can go back from ready to blocked. That also holds for a task that
// uses a service, as it starts only while the service is ready, and for a call whose input may be lost.
func mayWaitAgain(j *job, step *task.Step) bool {
	return len(j.afterAny) > 0 || len(step.AfterAny) > 0 || usesServices(j, step) || j.mayHaveActors() || j.Remade
}

// endDependency names a job whose end a step's tasks still wait for.
func endDependency(j *job, step *task.Step) cause.Cause {
	if earlier := unendedJob(j, step); earlier != nil && (j.counts[blocked] > 0 || j.awaitsList()) {
		return cause.AwaitsEnd{Job: earlier.ref(), Services: earlier.onlyServices()}
	}
	return nil
}
