package core

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// An actor is a service that holds one Python object. Its callers reach it without the server, so the core decides only
// two things. A call that takes an actor starts while the actor is ready, so that it cannot hold what the actor needs
// to start. And an actor starts again only if that loses nothing: it has saved its state, or no method had run yet.

const (
	stoppedActorReason = "the actor was stopped by its executor"
	revivedActorFault  = "an actor cannot start again once it has ended, as its state is gone; make a new actor"
)

// judgeActor corrects the ending of an actor's attempt. Only Checkpointed and Interrupted attempts are followed by
// another.
func judgeActor(a *attempt, ending *task.Ending) {
	cutOff := ending.Cause == task.Interrupted || ending.Cause == task.Lost
	switch {
	case a.Retired || ending.Cause == task.Succeeded:
		ending.Cause, ending.Reason = task.Succeeded, stoppedActorReason
		ending.ExitCode, ending.Signal = 0, 0
	case a.Stopped || !cutOff:
	case ending.Unchanged && a.unsavedInARow()+1 < maxUnsaved:
		ending.Cause = task.Interrupted
	case ending.Unchanged:
		ending.Cause = task.CheckpointFailed
		ending.Reason += fmt.Sprintf("; %d attempts in a row were cut off before the actor was ready", maxUnsaved)
	case ending.Cause == task.Lost:
		ending.Reason += ", and the actor's state with it"
	case a.step().Resumes():
		ending.Cause = task.CheckpointFailed
		ending.Reason += " before the actor had saved its state; an actor saves between two methods, " +
			"so shorten its methods, or before a walltime give it more time with the option checkpoint"
	default:
		ending.Cause = task.CheckpointFailed
		ending.Reason += ", and the actor's state is lost; " +
			"to carry it over, give its class the methods save_state and restore_state"
	}
}

func (a *attempt) unsavedInARow() int {
	if setback := a.slot.job.Setbacks[a.Ordinal]; setback != nil {
		return setback.Unsaved
	}
	return 0
}

func phaseAfterActor(a *attempt, r *ended, now task.Instant) phase {
	j, v := a.slot.job, a.service()
	v.Spent += now.Since(a.slot.Since)
	v.Since = 0
	switch {
	case r.Cause == task.Succeeded:
		return done
	case a.Stopped:
		return stopped
	case r.Cause == task.Checkpointed:
		v.Saved, j.setbackOf(a.Ordinal).Unsaved = r.Ref, 0
	case r.Cause == task.Interrupted:
		j.setbackOf(a.Ordinal).Unsaved++
	case r.Cause != task.InputLost:
		return failed
	}
	v.Continues = true
	return ready
}

// assignActor gives an actor the state that it has saved, as its last input.
func assignActor(a *attempt, assignment *protocol.Assignment) {
	v := a.service()
	if a.serviceTimeLimit() == noTimeLimit {
		assignment.Time = 0
	}
	if v.Saved != 0 {
		assignment.InputRefs, assignment.Restores = append(assignment.InputRefs, v.Saved), true
	}
	if assignment.Number > 1 && !v.Continues { // a retry has reopened it
		assignment.Fault = revivedActorFault
	}
}

// actorsOf yields the job's own actors that a call takes. Those of other jobs are not waited for.
func (j *job) actorsOf(o task.Ordinal, call *task.Call) func(func(task.Ordinal) bool) {
	return func(yield func(task.Ordinal) bool) {
		for _, id := range call.Handles {
			isActor := id.Job == j.ID && id.Ordinal < o && j.Services[id.Ordinal] != nil &&
				j.Steps[j.batchOf(id.Ordinal).Step].Actor
			if isActor && !yield(id.Ordinal) {
				return
			}
		}
	}
}

// hasHandles reports whether a call may use an actor of its job. Such a call is not sent ahead, as it must start while
// the actor is ready. Its start is recorded first, because the actor knows a repeated call by its attempt's number.
func (j *job) hasHandles(o task.Ordinal) bool {
	return j.mayHaveActors() && j.Calls[o] != nil && j.Calls[o].Handles != nil
}

// indexActorUser lists a call among the users of its actors.
func (j *job) indexActorUser(o task.Ordinal, call *task.Call) {
	for actor := range j.actorsOf(o, call) {
		put(&j.actorUsers, actor, append(j.actorUsers[actor], o))
	}
}

// addActorUsers lists the calls that take a service, if it is an actor.
func (l *reviewList) addActorUsers(j *job, actor task.Ordinal) {
	for _, o := range j.actorUsers[actor] {
		if !final(j.Phases[o]) {
			l.add(j.batchOf(o).one(j, o))
		}
	}
}

// mayHaveActors is quick, and does not depend on which calls have ended.
func (j *job) mayHaveActors() bool { return len(j.Services) > 0 && j.Spec.Python != nil }

func verdictOnActor(j *job, actor task.Ordinal) phase {
	if final(j.Phases[actor]) {
		return skipped
	}
	return verdictOnTask(j, actor)
}

func verdictOnActors(j *job, o task.Ordinal, call *task.Call) phase {
	verdict := ready
	for actor := range j.actorsOf(o, call) {
		verdict = worse(verdict, verdictOnActor(j, actor))
	}
	return verdict
}

// actorDependency names an actor that gives a task a verdict, or is nil.
func actorDependency(j *job, o task.Ordinal, verdict phase) cause.Cause {
	if j.Calls[o] == nil {
		return nil
	}
	for actor := range j.actorsOf(o, j.Calls[o]) {
		if verdictOnActor(j, actor) == verdict {
			return cause.NeedsActor{Actor: j.taskRef(actor), Ended: verdict == skipped}
		}
	}
	return nil
}
