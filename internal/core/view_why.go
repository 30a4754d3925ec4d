package core

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// briefWait is how long a job may wait its turn before its status says what it waits for.
	briefWait = time.Second
	// slowStart is how long a service may take to open its port before its job's status says so.
	slowStart = 5 * time.Second
	// maxNotices bounds the doubtful tasks, and the unkillable ones, that are named one by one.
	maxNotices = 10
)

// causes finds out why jobs and tasks stand as they do. It asks the real placement, so that no answer can differ from
// what the scheduler does. Each method returns nil if it has nothing to say.
type causes struct {
	server    *conditions.Server
	ledger    *placement.Ledger
	supply    *supply.View
	jobs      *jobTable
	workers   *workerTable
	queues    *queueSet
	waits     *waits
	deadlocks *deadlocks
	slots     *slotTable
	resources *resourceLine
	declared  *Resources
	locality  *locality
	borrowing *borrowing
	values    values.View

	occupancy occupancy
}

// job says how a job stands, whatever its state.
func (cs *causes) job(j *job) cause.Cause {
	cs.occupancy = occupancy{}
	switch stuck, counts := cs.stuck(j), j.countsByState(); {
	case stuck != nil:
		return stuck
	case j.succeeded():
		return cause.JobDone{Job: j.ID, Tasks: counts.Done, Took: j.Ended.Since(j.Submitted), Output: fileOutput(j)}
	case j.over() && counts.Failed > 0:
		return cause.JobFailed{Job: j.ID, Tasks: len(j.Phases), Failed: counts.Failed, Skipped: j.counts[skipped]}
	case j.over():
		return cause.JobIncomplete{Job: j.ID, Tasks: len(j.Phases), Missing: len(j.Phases) - counts.Done}
	case j.unfinished() == 0 && !j.awaitsList():
		return cause.ExecutorIdle
	case j.running() == 0:
		return cs.nextTask(j)
	}
	return cs.busy(j)
}

// stuck says what keeps a job from moving, or why it was canceled. Every status of a job asks for this, so it looks at
// no task, and it looks at other jobs only when nothing of this job has run for a while.
func (cs *causes) stuck(j *job) cause.Cause {
	executor := j.Spec.Python != nil && j.Attached
	switch {
	case j.CancelReason != "":
		return cause.JobCanceled{Job: j.ID, Reason: j.CancelReason, Over: j.over(), Executor: executor}
	case j.over() && j.counts[stopped] > 0 && j.countsByState().Failed == 0:
		return cause.SomeCanceled{Job: j.ID, Canceled: j.counts[stopped], Executor: executor}
	case j.over() && j.firstList(failed, stopped) >= 0:
		return firstListCause(j, failed, stopped)
	case j.unfinished() == 0 && !j.awaitsList():
		return jobDependency(j, skipped)
	}
	if why := cmp.Or(cs.unserved(j), cs.deadlocked(j), jobDependency(j, blocked)); why != nil {
		return why
	}
	if why := endDependency(j, &task.Step{}); why != nil {
		return why
	}
	if q := j.oldestQueue(func(q *queue) bool { return cs.queues.unfit(q.class) }); q != nil {
		return cs.unfit(q)
	}
	if why := cs.borrowing.standstill(j); why != nil {
		return why
	}
	moving := j.running() > 0 || cs.server.Since(max(j.Submitted, j.rate.lastEnd)) < briefWait
	if why := firstListCause(j, ready); why != nil && !moving {
		return why
	}
	if why := cs.services(j); why != nil || moving || j.oldestQueue(nil) == nil {
		return why
	}
	return cs.queued(j.oldestQueue(nil), 0)
}

// unserved says why no server starts the tasks of a job that has not ended.
func (cs *causes) unserved(j *job) cause.Cause {
	switch storage := cs.server.Storage; {
	case !cs.server.Live:
		return cause.NoServer{Running: j.running(), Resumable: cs.server.Embedded && j.Attached && j.Spec.Python == nil}
	case j.dormant:
		return cause.OtherRun
	case cs.server.Draining:
		return cause.ServerStopping
	case storage.Holding || (storage.Stalled && j.running() == 0):
		return cause.Verbatim{Reason: storage.Reason, Advice: storage.Advice}
	case j.unsure:
		return cause.AwaitingWorkers{Workers: cs.server.Awaited}
	}
	return nil
}

func (cs *causes) deadlocked(j *job) cause.Cause {
	if d := cs.deadlocks.of(j); d != nil {
		return cause.Deadlocked{Deadlock: d.Deadlock, WillBreak: cs.server.Fixed}
	}
	return nil
}

// nextTask says why the waiting task of a job that is nearest to its start has not started.
func (cs *causes) nextTask(j *job) cause.Cause {
	if q := j.oldestQueue(nil); q != nil {
		return cmp.Or[cause.Cause](cs.queued(q, 0), cause.AboutToStart{Job: j.ID})
	}
	if o := bytes.IndexByte(j.Phases, blocked); o >= 0 && j.counts[ready] == 0 {
		return dependency(j, task.Ordinal(o))
	}
	if why := firstListCause(j, blocked, ready); why != nil && j.counts[ready] == 0 {
		return why
	}
	return cause.AboutToStart{Job: j.ID}
}

// busy explains a job with running tasks by one example: a task whose worker does not answer, or else the next waiting
// task, or else the task that has run the longest.
func (cs *causes) busy(j *job) cause.Cause {
	running := j.runningAttempts()
	a := slices.MinFunc(running, func(a, b *attempt) int { return cmp.Compare(a.slot.Since, b.slot.Since) })
	if i := slices.IndexFunc(running, func(a *attempt) bool { return cs.unresponsive(a.slot) != nil }); i >= 0 {
		a = running[i]
	} else if j.counts[queued]+j.counts[blocked] > 0 {
		return cause.JobBusy{Running: j.running(), Waiting: j.countsByState().Waiting, Example: cs.nextTask(j)}
	}
	return cause.JobBusy{Running: j.running(), Task: j.taskName(a.Ordinal), Example: cs.attempt(a)}
}

// oldestWait says why the oldest job that has waiting tasks does not run them.
func (cs *causes) oldestWait() cause.Cause {
	if storage := cs.server.Storage; storage.Holding {
		return cause.Verbatim{Reason: storage.Reason}
	}
	for _, j := range sorted.Values(cs.jobs.byID) {
		if !j.dormant && j.counts[queued]+j.counts[blocked] > 0 {
			return cause.JobWaits{Job: j.ref(), Why: cs.nextTask(j)}
		}
	}
	return nil
}

// services says how a job's own services hold the job up.
func (cs *causes) services(j *job) cause.Cause {
	running, actors := 0, false
	for _, o := range j.liveServices() {
		a := j.attempts.at(o)
		if a == nil {
			continue
		}
		running++
		actors = actors || a.step().Actor
		late := a.serviceBackOff() > 0 || cs.server.Since(a.slot.Since) > slowStart
		if late && a.service().Endpoint == nil && !a.mustStop() && !a.step().Actor {
			name := cmp.Or(a.step().Name, j.Spec.Name, fmt.Sprint(j.ID))
			return cause.ServiceNotReady{Name: name, Why: cs.notListening(a), Output: cause.Output{Task: j.taskRef(o)}}
		}
	}
	q := j.oldestQueue(func(q *queue) bool { return cs.server.Since(q.class.waitingSince) > slowStart })
	if running == 0 || running != j.running() || q == nil {
		return nil
	}
	why := cause.BesideServices{Actors: actors}
	if j.MaxRunning == 0 || j.running() < j.MaxRunning {
		why.Supply, _ = cs.prospect(q.class)
	}
	return why
}

func (cs *causes) notListening(a *attempt) cause.NotListening {
	why := cause.NotListening{Stopping: a.Stopped || a.Retired, Closed: a.service().Closed, Actor: a.step().Actor}
	if backOff := a.serviceBackOff(); backOff > 0 && cs.server.Since(a.slot.Since) < backOff {
		why.Failures, why.BackOff = a.slot.job.Setbacks[a.Ordinal].Failures, backOff
	}
	return why
}

// task says how a task stands, whatever its state.
func (cs *causes) task(j *job, o task.Ordinal) cause.Cause {
	cs.occupancy = occupancy{}
	switch p := j.Phases[o]; {
	case p == done:
		return cause.TaskDone{Detail: cs.taskState(j, o), Output: outputOf(j, o)}
	case final(p):
		return cs.taskState(j, o)
	case p == sent && cs.server.Live:
		return cs.attempt(j.attempts.at(o))
	case cs.unserved(j) != nil:
		return cs.unserved(j)
	case p == blocked:
		return dependency(j, o)
	}
	if w := cs.locality.waiterOf(j, o); w != nil {
		return cause.AwaitsHolder{Worker: cs.workers.byID[w.worker].ref(), Bytes: w.bytes}
	}
	if q := queueOf(j, o); q != nil && q.length > 0 {
		return cmp.Or[cause.Cause](cs.queued(q, q.countBefore(o)), cause.AboutToStart{Job: j.ID})
	}
	return cause.AboutToStart{Job: j.ID}
}

// taskState gives the cause of a task's state, if that cause is neither the task's last attempt nor a wait for room.
// It is cheap enough for a list of all tasks.
func (cs *causes) taskState(j *job, o task.Ordinal) cause.Cause {
	switch p, v := j.Phases[o], j.Services[o]; {
	case p == blocked || p == skipped:
		return dependency(j, o)
	case p == stopped && j.CancelReason == "" && j.Steps[j.batchOf(o).Step].Stream:
		return cause.Verbatim{Reason: closedStreamReason}
	case p == stopped:
		return cause.TaskCanceled{Job: j.ID, Reason: cmp.Or(j.CancelReason, canceledByUser)}
	case p == done && v != nil && j.Steps[j.batchOf(o).Step].Actor:
		return cause.Verbatim{Reason: stoppedActorReason}
	case p == done && v != nil:
		return cause.Verbatim{Reason: retiredReason}
	case p == sent && v != nil && v.Endpoint == nil:
		return cs.notListening(j.attempts.at(o))
	case p == unplaced && j.outgrewCluster(o) != "":
		return cause.Verbatim{Reason: j.outgrewCluster(o)}
	case p == unplaced:
		needs := j.needsOf(j.batchOf(o), o)
		if i := slices.IndexFunc(j.Unfit, func(u *unfit) bool { return u.Needs == needs }); i >= 0 {
			return cause.Verbatim{Reason: j.Unfit[i].Reason}
		}
		return cause.Unplaced
	}
	if q := queueOf(j, o); q != nil && cs.queues.unfit(q.class) {
		return cs.unfit(q)
	}
	return nil
}

// queueOf returns nil for a task that is not queued.
func queueOf(j *job, o task.Ordinal) *queue {
	if j.Phases[o] != queued {
		return nil
	}
	return j.queues[queueKeyOf(j, j.batchOf(o), o)]
}

// attempt says how a task stands that has been sent to a worker.
func (cs *causes) attempt(a *attempt) cause.Cause {
	sl, j, now := a.slot, a.slot.job, cs.server.Now
	where := cause.Location{Host: cs.workers.hostOf(sl, sl.Shares[0].Worker), Nodes: len(sl.Shares) - 1}
	output := outputOf(j, a.Ordinal)
	switch w, v := cs.unresponsive(sl), a.service(); {
	case w != nil:
		return cause.Unresponsive{Worker: w.ref(), Left: max(w.deadline.Since(now), 0)}
	case a.mustStop():
		return cause.Stopping{Where: where, Output: output}
	case a.lastWait.active(now) && cs.deadlocks.of(j) != nil && cs.deadlocks.of(a.lastWait.job) != nil:
		return cs.deadlocked(a.lastWait.job)
	case !a.running():
		return cause.SentAhead{Where: where, Behind: j.taskName(sl.Attempts[0].Ordinal)}
	case a.step().Actor:
		return cause.ActorRunning{Where: where, Ready: v.Endpoint != nil, Output: output}
	case v != nil && v.Endpoint == nil:
		return cause.ServiceNotReady{Why: cs.notListening(a), Output: output}
	case v != nil:
		return cause.ServiceReady{Task: output.Task, Address: v.Endpoint.Address()}
	}
	running := cause.Running{Where: where, For: now.Since(sl.Since), Limit: sl.Time, Output: output}
	l := cs.borrowing.waits.lenderOf(a)
	running.AwaitsTask, running.AwaitsReader = l.waitsForTask, l.waitsForReader
	if a.lastWait.active(now) {
		running.Awaits = new(a.lastWait.job.ref())
	}
	return running
}

// unresponsive returns a worker of a slot that has been silent for half the time that is allowed, or nil.
func (cs *causes) unresponsive(sl *slot) *worker {
	for _, share := range sl.Shares {
		w := cs.workers.byID[share.Worker]
		if w != nil && (!w.connected || w.deadline.Since(cs.server.Now) < protocol.SilenceTimeout/2) {
			return w
		}
	}
	return nil
}

func outputOf(j *job, o task.Ordinal) cause.Output {
	b := j.batchOf(o)
	_, files := (&TaskView{Step: j.Steps[b.Step], Item: j.itemOf(b, o), JobCwd: j.Spec.Cwd}).Command()
	return cause.Output{Task: j.taskRef(o), Files: files}
}

// fileOutput returns the output of a job's first task that writes to a file, or nil.
func fileOutput(j *job) *cause.Output {
	for _, b := range j.Batches {
		if step := j.Steps[b.Step]; step.Stdout+step.Stderr != "" {
			if output := outputOf(j, task.Ordinal(b.First)); output.Files != (task.OutputFiles{}) {
				return &output
			}
		}
	}
	return nil
}

// dependency names what a blocked task waits for, or what did not succeed for a skipped task.
func dependency(j *job, o task.Ordinal) cause.Cause {
	b, verdict := j.batchOf(o), j.Phases[o]
	step := j.Steps[b.Step]
	if why := cmp.Or(jobDependency(j, verdict), stepDependency(j, step, step.After, verdict)); why != nil {
		return why
	}
	if why := endDependency(j, step); why != nil && verdict == blocked {
		return why
	}
	if listed := worse(verdictOnLists(j, b.Step), verdictOnLists(j, step.AfterEach...)); listed != ready {
		return listDependency(j, listed, append([]int{b.Step}, step.AfterEach...)...)
	}
	if why := actorDependency(j, o, verdict); why != nil {
		return why
	}
	var inputs []task.Ordinal
	for _, position := range step.AfterEach {
		inputs = append(inputs, partnerOf(j, b, o, position))
	}
	if call := j.Calls[o]; call != nil && inputs == nil {
		inputs = call.Inputs[j.metInputs[o]:]
	}
	for _, input := range inputs {
		if verdictOnTask(j, input) == verdict {
			return cause.Dependency{
				Job: j.ref(), Task: j.taskName(input), Service: j.Services[input] != nil, Failed: verdict == skipped,
			}
		}
	}
	return cause.Dependency{Job: j.ref(), Failed: verdict == skipped, Unknown: true}
}

// jobDependency names an earlier job that gives some of a job's tasks a verdict.
func jobDependency(j *job, verdict phase) cause.Cause {
	for _, earlier := range j.after {
		if j.counts[verdict] > 0 && verdictOnJob(earlier) == verdict {
			service := earlier.onlyServices() && verdict == blocked
			return cause.Dependency{Job: earlier.ref(), Service: service, Failed: verdict == skipped}
		}
	}
	return nil
}

// stepDependency names the step that gives a verdict to the tasks that wait for some steps.
func stepDependency(j *job, step *task.Step, waits []int, verdict phase) cause.Cause {
	i := slices.IndexFunc(waits, func(position int) bool {
		return verdictOnWaits(j, step, []int{position}) == verdict
	})
	if i < 0 {
		return nil
	}
	earlier, counts := j.Steps[waits[i]], &j.steps[waits[i]]
	if j.listOf(waits[i]) != nil {
		return listCause(j, waits[i])
	}
	if counts.total == 0 {
		return stepDependency(j, earlier, earlier.Waits(), verdict)
	}
	why := cause.Dependency{
		Job: j.ref(), Step: cmp.Or(earlier.Name, fmt.Sprint(waits[i]+1)), Done: counts.done, Total: counts.total,
		Service: earlier.Service, Failed: verdict == skipped,
	}
	if verdict == blocked {
		why.Done += counts.bad
	}
	if counts.total == 1 {
		why.Task = j.taskName(task.Ordinal(counts.batches[0].First))
	}
	return why
}

// jobNotices lists what whoever follows a job should know, although it does not hold the job up.
func (cs *causes) jobNotices(j *job) (notices []cause.Cause) {
	for _, o := range j.Doubted[:min(len(j.Doubted), maxNotices)] {
		notices = append(notices, cause.Doubtful{Task: j.taskName(o)})
	}
	if len(j.Doubted) > maxNotices {
		notices = append(notices, cause.MoreDoubtful{Job: j.ID})
	}
	notices = append(notices, stayedNotices(j)...)
	for _, text := range cs.jobs.lineage.Replacements(j.ID) {
		notices = append(notices, cause.Verbatim{Reason: text})
	}
	// A job with no running task has the deadlock as its reason, which its client prints anyway.
	if why := cs.deadlocked(j); why != nil && j.running() > 0 {
		notices = append(notices, why)
	}
	for _, remark := range j.Remarks {
		notices = append(notices, cause.Verbatim{Reason: remark})
	}
	if why := firstListCause(j, failed); why != nil && !j.over() {
		notices = append(notices, why)
	}
	if j.ulimit != nil {
		notices = append(notices, j.ulimit)
	}
	if j.restarted != nil && !j.over() {
		notices = append(notices, j.restarted)
	}
	return notices
}

func (cs *causes) excludedWorkers() (notices []cause.Cause) {
	excluded := func(w *worker) bool { return w.exclusion != nil && w.connected && !w.leaving }
	for _, w := range sorted.Where(cs.workers.byID, excluded) {
		notices = append(notices, cause.WorkerExcluded{Worker: w.ref(), Why: w.exclusion.Exclusion})
	}
	return notices
}

// unkillable lists the attempts that have left processes which cannot be killed.
func (cs *causes) unkillable() (notices []cause.Cause) {
	for _, w := range sorted.Where(cs.workers.byID, func(w *worker) bool { return len(w.unkillable) > 0 }) {
		for _, group := range w.unkillableByAttempt() {
			notices = append(notices, cause.Unkillable{Host: w.Host, Processes: group})
		}
	}
	if more := len(notices) - maxNotices; more > 0 {
		return append(notices[:maxNotices], cause.MoreUnkillable{Tasks: more})
	}
	return notices
}
