package core

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Status describes jobs, tasks, workers and blocks as users see them. It finds the cause of each wait, and has the
// cluster's wording put that cause into sentences. It changes nothing but its own caches.
// A method that takes a job's id expects that job to exist.
type Status struct {
	server  *conditions.Server
	ledger  *placement.Ledger
	supply  *supply.View
	jobs    *jobTable
	workers *workerTable
	slots   *slotTable
	why     *causes
	wording cause.Wording

	resources *Resources
	values    values.View
}

// Jobs sums up every job.
func (s *Status) Jobs() []api.Job { return s.describe(sorted.Values(s.jobs.byID)) }

func (s *Status) describe(jobs []*job) []api.Job {
	views := make([]api.Job, len(jobs))
	for i, j := range jobs {
		views[i] = s.Job(j.ID)
	}
	return views
}

// Job sums up one job.
func (s *Status) Job(id task.JobID) api.Job {
	j := s.jobs.byID[id]
	view := api.Job{
		ID: j.ID, Name: j.Spec.Name, State: jobState(j), Priority: j.Priority, Executor: j.Spec.Python != nil,
		Fingerprint: j.Spec.Fingerprint, Cursor: len(j.Finished), Submitted: j.Submitted.Time(), Attached: j.Attached,
		Counts: j.countsByState(), Unplaced: j.counts[unplaced], Skipped: j.Skipped,
		Rate: j.rate.perSecond(s.server.Now), SecondsLeft: secondsLeft(j, s.server.Now),
		Lists: describeLists(j), Added: j.Added, Clients: j.clients,
		Stranded: j.oldestQueue(s.why.stranded) != nil, Notices: s.lines(s.why.jobNotices(j)),
	}
	view.Reason, view.Advice = s.wording(s.why.stuck(j))
	view.Notification = j.Notification
	view.Lending = s.why.borrowing.waitingIn(j)
	for _, o := range j.liveServices() {
		view.Services = append(view.Services, s.service(j, o))
	}
	if j.over() {
		view.Ended = new(j.Ended.Time())
	}
	return view
}

func jobState(j *job) task.State {
	switch counts := j.countsByState(); {
	case j.succeeded():
		return task.Done
	case j.over() && (counts.Failed > 0 || j.firstList(failed) >= 0) && j.CancelReason == "":
		return task.Failed
	case j.over():
		return task.Canceled
	case counts.Running > 0 || (counts.Waiting == 0 && !j.awaitsList()):
		return task.Running
	}
	return task.Waiting
}

func (s *Status) service(j *job, o task.Ordinal) api.Service {
	t := s.Task(task.ID{Job: j.ID, Ordinal: o})
	view := api.Service{Name: t.Name, Index: t.Item.Index, Ordinal: o, Address: t.Address, Pages: []task.Page{}}
	if len(t.Hosts) > 0 {
		view.Host = t.Hosts[0]
	}
	if endpoint := j.Services[o].Endpoint; endpoint != nil {
		view.Ready, view.Port = true, endpoint.Port
		view.Pages = append(view.Pages, endpoint.Pages...)
	} else {
		view.Reason = cmp.Or(t.Reason, s.wording.Reason(cause.ServiceQueued))
	}
	return view
}

func (s *Status) lines(causes []cause.Cause) (lines []string) {
	for _, c := range causes {
		lines = append(lines, s.wording.Line(c))
	}
	return lines
}

// Notices describes the faults that no single job explains: those of workers, hosts and pools.
func (s *Status) Notices() []string {
	return s.lines(slices.Concat(s.why.excludedWorkers(), s.supply.Notices(), s.why.unkillable()))
}

// Overview fills in the cluster's totals, and returns at most so many jobs: first the running, then the waiting, and
// then the rest, each with the newest first.
func (s *Status) Overview(totals *api.Overview, most int) []api.Job {
	totals.AllJobs, totals.Workers = len(s.jobs.byID), len(s.workers.byID)
	for _, w := range s.workers.byID {
		cores, _, _ := s.ledger.Used(w.ID)
		totals.CPUs += w.Size.CPUs
		totals.UsedCPUs += cores
	}
	var running, waiting, over []*job
	for _, j := range slices.Backward(sorted.Values(s.jobs.byID)) {
		totals.Counts.Add(j.countsByState())
		switch {
		case j.over():
			over = append(over, j)
		case j.running() > 0:
			running = append(running, j)
		default:
			waiting = append(waiting, j)
		}
	}
	return s.describe(slices.Concat(running, waiting, over)[:min(most, totals.AllJobs)])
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
	// ValueFault says why nobody may have the values of the last attempt, although the task is done.
	ValueFault string

	// These describe the attempt that is running.
	Attempt protocol.AttemptID
	Hosts   []string
	Since   time.Time
	Address string // of a service that is ready
}

// Task describes one task.
func (s *Status) Task(id task.ID) TaskView {
	j, o := s.jobs.byID[id.Job], id.Ordinal
	b := j.batchOf(o)
	view := TaskView{
		Ordinal: o, State: stateOf(j, o), Reason: s.wording.Reason(s.why.taskState(j, o)),
		Name: cmp.Or(j.Steps[b.Step].Name, j.Spec.Name), Step: j.Steps[b.Step], Item: j.itemOf(b, o),
		Origin: b.Origin, Needs: j.statedNeeds(b, o), JobCwd: j.Spec.Cwd,
	}
	view.Last, view.Tries = j.pastOf(o)
	if j.Remade && view.State == task.Done {
		view.ValueFault = s.jobs.lineage.Fault(id)
	}
	if item := b.items.InputAt(int(o) - b.First); b.Origin != nil && b.lines.At(item) > 0 {
		view.Location = b.Origin.Name + ":" + strconv.FormatInt(b.lines.At(item), 10)
	}
	if view.State == task.Running {
		a := j.attempts.at(o)
		view.Attempt, view.Since = a.ID, a.slot.Since.Time()
		if v := a.service(); v != nil && v.Endpoint != nil {
			view.Address = v.Endpoint.Address()
		}
		for _, share := range a.slot.Shares {
			view.Hosts = append(view.Hosts, s.workers.hostOf(a.slot, share.Worker))
		}
	}
	return view
}

// Command fills in the task's values. It returns the command as shell text, and the files that its output goes to.
// Both are empty if the values do not suit the step, which the task's attempt reports.
func (v *TaskView) Command() (text string, files task.OutputFiles) {
	compiled, err := template.Compile(v.Step)
	if err != nil {
		return "", files
	}
	command, err := compiled.Expand(v.Item)
	if err != nil {
		return "", files
	}
	resolve := func(path string) string {
		switch {
		case path == "" || path == "/dev/stdout" || path == "/dev/stderr": // the server keeps such output
			return ""
		case filepath.IsAbs(path):
			return path
		case filepath.IsAbs(command.Cwd):
			return filepath.Join(command.Cwd, path)
		}
		return filepath.Join(cmp.Or(v.Step.JobCwd, v.JobCwd), command.Cwd, path)
	}
	text = cmp.Or(command.Shell, template.Command{Argv: command.Argv}.String())
	return text, task.OutputFiles{Stdout: resolve(command.Stdout), Stderr: resolve(command.Stderr)}
}

// WhyJob says how a job stands. Unlike [Status.Job], it may look through the job's tasks.
func (s *Status) WhyJob(id task.JobID) api.Why {
	j := s.jobs.byID[id]
	reason, advice := s.wording(cause.Several{s.why.job(j), s.why.valuesOfJob(j)})
	return api.Why{State: jobState(j), Reason: reason, Advice: advice, Values: s.values.Job(id)}
}

// WhyTask says how a task stands. If an attempt has failed the task, only the history has the reason.
func (s *Status) WhyTask(id task.ID) api.Why {
	j, o := s.jobs.byID[id.Job], id.Ordinal
	reason, advice := s.wording(cause.Several{s.why.task(j, o), s.why.valuesOfTask(j, o)})
	return api.Why{State: stateOf(j, o), Reason: reason, Advice: advice, Values: s.values.Call(id)}
}

// WorkerView is one worker.
type WorkerView struct {
	api.Worker
	Identity protocol.Identity
}

// Workers describes every worker.
func (s *Status) Workers() []WorkerView {
	views := make([]WorkerView, 0, len(s.workers.byID))
	for _, w := range sorted.Values(s.workers.byID) {
		cores, mem, gpus := s.ledger.Used(w.ID)
		view := api.Worker{
			ID: uint32(w.ID), Host: w.Host, PID: w.PID, State: "idle", SchedulerID: w.Allocation, Pool: w.Size.Pool,
			Labels: w.Size.Labels, CPUs: w.Size.CPUs, GPUs: w.Size.GPUs, Mem: w.Size.Mem,
			UsedCPUs: cores, UsedMem: mem, UsedGPUs: float64(gpus) / float64(task.WholeGPU),
			Resources: s.resources.describeWorker(w), Values: s.values.Worker(w.ID), OwnEnv: w.OwnEnv,
		}
		if w.Size.End != 0 {
			view.Ends = new(w.Size.End.Add(protocol.LeaveMargin).Time())
		}
		if w.Block != 0 {
			view.Block = new(uint32(w.Block))
		}
		switch {
		case !w.connected:
			view.State, view.Reason = "absent", s.wording.Reason(cause.Disconnected)
		case w.leaving:
			view.State = "leaving"
		case w.exclusion != nil:
			view.State, view.Reason = "set_aside", s.wording.Reason(w.exclusion.Exclusion)
		case view.UsedCPUs > 0:
			view.State = "busy"
		}
		views = append(views, WorkerView{view, w.Identity})
	}
	return views
}

// Blocks describes the live blocks and the last blocks that ended.
func (s *Status) Blocks() []api.Block {
	views := []api.Block{}
	oldestWait := sync.OnceValue(s.why.oldestWait)
	for _, b := range s.supply.Blocks() {
		view, why := s.supply.Describe(b.ID)
		if idle, ok := why.(cause.IdleBlock); ok {
			workers := s.workers.byBlock[b.ID]
			idle.Work = oldestWait()
			if !slices.ContainsFunc(workers, func(w *worker) bool { return w.exclusion == nil }) {
				idle.Work = cause.WorkerExcluded{Worker: workers[0].ref(), Why: workers[0].exclusion.Exclusion}
			}
			why = idle
		}
		view.Reason = cmp.Or(view.Reason, s.wording.Reason(why))
		views = append(views, view)
	}
	return views
}

// Usage sums up the node-hours of every pool that the cluster has had.
func (s *Status) Usage() api.Usage {
	running := map[supply.BlockID]float64{}
	for _, sl := range s.slots.byID {
		running[sl.Block] += s.workers.nodeSeconds(sl, s.server.KnownUntil())
	}
	return s.supply.Usage(running)
}
