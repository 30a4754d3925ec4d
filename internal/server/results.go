package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// These bound one answer, and so the time for which a question holds the loop.
const (
	pageTasks   = 4096
	pageBytes   = 4 << 20
	pageScanned = 1 << 20
)

// listing is when a job's running tasks were last listed, and how the job stood then.
type listing struct {
	at     time.Time
	counts task.Counts
}

const (
	listingPause = 100 * time.Millisecond
	// forever is the patience of a question that keeps its own time.
	forever = 24 * time.Hour
)

func (s *Server) getResults(r *http.Request) (any, error) {
	var records *uint64
	if text := r.FormValue("records"); text != "" {
		cursor, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("records takes 0 or the records_cursor of the last answer, not %.80q", text)
		}
		records = &cursor
	}
	return s.results(r.Context(), r.PathValue("job"), number(r, "cursor"), records)
}

// results brings log records too, unless their cursor is nil.
func (s *Server) results(ctx context.Context, job string, cursor int, records *uint64) (api.Results, error) {
	page := api.Results{Cursor: cursor}
	var views []core.TaskView
	var safe bool
	asked := time.Now()
	// The loop asks after every batch, so the job is summed up only for an answer.
	err := s.withNamedJob(ctx, job, forever, func(id task.JobID) (bool, error) {
		s.core.ResultsRead(id, cursor)
		finished, waited := s.core.Finished(id, page.Cursor), time.Since(asked)
		if records != nil {
			s.records.confirm(id, *records)
			var complete int
			page.Records, page.RecordsCursor, complete = s.records.page(id, *records)
			finished = finished[:min(len(finished), max(complete-cursor, 0))]
		}
		answered := len(finished)+len(page.Records) > 0 || s.core.Over(id) || waited > pollPatience
		// A call that ends at once is not worth an answer that says it is running.
		last, calls := s.listings[id], s.core.CallCounts(id)
		if calls.Running > 0 && calls != last.counts && time.Since(last.at) > listingPause && (answered || waited > core.AheadTick) {
			page.Running, s.listings[id] = s.core.Running(id), listing{time.Now(), calls}
		}
		if !answered && page.Running == nil {
			return false, nil
		}
		page.Job, finished = s.core.JobView(id), finished[:min(len(finished), pageTasks)]
		views, safe = make([]core.TaskView, len(finished)), s.endIsSafe(id)
		for i, ordinal := range finished {
			views[i] = s.core.TaskView(task.ID{Job: id, Ordinal: ordinal})
		}
		return true, nil
	})
	if err == nil && !safe {
		err = s.confirm(ctx)
	}
	if err != nil {
		return api.Results{}, err
	}
	page.Results = make([]api.Result, 0, len(views))
	for i, size := 0, 0; i < len(views) && size < pageBytes; i++ {
		if page.Cursor++; views[i].State.Final() { // or else it has been reopened, and will be listed again
			result := s.result(&views[i])
			result.Cursor = page.Cursor - 1
			page.Results = append(page.Results, result)
			size += len(result.Stdout) + len(result.Stderr)
			for _, value := range result.Values {
				size += len(value.Data)
			}
		}
	}
	return page, nil
}

func (s *Server) result(view *core.TaskView) api.Result {
	result := api.Result{Ordinal: view.Ordinal, State: view.State, Ending: task.Ending{Reason: view.Reason}}
	if view.Last == 0 {
		return result
	}
	past, err := s.readPast(view.Last)
	if err != nil {
		// A client that wants the output then asks for it, and is told that it is gone.
		result.Ending.Reason, result.Long = err.Error(), true
		return result
	}
	result.Ending, result.Values = past.Ending, past.Values()
	result.Ending.Reason = cmp.Or(view.Reason, past.Ending.Reason)
	if view.Step.Service && view.State == task.Done { // it may have been between two attempts
		result.Ending.Cause, result.Ending.ExitCode, result.Ending.Signal, result.Values = task.Succeeded, 0, 0, nil
	}
	notInline := func(stream protocol.Stream) bool { return stream.Chunks != nil || stream.Omitted > 0 }
	result.Long = slices.ContainsFunc(past.Products, func(p protocol.Product) bool { return notInline(p.Stdout) || notInline(p.Stderr) }) ||
		(view.Step.Resumes() && view.Tries > 1)
	for i := 0; i < len(past.Products) && !result.Long; i++ {
		result.Stdout = append(result.Stdout, past.Products[i].Stdout.Rest...)
		result.Stderr = append(result.Stderr, past.Products[i].Stderr.Rest...)
	}
	return result
}

func (s *Server) getTasks(r *http.Request) (any, error) {
	if err := checkNumbers(r, "from", "limit"); err != nil {
		return nil, err
	}
	from, states := number(r, "from"), r.Form["state"]
	for _, text := range states {
		if state := task.State(text); !state.Final() && state != task.Waiting && state != task.Running {
			return nil, fmt.Errorf("%.80q is no state; give waiting, running, done, failed or canceled, each in a state= of its own", text)
		}
	}
	limit := min(cmp.Or(number(r, "limit"), pageTasks), pageTasks)
	page := api.Tasks{Tasks: []api.Task{}}
	var views []core.TaskView
	err := s.onJob(r, func(job task.JobID) error {
		for ordinal := from; ordinal < s.core.Size(job); ordinal++ {
			id := task.ID{Job: job, Ordinal: task.Ordinal(ordinal)}
			if len(views) == limit || ordinal-from == pageScanned {
				page.Next = &id.Ordinal
				break
			}
			if states == nil || slices.Contains(states, string(s.core.StateOf(id))) {
				views = append(views, s.core.TaskView(id))
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	withOutput, size := r.FormValue("output") == "true", 0
	for i := range views {
		if size >= pageBytes {
			page.Next = &views[i].Ordinal
			break
		}
		t := s.describe(&views[i])
		if withOutput && t.State.Final() {
			if result := s.result(&views[i]); !result.Long {
				t.Output = &api.Output{Stdout: result.Stdout, Stderr: result.Stderr, Final: true}
				size += len(result.Stdout) + len(result.Stderr)
			}
		}
		page.Tasks = append(page.Tasks, t)
	}
	return page, nil
}

func (s *Server) getTask(r *http.Request) (any, error) {
	var view core.TaskView
	err := s.onJob(r, func(job task.JobID) error {
		id, err := s.locate(r, job)
		if err == nil {
			view = s.core.TaskView(id)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	detail := api.TaskDetail{Task: s.describe(&view), Needs: view.Needs.String()}
	detail.Command, detail.OutputFiles = view.Command()
	return detail, nil
}

// locate finds the task that a query gives by its ordinal or its name.
func (s *Server) locate(r *http.Request, job task.JobID) (id task.ID, err error) {
	text := r.FormValue("ordinal")
	if id.Job = job; text == "" {
		id.Ordinal, err = s.core.Locate(job, r.FormValue("name"))
		return id, err
	}
	ordinal, err := strconv.Atoi(text)
	if err != nil || ordinal < 0 || ordinal >= s.core.Size(job) {
		return id, fmt.Errorf("job %d has no task with ordinal %q; its %s are counted from 0", job, text, task.Plural(s.core.Size(job), "task"))
	}
	id.Ordinal = task.Ordinal(ordinal)
	return id, nil
}

// describe joins what the core knows of a task to its past attempts.
func (s *Server) describe(view *core.TaskView) api.Task {
	t := api.Task{
		Index: view.Item.Index, Name: view.Name, State: view.State, Attempts: view.Tries, Reason: view.Reason,
		Location: view.Location, Address: view.Address, Ordinal: view.Ordinal,
		Item: template.ItemText(view.Step, view.Item), Hosts: []string{}, History: []api.Attempt{},
	}
	for ref := view.Last; ref != 0; {
		past, err := s.readPast(ref)
		if err != nil {
			t.Reason = err.Error()
			break
		}
		t.History, ref = append(t.History, describeAttempt(past)), past.Previous
	}
	slices.Reverse(t.History)
	switch n := len(t.History); {
	case view.State == task.Running:
		t.Attempts, t.Hosts, t.Started = t.Attempts+1, view.Hosts, &view.Since
	case n > 0 && view.State == task.Waiting:
		t.Reason = cmp.Or(t.Reason, fmt.Sprintf("it will run again; in attempt %d %s", view.Tries, t.History[n-1].Reason))
	case n > 0:
		last := &t.History[n-1]
		t.ExitCode, t.Hosts, t.Started, t.Ended = last.ExitCode, last.Hosts, &last.Started, &last.Ended
		t.Reason = cmp.Or(t.Reason, last.Reason)
	}
	return t
}

func describeAttempt(past *core.Past) api.Attempt {
	ending := &past.Ending
	attempt := api.Attempt{
		Hosts: past.Hosts, Started: ending.Started.Time(), Ended: ending.Ended.Time(), Signal: ending.Signal,
		CPUSeconds: ending.CPUTime.Seconds(), PeakMem: ending.PeakMem, Cause: ending.Cause, Reason: ending.Reason,
		StdinRead: ending.StdinRead,
	}
	if ending.ExitCode != 0 || ending.Cause == task.Succeeded || ending.Cause == task.NotCreated {
		attempt.ExitCode = &ending.ExitCode
	}
	return attempt
}
