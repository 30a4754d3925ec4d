package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// steady is how long a service must have been ready for its earlier setbacks to be forgotten.
	steady = time.Minute
	// slowStart is how long a service may take to open its port before its job says so.
	slowStart = 5 * time.Second

	retiredReason = "it was stopped, as the job's other tasks had ended"
	// killSignal is SIGKILL.
	killSignal = 9
)

// service is what is kept of a task that stays up.
type service struct {
	Spent    time.Duration  `cbor:"Spent"`            // by the attempts that have ended
	Endpoint *task.Endpoint `cbor:"Endpoint"`         // while it is ready
	Since    task.Instant   `cbor:"Since"`            // when its attempt became ready, or 0
	Closed   bool           `cbor:"Closed,omitempty"` // its attempt was ready, and no longer listens
	Proven   bool           `cbor:"Proven"`           // some attempt has been ready
}

// Ready takes a worker's news that a service listens.
func (s *State) Ready(from placement.WorkerID, news *protocol.Ready) {
	a := s.attempts.at(news.Attempt)
	if a == nil || a.partOn(from) != 0 || a.doomed() {
		return
	}
	if v := a.service(); v != nil && news.Changes(v.Endpoint) {
		s.record(Record{Ready: news})
	}
}

func (a *attempt) service() *service { return a.slot.job.Services[a.Ordinal] }

func (s *State) applyReady(r *protocol.Ready) {
	a := s.attempts.at(r.Attempt)
	v := a.service()
	if r.Closed() {
		if v.Endpoint = nil; s.Clock.Since(v.Since) < steady {
			v.Since = 0
		}
	} else {
		v.Endpoint, v.Since, v.Proven = &r.Endpoint, cmp.Or(v.Since, s.Clock), true
	}
	v.Closed = r.Closed()
	s.reviewUsers(a.slot.job)
}

// withdrawEndpoint holds back the users of an attempt that is a service, and is about to end.
func (s *State) withdrawEndpoint(a *attempt) {
	if v := a.service(); v != nil && v.Endpoint != nil {
		v.Endpoint = nil
		s.reviewUsers(a.slot.job)
	}
}

func (j *job) serviceOrdinals() []task.Ordinal { return slices.Sorted(maps.Keys(j.Services)) }

// timeLeft is what a service's earlier attempts have left of its time limit.
func (j *job) timeLeft(o task.Ordinal) time.Duration { return j.timeLimit(o) - j.Services[o].Spent }

func (j *job) timeLimit(o task.Ordinal) time.Duration {
	return cmp.Or(j.statedNeeds(j.batchOf(o), o).Time, task.DefaultServiceTime)
}

// backOff is how long a service's worker waits before it starts it: 1 s after one failure, and up to 32 s.
func (j *job) backOff(o task.Ordinal) time.Duration {
	if setback := j.Setbacks[o]; setback != nil && setback.Failures > 0 {
		return time.Second << min(setback.Failures-1, 5)
	}
	return 0
}

// fateOf says what follows when a service's attempt ends now: the setbacks that it then has, and why
// it does not start again, if so. It changes nothing, as both the history and Apply need the answer.
func (s *State) fateOf(a *attempt, cause task.Cause, now task.Instant) (next setback, end string) {
	j, o, v := a.slot.job, a.Ordinal, a.service()
	step := j.Steps[a.slot.Step]
	if earlier := j.Setbacks[o]; earlier != nil && (v.Since == 0 || now.Since(v.Since) < steady) {
		next = *earlier
	}
	var again bool
	switch cause {
	case task.Interrupted, task.Stopped:
		again = !s.runsOnce(step, a.slot)
	case task.Checkpointed, task.OutOfSteps, task.TimedOut: // the limit may have been raised meanwhile
		again = true
	case task.Lost:
		next.Losses++
		again = next.Losses <= s.lostRetries(step, a.slot)
	default:
		next.Failures++
		again = next.Failures <= step.Retries
	}
	switch inARow := next.Failures + next.Losses; {
	case now.Since(a.slot.Since) >= j.timeLeft(o):
		return next, fmt.Sprintf("the service has used up its time limit of %s", j.timeLimit(o))
	case !v.Proven && (cause == task.NotReady || cause == task.NotStarted):
		return next, "it is not started again, as it has never been ready"
	case !again && inARow > 1:
		return next, fmt.Sprintf("it is not started again, as it has ended %d times in a row without staying ready for %s", inARow, steady)
	case !again:
		return next, "it has no retries"
	}
	return next, ""
}

// judgeService words the ending of a service's attempt, for which even exit code 0 is no success.
func (s *State) judgeService(a *attempt, ending *task.Ending) {
	if a.Retired && ending.Signal == killSignal {
		ending.Cause = task.CheckpointFailed
		ending.Reason = fmt.Sprintf("it was killed before it had shut down, so it may not have saved its data; "+
			"when its job's other tasks have ended, a service has %s to exit at SIGTERM", protocol.RetireGrace)
		return
	}
	if a.Retired {
		ending.Cause, ending.Reason, ending.ExitCode, ending.Signal = task.Succeeded, retiredReason, 0, 0
		return
	}
	j, exited := a.slot.job, ending.Cause == task.Succeeded || ending.Cause == task.Exited
	if reason := j.Steps[a.slot.Step].FatalExits[ending.ExitCode]; reason != "" && exited && !a.Stopped {
		_ = s.Cancel(j.ID, api.Cancel{Reason: reason}) // it fails only for named tasks
		ending.Cause, ending.Reason = task.Stopped, reason
		return
	}
	if ending.Cause == task.Succeeded {
		ending.Cause, ending.Reason = task.Exited, "it exited with code 0, but a service must stay in the foreground"
	}
	switch _, end := s.fateOf(a, ending.Cause, s.now); {
	case a.Stopped:
	case ending.Cause == task.TimedOut: // the worker knows only what was left of the limit
		ending.Reason = cmp.Or(end, "it reached the time limit that it had when it started")
	case end != "":
		ending.Reason += "; " + end
	}
}

func (s *State) phaseAfterService(a *attempt, cause task.Cause) phase {
	j, v := a.slot.job, a.service()
	next, end := s.fateOf(a, cause, s.Clock)
	v.Spent, v.Since, v.Closed = v.Spent+s.Clock.Since(a.slot.Since), 0, false
	switch {
	case a.Retired && j.outlived() && cause == task.CheckpointFailed:
		return failed
	case a.Retired && j.outlived():
		return done
	case a.Stopped:
		return stopped
	case a.Retired: // a retry has given it users again
		return ready
	case end != "":
		return failed
	}
	put(&j.Setbacks, a.Ordinal, &next)
	return ready
}

// standsAlone reports whether a job is nothing but services, which then stay up until they are canceled.
func (j *job) standsAlone() bool {
	return len(j.Services) > 0 && len(j.Services) == len(j.Phases) && j.Spec.Python == nil
}

// outlived reports whether a job's services are all that is left of it.
func (j *job) outlived() bool {
	others := j.unfinished()
	if j.Open || j.standsAlone() || others > len(j.Services) {
		return false
	}
	for o := range j.Services {
		if !final(j.Phases[o]) {
			others--
		}
	}
	return others == 0
}

// retireServices stops the services that have outlived their jobs' other tasks.
func (s *State) retireServices() {
	if len(s.serving) == 0 {
		return
	}
	due := func(j *job) bool {
		return j.CancelReason == "" && !j.dormant && j.outlived() && slices.ContainsFunc(j.serviceOrdinals(), func(o task.Ordinal) bool {
			a := j.attempts.at(o)
			return !final(j.Phases[o]) && (a == nil || !a.Retired)
		})
	}
	for _, j := range someInOrder(s.serving, due) {
		s.record(Record{Retired: j.ID})
		for _, a := range j.attemptsOf(nil) {
			s.repeatOrders(a)
		}
	}
}

func (s *State) applyRetired(j *job) {
	for _, o := range j.serviceOrdinals() {
		if a := j.attempts.at(o); a != nil {
			a.Retired = true
			s.withdrawEndpoint(a)
		} else if !final(j.Phases[o]) {
			s.move(j, j.batchOf(o), o, done)
		}
	}
}

// reviveServices brings back the services that had ended with a job whose tasks are to run again.
func (s *State) reviveServices(j *job) {
	if len(j.Services) == 0 || j.outlived() {
		return
	}
	for _, o := range j.serviceOrdinals() {
		if b := j.batchOf(o); j.Phases[o] == done {
			s.move(j, b, o, blocked)
			s.toReview = append(s.toReview, stretch{j, b, int(o), 1})
		}
	}
}

// serviceViews describes a job's services that have no outcome.
func (s *State) serviceViews(j *job) (views []api.Service) {
	for _, o := range j.serviceOrdinals() {
		if final(j.Phases[o]) {
			continue
		}
		t := s.TaskView(task.ID{Job: j.ID, Ordinal: o})
		view := api.Service{Name: t.Name, Index: t.Item.Index, Ordinal: o, Pages: []task.Page{}}
		if len(t.Hosts) > 0 {
			view.Host = t.Hosts[0]
		}
		if endpoint := j.Services[o].Endpoint; endpoint != nil {
			view.Ready, view.Port, view.Address = true, endpoint.Port, t.Address
			view.Pages = append(view.Pages, endpoint.Pages...)
		} else {
			view.Reason = cmp.Or(t.Reason, "it waits for cores")
		}
		views = append(views, view)
	}
	return views
}

// whyUnready says why a service that is on a worker is not ready.
func (s *State) whyUnready(a *attempt) string {
	j, o := a.slot.job, a.Ordinal
	switch {
	case a.Stopped || a.Retired:
		return "it is being stopped"
	case a.service().Closed:
		return "it has closed the port in $SORTIE_PORT"
	case s.now.Since(a.slot.Since) < j.backOff(o):
		return fmt.Sprintf("it has failed %s in a row, and starts again after %s", task.Plural(j.Setbacks[o].Failures, "time"), j.backOff(o))
	default:
		return "it has not yet opened the port in $SORTIE_PORT"
	}
}

// whyServicesStall says how a job's own services hold it up.
func (s *State) whyServicesStall(j *job) explanation {
	if len(j.Services) == 0 {
		return explanation{}
	}
	running := 0
	for _, o := range j.serviceOrdinals() {
		a := j.attempts.at(o)
		if a == nil {
			continue
		}
		if running++; a.service().Endpoint == nil && !a.doomed() && (j.backOff(o) > 0 || s.now.Since(a.slot.Since) > slowStart) {
			name := cmp.Or(j.Steps[a.slot.Step].Name, j.Spec.Name, fmt.Sprint(j.ID))
			return explanation{
				fmt.Sprintf("service %s is not ready: %s", name, s.whyUnready(a)),
				fmt.Sprintf("`sortie logs %s` prints its output; it must listen on $SORTIE_PORT", s.argumentsFor(j, o)),
			}
		}
	}
	waitsLong := func(q *queue) bool { return s.now.Since(q.class.waitingSince) > slowStart }
	q := j.oldestQueue(waitsLong)
	if running == 0 || running != j.slots || q == nil {
		return explanation{}
	}
	why := explanation{
		"its tasks wait for room beside its services, which hold their cores and count as running",
		"give the cluster more cores, or the job a --max-running above its count of services",
	}
	if supply, prospect := s.prospectOf(q.class); prospect != noSupply && (j.MaxRunning == 0 || j.slots < j.MaxRunning) {
		why = explanation{why.reason + ", and " + supply.reason, supply.advice}
	}
	return why
}
