package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/store/activity"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/version"
)

// These limit what a browser is sent.
const reportSteps, defaultBars, maxBars = 100, 3000, 20000

// timeline says where the cluster's time went, from the activity log.
type timeline struct {
	loop  Loop
	files *storage.Files
}

// read joins the log to what is still going on, which only the core knows.
func (h timeline) read(r *http.Request) (*activity.Record, error) {
	var ongoing core.Activity
	var now task.Instant
	if err := h.loop.Ask(r.Context(), func(s *reactor.Reactor) { ongoing, now = s.Core.Status.Ongoing() }); err != nil {
		return nil, err
	}
	h.files.FlushActivity()
	return h.files.Activity.Read(r.Context(), ongoing, now), nil
}

func (h timeline) getTimeline(r *http.Request) (any, error) {
	record, err := h.read(r)
	if err != nil {
		return nil, err
	}
	instant := func(name string) task.Instant {
		seconds, _ := strconv.ParseFloat(r.FormValue(name), 64)
		return task.Instant(min(max(seconds, 0), 1<<32) * 1e9)
	}
	from, to := record.Extent()
	view := record.Timeline(activity.View{
		From: max(instant("from"), from), To: min(cmp.Or(instant("to"), to), to),
		FirstLane: number(r, "first_lane"), Lanes: number(r, "lanes"),
		MaxBars: min(cmp.Or(number(r, "bars"), defaultBars), maxBars),
	})
	return &view, h.loop.Ask(r.Context(), func(s *reactor.Reactor) {
		for i, bar := range view.Bars {
			view.Bars[i].Task = s.Core.View.TaskName(task.ID{Job: bar.Job, Ordinal: bar.Ordinal})
		}
	})
}

func (h timeline) getReport(r *http.Request) (any, error) {
	record, err := h.read(r)
	if err != nil {
		return nil, err
	}
	from, to := record.Extent()
	report := &api.Report{Dir: string(h.files.Dir), Version: version.Release, From: from.Time(), To: to.Time()}
	report.Pools, report.Steps = record.Costs()
	report.Steps = report.Steps[:min(len(report.Steps), reportSteps)]
	for _, pool := range report.Pools {
		report.Total.Add(pool.Split)
	}
	err = h.loop.Ask(r.Context(), func(s *reactor.Reactor) {
		for i, step := range report.Steps {
			report.Steps[i].Name = s.Core.View.StepName(step.Job, step.Step)
			if step.Others > 0 {
				report.Steps[i].Name += fmt.Sprintf(" and %d more like it", step.Others)
			}
		}
	})
	report.Advice = activity.Advise(report)
	return report, err
}
