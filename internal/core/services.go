package core

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A service is a task that stays up, such as a database. Its users are the tasks that depend on it, and they start
// only while it is ready. When the other tasks of its job have ended, the service is retired: stopped, and done.

const (
	// steadyAfter is how long a service must have been ready for its earlier setbacks to be forgotten.
	steadyAfter = time.Minute

	retiredReason = "it was stopped, as the job's other tasks had ended"
	sigkill       = 9

	noTimeLimit = time.Duration(math.MaxInt64)
)

// service is what the journal keeps of a service, beyond what it keeps of any task.
type service struct {
	Spent    time.Duration  `cbor:"Spent"`            // the time of the attempts that have ended
	Endpoint *task.Endpoint `cbor:"Endpoint"`         // set while the service is ready
	Since    task.Instant   `cbor:"Since"`            // when the current attempt became ready, or 0
	Closed   bool           `cbor:"Closed,omitempty"` // the current attempt was ready, and no longer listens
	Proven   bool           `cbor:"Proven"`           // some attempt has been ready

	// These are for an actor. Saved is the attempt whose value is its latest state, or 0. Continues says that its
	// attempts so far have lost nothing.
	Saved     protocol.Ref `cbor:"Saved,omitempty"`
	Continues bool         `cbor:"Continues,omitempty"`
}

// service returns nil for the attempt of any other task.
func (a *attempt) service() *service { return a.slot.job.Services[a.Ordinal] }

// Ready takes a worker's news that a service has opened or closed its port.
func (at *Attempts) Ready(from placement.WorkerID, news *protocol.Ready) {
	a := at.slots.attempts.at(news.Attempt)
	if a != nil && a.partOn(from) == 0 && !a.mustStop() && a.service() != nil && news.Changes(a.service().Endpoint) {
		at.out.record(Record{Ready: news})
	}
}

func (t *jobTable) applyReady(a *attempt, r *protocol.Ready) {
	v := a.service()
	v.Endpoint, v.Closed = nil, r.Closed()
	if !v.Closed {
		v.Endpoint, v.Proven = &r.Endpoint, true
		v.Since = cmp.Or(v.Since, t.server.Clock)
	} else if t.server.Clock.Since(v.Since) < steadyAfter {
		v.Since = 0
	}
	t.review.addServiceUsers(a.slot.job, a.Ordinal)
}

// withdrawEndpoint holds back the users of a task that is about to end, if the task is a service.
func (t *jobTable) withdrawEndpoint(j *job, o task.Ordinal) {
	if v := j.Services[o]; v != nil && v.Endpoint != nil {
		v.Endpoint = nil
		t.review.addServiceUsers(j, o)
	}
}

func (a *attempt) serviceTimeLimit() time.Duration {
	j, usual := a.slot.job, task.DefaultServiceTime
	if a.step().Actor { // it ends with its script
		usual = noTimeLimit
	}
	return cmp.Or(j.statedNeeds(j.batchOf(a.Ordinal), a.Ordinal).Time, usual)
}

// serviceTimeLeft is what a service's earlier attempts have left of its time limit.
func (a *attempt) serviceTimeLeft() time.Duration { return a.serviceTimeLimit() - a.service().Spent }

// serviceBackOff is how long the worker waits before it starts a service: 1 s after one failure, and at most 32 s.
func (a *attempt) serviceBackOff() time.Duration {
	if setback := a.slot.job.Setbacks[a.Ordinal]; setback != nil && setback.Failures > 0 {
		return time.Second << min(setback.Failures-1, 5)
	}
	return 0
}

// fateOfService says what follows if a service's attempt ends now: the setbacks that the service then has, and the
// reason if it does not start again. It changes nothing, because both the history and Apply need the answer.
func fateOfService(a *attempt, cause task.Cause, now task.Instant) (next setback, end string) {
	sl, step, v := a.slot, a.step(), a.service()
	if earlier := sl.job.Setbacks[a.Ordinal]; earlier != nil && (v.Since == 0 || now.Since(v.Since) < steadyAfter) {
		next = *earlier
	}
	again := true
	switch cause {
	case task.Interrupted, task.Stopped:
		again = !sl.runsOnce(step)
	case task.Checkpointed, task.OutOfSteps, task.TimedOut: // the time limit may have been raised meanwhile
	case task.Lost:
		next.Losses++
		again = next.Losses <= sl.lostRetries(step)
	default:
		next.Failures++
		again = next.Failures <= step.Retries
	}
	switch inARow := next.Failures + next.Losses; {
	case now.Since(sl.Since) >= a.serviceTimeLeft():
		end = fmt.Sprintf("the service has used up its time limit of %s", a.serviceTimeLimit())
	case !v.Proven && (cause == task.NotReady || cause == task.NotStarted):
		end = "it is not started again, as it has never been ready"
	case !again && inARow > 1:
		end = fmt.Sprintf("it is not started again, as it has ended %d times in a row without staying ready for %s",
			inARow, steadyAfter)
	case !again:
		end = "it has no retries"
	}
	return next, end
}

// judgeService corrects the ending of a service's attempt, for which even exit code 0 is no success.
func (at *Attempts) judgeService(a *attempt, ending *task.Ending) {
	exited := ending.Cause == task.Succeeded || ending.Cause == task.Exited
	switch fatal := a.step().FatalExits[ending.ExitCode]; {
	case a.Retired && ending.Signal == sigkill:
		ending.Cause = task.CheckpointFailed
		ending.Reason = fmt.Sprintf("it was killed before it had shut down, so it may not have saved its data; "+
			"when its job's other tasks have ended, a service has %s to exit at SIGTERM", protocol.RetireGrace)
		return
	case a.Retired:
		ending.Cause, ending.Reason = task.Succeeded, retiredReason
		ending.ExitCode, ending.Signal = 0, 0
		return
	case fatal != "" && exited && !a.Stopped:
		at.jobs.cancelAll(a.slot.job, fatal) // this sets a.Stopped
		ending.Cause, ending.Reason = task.Stopped, fatal
	case ending.Cause == task.Succeeded:
		ending.Cause, ending.Reason = task.Exited, "it exited with code 0, but a service must stay in the foreground"
	}
	switch _, end := fateOfService(a, ending.Cause, at.server.Now); {
	case a.Stopped:
	case ending.Cause == task.TimedOut: // the worker knows only what was left of the limit
		ending.Reason = cmp.Or(end, "it reached the time limit that it had when it started")
	case end != "":
		ending.Reason += "; " + end
	}
}

func phaseAfterService(a *attempt, cause task.Cause, now task.Instant) phase {
	j, v := a.slot.job, a.service()
	next, end := fateOfService(a, cause, now)
	v.Spent += now.Since(a.slot.Since)
	v.Since, v.Closed = 0, false
	switch {
	case a.Retired && j.onlyServicesLeft() && cause == task.CheckpointFailed:
		return failed
	case a.Retired && j.onlyServicesLeft():
		return done
	case a.Stopped:
		return stopped
	case a.Retired: // a retry has given the service users again
		return ready
	case end != "":
		return failed
	}
	put(&j.Setbacks, a.Ordinal, &next)
	return ready
}

// onlyServices reports whether a job has nothing but services, which then stay up until they are canceled.
func (j *job) onlyServices() bool {
	return len(j.Services) > 0 && len(j.Services) == len(j.Phases) && j.Spec.Python == nil && len(j.Lists) == 0
}

// onlyServicesLeft reports whether a job had other tasks than its services, and all of those have ended.
func (j *job) onlyServicesLeft() bool {
	return !j.Open && !j.awaitsList() && !j.onlyServices() &&
		j.unfinished() <= len(j.Services) && j.unfinished() == len(j.liveServices())
}

// liveServices lists a job's services that have no outcome.
func (j *job) liveServices() []task.Ordinal {
	ended := func(o task.Ordinal) bool { return final(j.Phases[o]) }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(j.Services)), ended)
}

// retireServices stops the services of the jobs whose other tasks have ended.
func (js *Jobs) retireServices() {
	due := func(j *job) bool {
		notYet := func(o task.Ordinal) bool { return j.attempts.at(o) == nil || !j.attempts.at(o).Retired }
		return j.CancelReason == "" && !j.dormant && j.onlyServicesLeft() &&
			slices.ContainsFunc(j.liveServices(), notYet)
	}
	for _, j := range sorted.Where(js.table.serving, due) {
		js.out.record(Record{Retired: j.ID})
		for _, a := range j.attemptsOf(nil) {
			a.repeatOrders(js.out)
		}
	}
}

func (t *jobTable) applyRetired(j *job) {
	for _, o := range j.liveServices() {
		if a := j.attempts.at(o); a != nil {
			a.Retired = true
			t.withdrawEndpoint(j, o)
		} else {
			t.move(j, j.batchOf(o), o, done)
		}
	}
}

// reviveServices brings back the retired services of a job whose other tasks are to run again.
func (t *jobTable) reviveServices(j *job) {
	if j.onlyServicesLeft() {
		return
	}
	for _, o := range slices.Sorted(maps.Keys(j.Services)) {
		if j.Phases[o] == done {
			t.reopen(j, j.batchOf(o), o)
		}
	}
}

// usesServices reports whether a step's tasks wait for any service.
func usesServices(j *job, step *task.Step) bool {
	return slices.ContainsFunc(j.after, (*job).onlyServices) || (len(j.Services) > 0 && waitsForOwnService(j, step))
}

func waitsForOwnService(j *job, step *task.Step) bool {
	return slices.ContainsFunc(slices.Concat(step.After, step.AfterEach), func(position int) bool {
		earlier := j.Steps[position]
		return earlier.Service || (j.steps[position].total == 0 && waitsForOwnService(j, earlier))
	})
}

// serviceVariables gives a task the addresses of the services that it waits for, as environment variables.
func serviceVariables(j *job, b *batch, o task.Ordinal) (env []string) {
	addresses := map[string][]string{}
	add := func(owner *job, first, count int) {
		for o := task.Ordinal(first); int(o) < first+count && owner.Services[o] != nil; o++ {
			endpoint := owner.Services[o].Endpoint
			if endpoint == nil {
				continue
			}
			addresses[protocol.ServiceVariable] = append(addresses[protocol.ServiceVariable], endpoint.Address())
			if name := cmp.Or(owner.Steps[owner.batchOf(o).Step].Name, owner.Spec.Name); name != "" {
				variable := protocol.ServiceVariable + "_" + notInVariable.ReplaceAllString(strings.ToUpper(name), "_")
				addresses[variable] = append(addresses[variable], endpoint.Address())
			}
		}
	}
	for _, earlier := range j.after {
		if earlier.onlyServices() {
			add(earlier, 0, len(earlier.Phases))
		}
	}
	for _, position := range j.Steps[b.Step].After {
		for _, theirs := range j.steps[position].batches {
			add(j, theirs.First, theirs.Count)
		}
	}
	for _, position := range j.Steps[b.Step].AfterEach {
		add(j, int(partnerOf(j, b, o, position)), 1)
	}
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		env = append(env, name+"="+strings.Join(addresses[name], ","))
	}
	return env
}

// notInVariable matches a character that the name of a variable cannot have.
var notInVariable = regexp.MustCompile("[^A-Z0-9]")
