package core

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// briefWait is how long a job may wait its turn before its view says for whom.
const briefWait = time.Second

// explanation is a cause and the next step, each a clause that can follow a colon.
type explanation struct{ reason, advice string }

// CallAgain is the next step for the tasks of an attached executor, which `retry` refuses.
const CallAgain = "their futures have the results, so mend the cause and submit the calls again"

// title names a job in a sentence.
func (j *job) title() string {
	if j.Spec.Name == "" {
		return fmt.Sprint("job ", j.ID)
	}
	return fmt.Sprintf("job %d (%s)", j.ID, j.Spec.Name)
}

// whyStuck says what keeps a job from moving, or why it was canceled. Every view of a job asks,
// so it looks at no task, and at other jobs only once nothing of this one has run for a while.
func (s *State) whyStuck(j *job) explanation {
	switch {
	case j.CancelReason != "" && j.over() && j.Spec.Python != nil && j.Attached:
		return explanation{j.CancelReason, CallAgain}
	case j.CancelReason != "" && j.over():
		return explanation{j.CancelReason, fmt.Sprintf("`sortie retry %d --canceled` runs what is left of it", j.ID)}
	case j.CancelReason != "":
		return explanation{j.CancelReason, fmt.Sprintf("its tasks are being stopped; `sortie wait %d` returns when they have ended", j.ID)}
	case j.over() && j.counts[stopped] > 0 && j.countsByState().Failed == 0:
		return j.whyPruned()
	case j.unfinished() == 0 && j.counts[skipped] > 0:
		return s.jobInTheWay(j, skipped)
	case j.unfinished() == 0:
		return explanation{}
	}
	why := cmp.Or(s.whyUnserved(j), s.whyDeadlocked(j))
	if why.reason == "" && j.counts[blocked] > 0 {
		why = s.jobInTheWay(j, blocked)
	}
	if why.reason != "" {
		return why
	}
	if q := j.oldestQueue(func(q *queue) bool { return s.obstacleTo(q.class) != "" }); q != nil {
		return s.whyUnfit(q)
	}
	if why = s.whyServicesStall(j); why.reason != "" || j.slots > 0 || s.now.Since(max(j.Submitted, j.pace.at)) < briefWait {
		return why
	}
	if q := j.oldestQueue(nil); q != nil {
		return s.whyQueued(q, 0)
	}
	return explanation{}
}

// oldestQueue returns the first queue that has tasks and passes a test, if one is given.
func (j *job) oldestQueue(test func(*queue) bool) (oldest *queue) {
	if j.counts[queued] == 0 {
		return nil
	}
	for _, q := range j.queues {
		if q.length > 0 && (oldest == nil || q.age < oldest.age) && (test == nil || test(q)) {
			oldest = q
		}
	}
	return oldest
}

// whyUnserved says why no server starts tasks of a job that has not ended.
func (s *State) whyUnserved(j *job) explanation {
	unserved := "no server runs it"
	if !s.live && j.slots > 0 {
		unserved = fmt.Sprintf("its server stopped with %s under way, and no server runs it now", task.Plural(j.slots, "task"))
	}
	switch {
	case !s.live && s.Embedded && j.Attached && j.Spec.Python == nil:
		return explanation{unserved, "repeat its `sortie run` with --resume"}
	case !s.live:
		return explanation{unserved, "start one with `sortie up`"}
	case j.dormant:
		return explanation{"no server runs it, as this one is part of another job's run", "start one with `sortie up` once that has ended"}
	case s.draining:
		return explanation{"the cluster is being stopped", "`sortie up` starts it again, and the job goes on"}
	case s.whyStorage(j).reason != "":
		return s.whyStorage(j)
	case s.held(j):
		return explanation{
			fmt.Sprintf("the server has restarted, and waits up to %s for %s to report", protocol.SilenceTimeout, task.Plural(s.awaited, "worker")),
			"it then goes on by itself; `sortie workers` shows which are absent",
		}
	}
	return explanation{}
}

// whyQueued says why a queue's task waits, which has so many before it there. It is empty if it need not.
func (s *State) whyQueued(q *queue, before int) explanation {
	j, step := q.job, q.key.limitedStep-1
	switch {
	case s.storage.Holding:
		return s.whyStorage(j)
	case s.deadlockOf(j) != nil:
		return s.whyDeadlocked(j)
	case s.obstacleTo(q.class) != "":
		return s.whyUnfit(q)
	case j.waitsForReader():
		return explanation{
			"its client has yet to read " + task.FormatBytes(j.backlog.bytes) + " of output",
			"more tasks start as that is read; with --stdout the output goes to files, and nothing waits for it",
		}
	case j.MaxRunning > 0 && j.slots >= j.MaxRunning:
		return explanation{
			fmt.Sprintf("--max-running allows only %s at once", task.Plural(j.MaxRunning, "task")),
			fmt.Sprintf("`sortie update %d --max-running N` changes that, and 0 lifts it", j.ID),
		}
	case q.room() <= 0:
		return explanation{
			fmt.Sprintf("the max_running of %s allows only %s at once", s.StepName(j.ID, step), task.Plural(j.Steps[step].MaxRunning, "task")),
			"another starts when one of them ends; a step's limit cannot be changed once it is submitted",
		}
	}
	return s.whyNoRoom(q, before)
}

// whyUnfit says why a queue's tasks wait, which no worker could hold.
func (s *State) whyUnfit(q *queue) explanation {
	why, prospect := s.prospectOf(q.class)
	switch {
	case s.site == nil && len(s.Workers) == 0:
		why.advice = "join a machine with `sortie worker`, or start the cluster with --site FILE for nodes from a scheduler"
	case s.site == nil:
		why.advice = askForLess(q) + ", or join a worker that suits it with `sortie worker`"
	case prospect == noSupply:
		why.reason = "no pool can supply a worker for it: " + why.reason
		why.advice = askForLess(q) + ", or change the site file and run `sortie reload`"
	case len(s.Workers) > 0:
		why.reason = q.class.obstacle + ", and " + why.reason
	}
	return why
}

// askForLess offers the flags of `update` that a queue's tasks have used.
func askForLess(q *queue) string {
	var flags []string
	needs := &q.class.Needs
	for flag, used := range map[string]bool{
		"--cpus N": needs.CPUs > 1, "--gpus N": needs.GPUs > 0, "--mem SIZE": needs.Mem > 0, "--time TIME": needs.Time > 0,
	} {
		if used {
			flags = append(flags, flag)
		}
	}
	if slices.Sort(flags); flags == nil || needs.Ranks > 0 || needs.Labels != "" {
		return fmt.Sprintf("run `sortie cancel %d` and submit it with other needs", q.job.ID)
	}
	return fmt.Sprintf("ask for less with `sortie update %d %s`", q.job.ID, strings.Join(flags, " "))
}

// WhyJob says how a job stands. Unlike a view, it may look through the job's tasks.
func (s *State) WhyJob(id task.JobID) api.Why {
	s.census.taken = 0
	j, view := s.Jobs[id], s.JobView(id)
	why := explanation{view.Reason, view.Advice}
	switch {
	case why.reason != "":
	case j.over():
		why = s.whyOver(j)
	case j.unfinished() == 0:
		why = explanation{"its Python executor is open, and has no call left to run", "it ends when the program shuts the executor down"}
	case j.slots == 0:
		why = s.whyNextWaits(j)
	default:
		why = s.whyBusy(j)
	}
	return api.Why{State: view.State, Reason: why.reason, Advice: why.advice}
}

// whyPruned speaks for a job that ran to its end without the tasks that were picked out and canceled.
func (j *job) whyPruned() explanation {
	reason := fmt.Sprintf("it ended with %s canceled on request, and none failed", task.Plural(j.counts[stopped], "task"))
	if j.Spec.Python != nil && j.Attached {
		return explanation{reason, "nothing, if its program meant to cancel them; or else submit those calls again"}
	}
	return explanation{reason, fmt.Sprintf("`sortie retry %d --canceled` runs them", j.ID)}
}

func (s *State) whyOver(j *job) explanation {
	all, failures := task.Plural(len(j.Phases), "task"), j.counts[failed]+j.counts[unplaced]
	switch {
	case j.succeeded():
		return explanation{
			fmt.Sprintf("it did its %s in %s", all, task.FormatDuration(j.Ended.Since(j.Submitted))),
			s.whereAllOutputIs(j),
		}
	case failures > 0:
		why := explanation{fmt.Sprintf("%s failed, out of %s", task.Plural(failures, "task"), all), fmt.Sprintf("`sortie retry %d` runs them again", j.ID)}
		if j.counts[skipped] > 0 {
			why.reason += ", which canceled " + task.Plural(j.counts[skipped], "dependent task")
		}
		return why
	default:
		return explanation{
			fmt.Sprintf("%d of its %s did not run to an end, as some were canceled", len(j.Phases)-j.counts[done], all),
			fmt.Sprintf("`sortie retry %d --canceled` runs them", j.ID),
		}
	}
}

// whyNextWaits speaks for the waiting task of a job that is the nearest to its start.
func (s *State) whyNextWaits(j *job) explanation {
	if q := j.oldestQueue(nil); q != nil {
		return cmp.Or(s.whyQueued(q, 0), aboutToStart(j))
	}
	if o := bytes.IndexByte(j.Phases, blocked); o >= 0 && j.counts[ready] == 0 {
		return s.dependencyOf(j, task.Ordinal(o))
	}
	return aboutToStart(j)
}

func aboutToStart(j *job) explanation {
	return explanation{"it is about to start", fmt.Sprintf("`sortie status %d --watch` follows it", j.ID)}
}

// whyBusy speaks for a job with running tasks: of one whose worker is in doubt, or else of those
// that wait, or else of the one that has run the longest.
func (s *State) whyBusy(j *job) explanation {
	running, slots := task.Plural(j.slots, "task")+" running", s.slotsOf(j)
	sl := slices.MinFunc(slots, func(a, b *slot) int { return cmp.Compare(a.Since, b.Since) })
	if i := slices.IndexFunc(slots, func(sl *slot) bool { return s.doubtfulWorker(sl) != nil }); i >= 0 {
		sl = slots[i]
	} else if waiting := j.unfinished() - j.slots; j.counts[queued]+j.counts[blocked] > 0 {
		why := s.whyNextWaits(j)
		return explanation{fmt.Sprintf("it has %s and %s waiting; as for the next, %s", running, task.Plural(waiting, "task"), why.reason), why.advice}
	}
	why, name := s.whyRunning(sl.Attempts[0]), s.TaskName(task.ID{Job: j.ID, Ordinal: sl.Attempts[0].Ordinal})
	return explanation{fmt.Sprintf("it has %s; as for task %s, %s", running, name, why.reason), why.advice}
}

// doubtfulWorker returns a worker of a slot that has not been heard from for half the time allowed, or nil.
func (s *State) doubtfulWorker(sl *slot) *worker {
	for _, share := range sl.Shares {
		if w := s.Workers[share.Worker]; w != nil && (!w.connected || w.deadline.Since(s.now) < protocol.SilenceTimeout/2) {
			return w
		}
	}
	return nil
}

func (s *State) whyRunning(a *attempt) explanation {
	sl, j := a.slot, a.slot.job
	which, where := s.argumentsFor(j, a.Ordinal), s.hostOf(sl, sl.Shares[0].Worker)
	if len(sl.Shares) > 1 {
		where += " and " + task.Plural(len(sl.Shares)-1, "other node")
	}
	logs := s.whereOutputIs(j, a.Ordinal, which+" --follow")
	switch w, v := s.doubtfulWorker(sl), a.service(); {
	case w != nil:
		return explanation{
			fmt.Sprintf("it was sent to worker %d on %s, which does not answer", w.ID, w.Host),
			fmt.Sprintf("look at that node; in %s the attempt counts as lost, and --lost-retries decides whether it runs again",
				task.FormatDuration(max(w.deadline.Since(s.now), 0))),
		}
	case a.doomed():
		return explanation{"it is being stopped on " + where, logs}
	case s.holds(a.lastWait) && s.deadlockOf(j) != nil && s.deadlockOf(a.lastWait.job) != nil:
		return s.whyDeadlocked(a.lastWait.job)
	case !a.running():
		return explanation{
			fmt.Sprintf("it has been sent to %s, to follow task %s", where, s.TaskName(task.ID{Job: j.ID, Ordinal: sl.Attempts[0].Ordinal})),
			"it is taken back by itself if that one is slow",
		}
	case v != nil && v.Endpoint == nil:
		return explanation{"the service is not ready: " + s.whyUnready(a), logs}
	case v != nil:
		return explanation{"the service is ready at " + v.Endpoint.Address(), fmt.Sprintf("`sortie cancel %s` stops it", which)}
	}
	reason := fmt.Sprintf("it has run for %s on %s", task.FormatDuration(s.now.Since(sl.Since)), where)
	if sl.Time > 0 {
		reason += ", and may take " + task.FormatDuration(sl.Time)
	}
	reason += s.describeWait(a)
	return explanation{reason, fmt.Sprintf("%s, and `sortie stacks %s` shows what it is doing", logs, which)}
}

// WhyTask says how a task stands. For one that an attempt has failed, only the history has the reason.
func (s *State) WhyTask(id task.ID) api.Why {
	s.census.taken = 0
	j, o := s.Jobs[id.Job], id.Ordinal
	view := s.TaskView(id)
	why := explanation{reason: view.Reason}
	switch p, unserved := j.Phases[o], s.whyUnserved(j); {
	case p == done:
		why = explanation{cmp.Or(view.Reason, "it succeeded"), s.whereOutputIs(j, o, s.argumentsFor(j, o))}
	case p == failed || p == unplaced:
	case p == stopped:
		why.advice = fmt.Sprintf("`sortie retry %d --canceled` runs it", j.ID)
	case p == sent && s.live:
		why = s.whyRunning(j.attempts.at(o))
	case p != skipped && unserved.reason != "":
		why = unserved
	case p == skipped || p == blocked:
		why = s.dependencyOf(j, o)
	default:
		why = aboutToStart(j)
		if q := j.queues[j.keyOf(j.batchOf(o), o)]; p == queued && q != nil && q.length > 0 {
			why = cmp.Or(s.whyQueued(q, q.countBefore(o)), why)
		}
	}
	return api.Why{State: view.State, Reason: why.reason, Advice: why.advice}
}

func (q *queue) countBefore(o task.Ordinal) (count int) {
	for _, runs := range [][]run{q.front, q.back} {
		for _, r := range runs {
			if r.first <= int(o) && int(o) < r.first+r.count {
				return count + int(o) - r.first
			}
			count += r.count
		}
	}
	return count
}

// argumentsFor is JOB and INDEX for a command in some advice.
func (s *State) argumentsFor(j *job, o task.Ordinal) string {
	return fmt.Sprint(j.ID, " ", template.Quote(s.TaskName(task.ID{Job: j.ID, Ordinal: o})))
}

// dependencyOf names what a blocked task waits for, or what did not succeed for a skipped one.
func (s *State) dependencyOf(j *job, o task.Ordinal) explanation {
	b, verdict := j.batchOf(o), j.Phases[o]
	step := j.Steps[b.Step]
	if why := cmp.Or(s.jobInTheWay(j, verdict), s.stepInTheWay(j, step, verdict)); why.reason != "" {
		return why
	}
	var inputs []task.Ordinal
	for _, position := range step.AfterEach {
		inputs = append(inputs, task.Ordinal(j.steps[position].batches[0].First)+o-task.Ordinal(b.First))
	}
	if call := j.Calls[o]; call != nil && inputs == nil {
		inputs = call.Inputs[j.metInputs[o]:]
	}
	for _, input := range inputs {
		name, theirs := "task "+s.TaskName(task.ID{Job: j.ID, Ordinal: input}), verdictOn(j.Phases[input])
		if j.Services[input] != nil {
			name, theirs = "service "+strings.TrimPrefix(name, "task "), j.verdictOnServices(int(input), 1)
		}
		if theirs == verdict {
			return heldBy(name, j.Services[input] != nil, verdict, s.argumentsFor(j, input), j.ID)
		}
	}
	return heldBy("another task", false, verdict, fmt.Sprint(j.ID), j.ID)
}

// jobInTheWay names an earlier job that has this verdict on a job's tasks.
func (s *State) jobInTheWay(j *job, verdict phase) explanation {
	for _, id := range j.Spec.After {
		if earlier := s.Jobs[id]; verdictOnJob(earlier) == verdict {
			name, service := earlier.title(), earlier.standsAlone() && verdict == blocked
			if service {
				name = "the service of " + name
			}
			return heldBy(name, service, verdict, fmt.Sprint(id), id)
		}
	}
	return explanation{}
}

// stepInTheWay names an earlier step that has this verdict on a step's tasks.
func (s *State) stepInTheWay(j *job, step *task.Step, verdict phase) explanation {
	for _, position := range step.After {
		if j.verdictOnSteps(&task.Step{After: []int{position}}) != verdict {
			continue
		}
		earlier, tally := j.Steps[position], &j.steps[position]
		if tally.total == 0 {
			return s.stepInTheWay(j, earlier, verdict)
		}
		name, which := "step "+cmp.Or(earlier.Name, fmt.Sprint(position+1)), fmt.Sprint(j.ID)
		if tally.total == 1 {
			which = s.argumentsFor(j, task.Ordinal(tally.batches[0].First))
		}
		if earlier.Service {
			name = "the service of " + name
		}
		why := heldBy(name, earlier.Service, verdict, which, j.ID)
		if verdict == blocked && !earlier.Service && tally.total > 1 {
			why.reason += fmt.Sprintf(", which has done %d of its %s", tally.done, task.Plural(tally.total, "task"))
			why.advice = fmt.Sprintf("`sortie tasks %d --state running,waiting` lists the rest", j.ID)
		}
		return why
	}
	return explanation{}
}

// heldBy words a dependency, about which `sortie why` takes some arguments, and which belongs to some job.
func heldBy(name string, service bool, verdict phase, arguments string, owner task.JobID) explanation {
	switch {
	case verdict == skipped:
		return explanation{
			fmt.Sprintf("it depends on %s, which did not succeed", name),
			fmt.Sprintf("`sortie why %s` says why; `sortie retry %d` brings back what was canceled for it too", arguments, owner),
		}
	case service:
		name += " to be ready"
	}
	return explanation{"it waits for " + name, fmt.Sprintf("`sortie why %s` says how that stands", arguments)}
}
