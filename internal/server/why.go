package server

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// getWhy adds to the core's answer what only the history has: how attempts ended.
func (s *Server) getWhy(r *http.Request) (any, error) {
	var why api.Why
	var id task.ID
	var view *core.TaskView
	var failed int
	var unsafe bool
	var summary api.Job
	var sample []failure
	named := r.FormValue("name") != "" || r.FormValue("ordinal") != ""
	err := s.onJob(r, func(job task.JobID) (err error) {
		if id.Job = job; named {
			if id, err = s.locate(r, job); err != nil {
				return err
			}
		}
		summary, unsafe = s.core.JobView(job), s.core.Over(job) && !s.endIsSafe(job)
		lone := summary.Counts.Total() == 1 && !summary.Executor
		if named || lone {
			why, view = s.core.WhyTask(id), new(s.core.TaskView(id))
		}
		if !named && (!lone || summary.Reason != "") {
			why = s.core.WhyJob(job)
		}
		if view == nil {
			failed, sample = s.sampleFailures(job)
		} else if view.State == task.Failed {
			sample = []failure{{s.core.TaskName(id), *view}}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if view != nil {
		why.Task = new(s.describe(view))
		why.Reason = cmp.Or(why.Reason, why.Task.Reason)
	}
	switch storage, _ := s.storageView(); {
	case storage == nil:
	case why.Advice == storage.Advice:
		why.Reason = storage.Reason // which names the jobs that take the room
	case unsafe && why.State == task.Done:
		why.State, why.Reason, why.Advice = task.Running, "it has ended, but that is not yet recorded, as "+storage.Reason, storage.Advice
	}
	failures := s.groupFailures(failed, sample)
	if failed > 0 {
		why.Failures = failures
	}
	if why.State == task.Failed && len(failures.Groups) > 0 {
		group := &failures.Groups[0]
		example := slices.IndexFunc(sample, func(f failure) bool { return f.view.Ordinal == group.Tasks[0].Ordinal })
		_, files := sample[example].view.Command()
		why.Advice = cure(id.Job, group, files)
		if step := sample[example].view.Step; group.Cause == task.Exited && step.Source.Flag() != "" {
			why.Advice += correctingAdvice(id.Job, step, sample[example].view.Origin)
		}
	}
	if summary.Executor && summary.Attached && (why.State == task.Failed || (named && why.State == task.Canceled)) {
		why.Advice = core.CallAgain
	}
	return why, nil
}

// correctingAdvice ends the advice to retry.
func correctingAdvice(job task.JobID, step *task.Step, origin *task.Origin) string {
	switch {
	case origin != nil && origin.Path != "":
		return ", which takes any corrections from " + origin.Name
	case step.Name != "": // only a workflow's steps have names
		return ", or with a corrected input `sortie run --resume-failed --file WORKFLOW`"
	default:
		return fmt.Sprintf(", or with a corrected input `sortie retry %d --%s FILE`", job, step.Source.Flag())
	}
}

// cure is the next step for tasks that failed alike. The files are those of the first.
func cure(job task.JobID, group *api.FailureGroup, files task.OutputFiles) string {
	logs := files.Sources(fmt.Sprintf("`sortie logs %d %s`", job, template.Quote(group.Tasks[0].Name)))
	switch group.Cause {
	case task.OutOfMemory:
		return fmt.Sprintf("give more memory with `sortie retry %d --mem SIZE`", job)
	case task.TimedOut:
		return fmt.Sprintf("give more time with `sortie retry %d --time TIME`", job)
	case task.OutlastsBlocks:
		return fmt.Sprintf("lengthen the pool's walltime and run `sortie reload` and `sortie retry %d`, or submit it anew with --checkpoint", job)
	case task.Unplaced:
		return fmt.Sprintf("once the cluster can hold it, run `sortie retry %d`, which can also lower --cpus, --mem, --gpus and --time", job)
	case task.NotStarted:
		return fmt.Sprintf("if the command is at fault, submit it anew; if the nodes lack a file or directory, make it and run `sortie retry %d`", job)
	case task.Lost, task.Interrupted, task.Stopped:
		return fmt.Sprintf("run `sortie retry %d`; if its workers are lost again, the task may be using up their memory, which --mem prevents", job)
	case task.Hung, task.LauncherFailed, task.OutOfSteps:
		return fmt.Sprintf("read %s, try the site's MPI with `sortie doctor`, and then run `sortie retry %d`", logs, job)
	default:
		return fmt.Sprintf("read %s, mend the cause, and run `sortie retry %d`", logs, job)
	}
}
