package server

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/store/activity"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/version"
)

// These bound what a browser is sent.
const (
	overviewJobs = 200
	reportSteps  = 100
	defaultBars  = 3000
	maxBars      = 20000
)

func (s *Server) flushActivity() {
	if err := s.activity.Flush(); err != nil {
		s.Log.Print("the timeline and the report will lack what follows: ", err)
	}
}

func (s *Server) readActivity(r *http.Request) (*activity.Record, error) {
	var ongoing core.Activity
	var now task.Instant
	if err := s.ask(r.Context(), func() { ongoing, now = s.core.Ongoing() }); err != nil {
		return nil, err
	}
	s.flushActivity()
	return s.activity.Read(r.Context(), ongoing, now), nil
}

func (s *Server) getOverview(*http.Request) (any, error) {
	overview := api.Overview{Dir: string(s.Dir), Now: time.Now()}
	var err error
	overview.Status, err = s.status(func() []api.Job { return s.core.Overview(&overview, overviewJobs) })
	return overview, err
}

func (s *Server) getTimeline(r *http.Request) (any, error) {
	record, err := s.readActivity(r)
	if err != nil {
		return nil, err
	}
	instant := func(name string) task.Instant {
		seconds, _ := strconv.ParseFloat(r.FormValue(name), 64)
		return task.Instant(min(max(seconds, 0), 1<<32) * 1e9)
	}
	from, to := record.Extent()
	timeline := record.Timeline(activity.View{
		From: max(instant("from"), from), To: min(cmp.Or(instant("to"), to), to),
		FirstLane: number(r, "first_lane"), Lanes: number(r, "lanes"), MaxBars: min(cmp.Or(number(r, "bars"), defaultBars), maxBars),
	})
	return &timeline, s.ask(r.Context(), func() {
		for i := range timeline.Bars {
			bar := &timeline.Bars[i]
			bar.Task = s.core.TaskName(task.ID{Job: bar.Job, Ordinal: bar.Ordinal})
		}
	})
}

func (s *Server) getReport(r *http.Request) (any, error) {
	record, err := s.readActivity(r)
	if err != nil {
		return nil, err
	}
	report := &api.Report{Dir: string(s.Dir), Version: version.Release}
	report.Pools, report.Steps = record.Costs()
	report.Steps = report.Steps[:min(len(report.Steps), reportSteps)]
	from, to := record.Extent()
	report.From, report.To = from.Time(), to.Time()
	for _, pool := range report.Pools {
		report.Total.Add(pool.Split)
	}
	err = s.ask(r.Context(), func() {
		for i, step := range report.Steps {
			if report.Steps[i].Name = s.core.StepName(step.Job, step.Step); step.Others > 0 {
				report.Steps[i].Name += fmt.Sprintf(" and %d more like it", step.Others)
			}
		}
	})
	report.Advice = activity.Advise(report)
	return report, err
}
