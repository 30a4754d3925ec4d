package core

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// NoJobError says that no job has some id or name.
type NoJobError struct{ Name string }

func (e *NoJobError) Error() string {
	return fmt.Sprintf("there is no job %s; `sortie status` lists them", e.Name)
}

// Find returns the job with an id, or else the newest with that name. The other methods that take
// a JobID expect one that exists.
func (s *State) Find(idOrName string) (task.JobID, error) {
	if id, err := strconv.ParseUint(idOrName, 10, 32); err == nil && s.Jobs[task.JobID(id)] != nil {
		return task.JobID(id), nil
	}
	var newest task.JobID
	for _, j := range s.Jobs {
		if j.Spec.Name == idOrName && idOrName != "" {
			newest = max(newest, j.ID)
		}
	}
	if newest == 0 {
		return 0, &NoJobError{idOrName}
	}
	return newest, nil
}

// Business reports whether any job is unfinished, and whether any was submitted to this server.
func (s *State) Business() (unfinished, submitted bool) {
	for _, j := range s.Jobs {
		unfinished = unfinished || !j.over()
	}
	return unfinished, s.LastJob > s.inherited
}

// JobViews sums up every job.
func (s *State) JobViews() []api.Job {
	views := make([]api.Job, 0, len(s.Jobs))
	for _, j := range inOrder(s.Jobs) {
		views = append(views, s.JobView(j.ID))
	}
	return views
}

// JobView sums up one job.
func (s *State) JobView(id task.JobID) api.Job {
	j := s.Jobs[id]
	why := s.whyStuck(j)
	view := api.Job{
		ID: j.ID, Name: j.Spec.Name, Priority: j.Priority, Executor: j.Spec.Python != nil,
		Fingerprint: j.Spec.Fingerprint, Cursor: len(j.Finished), Submitted: j.Submitted.Time(),
		Reason: why.reason, Advice: why.advice, Services: s.serviceViews(j), Notices: s.jobNotices(j), Unplaced: j.counts[unplaced],
		Rate: j.pace.rate(s.now), SecondsLeft: j.secondsLeft(s.now),
		Counts: j.countsByState(), Attached: j.Attached, Skipped: j.Skipped,
	}
	view.Stranded = s.live && j.oldestQueue(s.stranded) != nil
	switch counts := view.Counts; {
	case j.succeeded():
		view.State = task.Done
	case j.over() && counts.Failed > 0 && j.CancelReason == "":
		view.State = task.Failed
	case j.over():
		view.State = task.Canceled
	case counts.Running > 0 || counts.Waiting == 0:
		view.State = task.Running
	default:
		view.State = task.Waiting
	}
	if j.over() {
		view.Ended = new(j.Ended.Time())
	}
	return view
}

// TaskView is what the core knows of one task. The rest is in the history.
type TaskView struct {
	Ordinal task.Ordinal
	State   task.State
	// Reason is set when the state has a cause other than the last attempt.
	Reason string
	Name   string
	Step   *task.Step
	Item   task.Item
	// Location is the item's file and line, as in params.csv:17.
	Location string
	Origin   *task.Origin
	Needs    task.Needs
	JobCwd   string
	Last     protocol.Ref
	Tries    int

	// These describe the attempt that is running.
	Attempt protocol.AttemptID
	Hosts   []string
	Since   time.Time
	Address string // of a service that is ready
}

// Size counts a job's tasks.
func (s *State) Size(id task.JobID) int { return len(s.Jobs[id].Phases) }

// StateOf is the cheap part of [State.TaskView].
func (s *State) StateOf(id task.ID) task.State {
	j := s.Jobs[id.Job]
	switch j.Phases[id.Ordinal] {
	case done:
		return task.Done
	case failed, unplaced:
		return task.Failed
	case stopped, skipped:
		return task.Canceled
	case sent:
		if j.attempts.at(id.Ordinal).running() {
			return task.Running
		}
	}
	return task.Waiting
}

// TaskView describes one task.
func (s *State) TaskView(id task.ID) TaskView {
	j, o := s.Jobs[id.Job], id.Ordinal
	b := j.batchOf(o)
	view := TaskView{Ordinal: o, State: s.StateOf(id), Step: j.Steps[b.Step], Item: j.itemOf(b, o), Needs: j.statedNeeds(b, o), JobCwd: j.Spec.Cwd}
	view.Name = cmp.Or(view.Step.Name, j.Spec.Name)
	view.Location, view.Origin = b.location(o), b.Origin
	view.Last, view.Tries = j.pastOf(o)
	switch j.Phases[o] {
	case blocked, skipped:
		view.Reason = s.dependencyOf(j, o).reason
	case done:
		if view.Step.Service {
			view.Reason = retiredReason
		}
	case queued:
		if q := j.queues[j.keyOf(b, o)]; q != nil && s.obstacleTo(q.class) != "" {
			view.Reason = s.whyUnfit(q).reason
		}
	case stopped:
		view.Reason = cmp.Or(j.CancelReason, "canceled by the user")
	case unplaced:
		needs := j.needsOf(b, o)
		view.Reason = "it fits no worker"
		if i := slices.IndexFunc(j.Unfit, func(u *unfit) bool { return u.Needs == needs }); i >= 0 {
			view.Reason = j.Unfit[i].Reason
		}
	}
	if view.State == task.Running {
		a := j.attempts.at(o)
		view.Attempt, view.Since = a.ID, a.slot.Since.Time()
		if v := a.service(); v != nil && v.Endpoint != nil {
			view.Address = v.Endpoint.Address()
		} else if v != nil {
			view.Reason = s.whyUnready(a)
		}
		for _, share := range a.slot.Shares {
			view.Hosts = append(view.Hosts, s.hostOf(a.slot, share.Worker))
		}
	}
	return view
}

// Locate finds a task by its index, or by STEP:INDEX or STEP in a workflow.
func (s *State) Locate(id task.JobID, name string) (task.Ordinal, error) {
	j := s.Jobs[id]
	stepName, number := "", name
	if colon := strings.LastIndexByte(name, ':'); colon >= 0 {
		stepName, number = name[:colon], name[colon+1:]
	}
	index, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		stepName = name
	}
	var found []task.Ordinal
	for _, b := range j.Batches {
		step, position, within := j.Steps[b.Step], int(index), index >= 0 && index < int64(b.Count)
		switch {
		case stepName != "" && step.Name != stepName:
			continue
		case err != nil && b.Count > 1:
			return 0, fmt.Errorf("step %s has %d tasks; name one, as in %[1]s:%[3]d", name, b.Count, j.itemOf(b, task.Ordinal(b.First)).Index)
		case j.Spec.Python != nil:
			position = int(index) - b.First
			within = position >= 0 && position < b.Count
		case step.Source == task.Array && err == nil:
			position, within = b.items.Numbers.Position(index)
		}
		if within {
			found = append(found, task.Ordinal(b.First+position))
		}
	}
	switch len(found) {
	case 0:
		return 0, fmt.Errorf("job %d has no task %s; `sortie tasks %[1]d` lists them", id, name)
	case 1:
		return found[0], nil
	default:
		return 0, fmt.Errorf("several steps of job %d have a task %s; name one, as in %s:%[2]s", id, name, j.Steps[j.batchOf(found[0]).Step].Name)
	}
}

// Finished lists the tasks that got an outcome, from a cursor on. A task that has been reopened
// since is still listed, and is listed again at its next outcome.
func (s *State) Finished(id task.JobID, cursor int) []task.Ordinal {
	finished := s.Jobs[id].Finished
	return finished[min(max(cursor, 0), len(finished)):]
}

// CallCounts is the counts of an executor's job, and zero for any other.
func (s *State) CallCounts(id task.JobID) task.Counts {
	if j := s.Jobs[id]; j.Spec.Python != nil {
		return j.countsByState()
	}
	return task.Counts{}
}

// Running lists a job's tasks that are running.
func (s *State) Running(id task.JobID) []task.Ordinal {
	var running []task.Ordinal
	for a := range s.Jobs[id].attempts.all() {
		if a.running() {
			running = append(running, a.Ordinal)
		}
	}
	slices.Sort(running)
	return running
}

// Busy lists the jobs that this server is to run and that have not ended.
func (s *State) Busy() []task.JobID {
	var busy []task.JobID
	for _, j := range inOrder(s.Jobs) {
		if !j.over() && !j.dormant {
			busy = append(busy, j.ID)
		}
	}
	return busy
}

// Disposable reports whether nobody can ask for a job's Python values any more.
func (s *State) Disposable(id task.JobID) bool {
	j := s.Jobs[id]
	return j == nil || (j.over() && j.Attached && j.Spec.Name == "" && j.clients == 0)
}

// Over reports whether a job has ended or been forgotten.
func (s *State) Over(id task.JobID) bool { return s.Jobs[id] == nil || s.Jobs[id].over() }

// ClientOf returns what tells a job from any other that may get its id, or "" if there is no such job.
func (s *State) ClientOf(id task.JobID) string {
	if j := s.Jobs[id]; j != nil {
		return j.Client
	}
	return ""
}

// TaskOf returns the task of an attempt that is under way.
func (s *State) TaskOf(id protocol.AttemptID) task.ID {
	a := s.attempts.at(id)
	return task.ID{Job: a.slot.Job, Ordinal: a.Ordinal}
}

// Canceled reports whether an attempt is under way, and its task canceled.
func (s *State) Canceled(id protocol.AttemptID) bool {
	a := s.attempts.at(id)
	return a != nil && a.Stopped
}

// Parts lists the workers of an attempt that is under way, in rank order.
func (s *State) Parts(id protocol.AttemptID) []placement.WorkerID {
	var parts []placement.WorkerID
	if a := s.attempts.at(id); a != nil {
		for _, share := range a.slot.Shares {
			parts = append(parts, share.Worker)
		}
	}
	return parts
}

// WorkerView is one worker.
type WorkerView struct {
	api.Worker
	Identity protocol.Identity
}

// WorkerViews describes every worker.
func (s *State) WorkerViews() []WorkerView {
	views := make([]WorkerView, 0, len(s.Workers))
	for _, w := range inOrder(s.Workers) {
		view := api.Worker{
			ID: uint32(w.ID), Host: w.Host, PID: w.PID, State: "idle", Labels: w.Size.Labels,
			CPUs: w.Size.CPUs, GPUs: w.Size.GPUs, Mem: w.Size.Mem, UsedCPUs: s.ledger.UsedCores(w.ID),
		}
		mem, gpus := s.ledger.Used(w.ID)
		view.UsedMem, view.UsedGPUs = mem, float64(gpus)/float64(task.WholeGPU)
		if w.Size.End != 0 {
			view.Ends = timeOrNil(w.Size.End.Add(protocol.LeaveMargin))
		}
		if view.SchedulerID, view.Pool = w.Allocation, w.Size.Pool; w.Block != 0 {
			view.Block = new(uint32(w.Block))
		}
		switch {
		case !w.connected:
			view.State, view.Reason = "absent", "it is not connected"
		case w.leaving:
			view.State = "leaving"
		case w.aside != nil:
			view.State, view.Reason = "set_aside", w.aside.reason
		case view.UsedCPUs > 0:
			view.State = "busy"
		}
		views = append(views, WorkerView{view, w.Identity})
	}
	return views
}

// Overview fills in the cluster's totals, and returns some jobs: the running, the waiting and the rest, the newest first.
func (s *State) Overview(totals *api.Overview, most int) []api.Job {
	totals.AllJobs, totals.Workers = len(s.Jobs), len(s.Workers)
	for _, w := range s.Workers {
		totals.CPUs, totals.UsedCPUs = totals.CPUs+w.Size.CPUs, totals.UsedCPUs+s.ledger.UsedCores(w.ID)
	}
	var running, waiting, over []task.JobID
	for _, j := range slices.Backward(inOrder(s.Jobs)) {
		switch totals.Counts.Add(j.countsByState()); {
		case j.over():
			over = append(over, j.ID)
		case j.slots > 0:
			running = append(running, j.ID)
		default:
			waiting = append(waiting, j.ID)
		}
	}
	views := []api.Job{}
	for _, id := range slices.Concat(running, waiting, over)[:min(most, len(s.Jobs))] {
		views = append(views, s.JobView(id))
	}
	return views
}

func (j *job) countsByState() task.Counts {
	return task.Counts{
		Waiting: j.unfinished() - j.slots, Running: j.slots, Done: j.counts[done],
		Failed: j.counts[failed] + j.counts[unplaced], Canceled: j.counts[stopped] + j.counts[skipped],
	}
}

// Awaited counts the workers of earlier epochs that have not yet reported.
func (s *State) Awaited() int { return s.awaited }

// Locals returns the workers that a server started on its own host, by their number.
func (s *State) Locals() map[int]placement.WorkerID {
	locals := map[int]placement.WorkerID{}
	for _, w := range s.Workers {
		if w.Local > 0 {
			locals[w.Local] = w.ID
		}
	}
	return locals
}
