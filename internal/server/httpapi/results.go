package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// These limit one answer, and so the time for which a request holds the loop.
	pageTasks, pageBytes, pageScanned = 4096, 4 << 20, 1 << 20
	// runningListInterval is the least time between two lists of one job's running calls.
	runningListInterval = 100 * time.Millisecond
)

// results gives a client the outcomes of its tasks, in the order in which they ended.
type results struct {
	loop  Loop
	files *storage.Files
	// lastLists is touched only in the loop.
	lastLists map[task.JobID]runningList
}

// runningList is when a job's running calls were last listed, and how many calls were in each state then.
type runningList struct {
	at     time.Time
	counts task.Counts
}

// Results is GET /v1/jobs/JOB/results for a client in this process.
// It brings the log records after their own cursor too, unless that cursor is nil.
func (a *API) Results(ctx context.Context, job task.JobID, cursor int, records *uint64) (api.Results, error) {
	return a.results.page(ctx, strconv.Itoa(int(job)), cursor, records)
}

func (h *results) get(r *http.Request) (any, error) {
	var records *uint64
	if text := r.FormValue("records"); text != "" {
		cursor, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("records takes 0 or the records_cursor of the last answer, not %.80q", text)
		}
		records = &cursor
	}
	return h.page(r.Context(), r.PathValue("job"), number(r, "cursor"), records)
}

func (h *results) page(ctx context.Context, job string, cursor int, records *uint64) (api.Results, error) {
	page := api.Results{Cursor: cursor}
	var views []core.TaskView
	var safe bool
	asked := time.Now()
	err := awaitJob(ctx, h.loop, job, inbox.Forever, func(s *reactor.Reactor, id task.JobID) (bool, error) {
		s.Core.Jobs.ResultsRead(id, cursor)
		finished, waited := s.Core.View.Finished(id, cursor), time.Since(asked)
		if records != nil {
			var maxResults int
			page.Records, page.RecordsCursor, maxResults = s.Records.Page(id, *records)
			finished = finished[:min(len(finished), max(maxResults-cursor, 0))]
		}
		answered := len(finished)+len(page.Records) > 0 || s.Core.View.Over(id) || waited > pollTimeout
		if answered || waited > core.AheadTick { // a call that ends at once is not worth an answer that says it runs
			page.Running = h.runningCalls(s.Core, id)
		}
		if !answered && page.Running == nil {
			return false, nil
		}
		// The loop asks in every turn, so the job is summed up only for an answer.
		page.Job, page.Order = s.Core.Status.Job(id), s.Core.View.Order(id)
		safe = s.Commits.EndIsSafe(id)
		views = make([]core.TaskView, min(len(finished), pageTasks))
		for i := range views {
			views[i] = s.Core.Status.Task(task.ID{Job: id, Ordinal: finished[i]})
		}
		return true, nil
	})
	if err == nil && !safe {
		err = h.loop.Confirm(ctx)
	}
	if err != nil {
		return api.Results{}, err
	}
	page.Results = make([]api.Result, 0, len(views))
	for i, size := 0, 0; i < len(views) && size < pageBytes; i++ {
		page.Cursor++
		if !views[i].State.Final() { // the task has been retried, and will be listed again when it ends
			continue
		}
		result := readResult(h.files, &views[i])
		result.Cursor = cursor + i
		if result.Long || len(result.Stdout)+len(result.Stderr) > 0 {
			result.Index, result.Name = views[i].Item.Index, views[i].Name
		}
		page.Results = append(page.Results, result)
		size += len(result.Stdout) + len(result.Stderr) + inlineBytes(result.Values)
	}
	return page, nil
}

// runningCalls lists a job's running calls, or returns nil if the last list is recent or still right.
func (h *results) runningCalls(state *core.State, id task.JobID) []task.Ordinal {
	last, counts := h.lastLists[id], state.View.CallCounts(id)
	if counts.Running == 0 || counts == last.counts || time.Since(last.at) <= runningListInterval {
		return nil
	}
	maps.DeleteFunc(h.lastLists, func(job task.JobID, _ runningList) bool { return state.View.Over(job) })
	h.lastLists[id] = runningList{time.Now(), counts}
	return state.View.Running(id)
}

func inlineBytes(values []task.Value) (bytes int) {
	for _, value := range values {
		bytes += len(value.Data)
	}
	return bytes
}

// readResult adds to a task's state how its last attempt ended, and that attempt's output if the output is short.
func readResult(files *storage.Files, view *core.TaskView) api.Result {
	result := api.Result{Ordinal: view.Ordinal, State: view.State, Ending: task.Ending{Reason: view.Reason}}
	if view.ValueFault != "" {
		result.State, result.Ending = task.Failed, task.Ending{Cause: task.Lost, Reason: view.ValueFault}
		return result
	}
	if view.Last == 0 {
		return result
	}
	past, err := files.ReadPast(view.Last)
	if err != nil {
		result.Ending.Reason = err.Error()
		result.Long = true // a client that wants the output then asks for it, and is told that it is gone
		return result
	}
	result.Ending, result.Values = past.Ending, past.Values()
	result.Ending.Reason, result.Ending.LastLine = cmp.Or(view.Reason, past.Ending.Reason), ""
	if past.Ending.Cause == task.Checkpointed { // what it has saved is only for its next attempt
		result.Values = nil
	}
	if view.Step.Service && view.State == task.Done { // the service may have been between two attempts
		result.Ending.Cause, result.Ending.ExitCode, result.Ending.Signal = task.Succeeded, 0, 0
		result.Values = nil
	}
	result.Long = slices.ContainsFunc(past.Products, hasLongOutput) || (view.Step.Resumes() && view.Tries > 1)
	for i := 0; i < len(past.Products) && !result.Long; i++ {
		result.Stdout = append(result.Stdout, past.Products[i].Stdout.Rest...)
		result.Stderr = append(result.Stderr, past.Products[i].Stderr.Rest...)
	}
	return result
}

func hasLongOutput(p protocol.Product) bool {
	return p.Stdout.Chunks != nil || p.Stderr.Chunks != nil || p.Stdout.Omitted+p.Stderr.Omitted > 0
}
