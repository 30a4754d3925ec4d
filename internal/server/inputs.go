package server

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/correction"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// itemsAtOnce keeps the comparison of a large job with its file from holding up the loop.
const itemsAtOnce = 5000

func (s *Server) getInputs(r *http.Request) (any, error) {
	var inputs api.Inputs
	err := s.onJob(r, func(id task.JobID) error {
		inputs = s.core.Inputs(id)
		return nil
	})
	return inputs, err
}

// rereadInputs adds the corrections in a job's files to a retry by a program or the dashboard.
// The command line reads the files itself, as they may be on its own machine.
func rereadInputs(s *Server, r *http.Request, retry *api.Retry) (notices []string, _ error) {
	if retry.KeepInput || len(retry.Corrections) > 0 {
		return nil, nil
	}
	var job correction.Job
	var inputs api.Inputs
	err := s.onJob(r, func(id task.JobID) error {
		job.Job, inputs = s.core.JobView(id), s.core.Inputs(id)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A name could come to mean a newer job while the files are read.
	r.SetPathValue("job", fmt.Sprint(job.ID))
	job.EachTask = func(visit func(*api.Task) bool) error { return eachItem(s, r, job.Counts.Total(), visit) }
	revision, err := job.Reread(inputs)
	revision.AddTo(retry)
	return revision.Notices, cmp.Or(err, revision.Conflict)
}

// eachItem visits a job's tasks, without their attempts.
func eachItem(s *Server, r *http.Request, count int, visit func(*api.Task) bool) error {
	for from := 0; from < count; from += itemsAtOnce {
		var views []core.TaskView
		err := s.onJob(r, func(id task.JobID) error {
			for ordinal := from; ordinal < min(from+itemsAtOnce, count); ordinal++ {
				views = append(views, s.core.TaskView(task.ID{Job: id, Ordinal: task.Ordinal(ordinal)}))
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, view := range views {
			t := api.Task{Ordinal: view.Ordinal, Index: view.Item.Index, Name: view.Name, State: view.State}
			if t.Item = template.ItemText(view.Step, view.Item); !visit(&t) {
				return nil
			}
		}
	}
	return nil
}
