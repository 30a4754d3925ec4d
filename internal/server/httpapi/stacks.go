package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/system/stacks"
	"github.com/sortie-hpc/sortie/internal/task"
)

// stacksRequest is one request for the stacks of a job's running tasks.
type stacksRequest struct {
	timeout time.Duration
	parts   []runningPart
	workers map[placement.WorkerID]*askedWorker
	notes   []string
}

// runningPart is one worker's part of an attempt.
type runningPart struct {
	task, host string
	attempt    protocol.AttemptID
	worker     placement.WorkerID
}

type askedWorker struct {
	question protocol.StacksQuestion
	arrival  <-chan *protocol.StacksAnswer
	answer   *protocol.StacksAnswer
}

func (h *cluster) getStacks(r *http.Request) (any, error) {
	least, most := api.LeastStacksTimeout, api.MostStacksTimeout
	timeout, err := time.ParseDuration(cmp.Or(r.FormValue("timeout"), api.DefaultStacksTimeout.String()))
	if err != nil || timeout < least || timeout > most {
		return nil, fmt.Errorf("give a timeout from %.0fs to %.0fs", least.Seconds(), most.Seconds())
	}
	if h.readOnly {
		return nil, errNoServer(h.dir)
	}
	request := &stacksRequest{timeout: timeout, workers: map[placement.WorkerID]*askedWorker{}, notes: []string{}}
	defer h.loop.Post(func(s *reactor.Reactor) {
		for _, w := range request.workers {
			delete(s.Stacks, w.question.ID)
		}
	})
	_, err = onJob(h.loop, r, func(s *reactor.Reactor, job task.JobID) (none, error) {
		return none{}, request.send(s, job, r.FormValue("name"))
	})
	if err != nil {
		return nil, err
	}
	request.await(r.Context())
	return request.summarize(), nil
}

// send asks each worker that has a part of the tasks. It runs in the loop.
func (q *stacksRequest) send(s *reactor.Reactor, job task.JobID, name string) error {
	ordinals, err := runningTasks(s.Core, job, name)
	if err != nil {
		return err
	}
	if len(ordinals) > pageTasks {
		const format = "these are the first %d of %d running tasks; name one to see it"
		q.notes = append(q.notes, fmt.Sprintf(format, pageTasks, len(ordinals)))
		ordinals = ordinals[:pageTasks]
	}
	jobName := s.Core.Status.Job(job).Name
	for _, ordinal := range ordinals {
		view := s.Core.Status.Task(task.ID{Job: job, Ordinal: ordinal})
		label := fmt.Sprint(view.Item.Index)
		if view.Name != jobName {
			label = view.Name + ":" + label
		}
		for position, worker := range s.Core.View.Parts(view.Attempt) {
			q.parts = append(q.parts, runningPart{label, view.Hosts[position], view.Attempt, worker})
			if q.workers[worker] == nil {
				// The id is random, so that a late answer to an earlier server matches no question.
				// A tenth of the time is left for the answer's way back.
				question := protocol.StacksQuestion{ID: rand.Uint64(), Timeout: q.timeout * 9 / 10}
				q.workers[worker] = &askedWorker{question: question}
			}
			question := &q.workers[worker].question
			question.Attempts = append(question.Attempts, view.Attempt)
		}
	}
	for id, w := range q.workers {
		w.arrival = s.Stacks.Ask(s.Links.Of(id), w.question)
	}
	return nil
}

// runningTasks returns the named task, or with no name all the job's running tasks. It fails if there is none.
func runningTasks(state *core.State, job task.JobID, name string) ([]task.Ordinal, error) {
	if name == "" {
		if running := state.View.Running(job); len(running) > 0 {
			return running, nil
		}
		if view := state.Status.Job(job); view.State != task.Running {
			return nil, fmt.Errorf("job %d has no running task; it is %s", job, withReason(view.State, view.Reason))
		}
		return nil, fmt.Errorf("job %d has no running task just now; `sortie tasks %[1]d` lists them all", job)
	}
	ordinal, err := state.View.Locate(job, name)
	if err != nil {
		return nil, err
	}
	switch view := state.Status.Task(task.ID{Job: job, Ordinal: ordinal}); {
	case view.State.Final():
		const format = "task %s is not running; it has ended as %s, and `sortie logs %d %[1]s` has its output"
		return nil, fmt.Errorf(format, name, view.State, job)
	case view.State != task.Running:
		return nil, fmt.Errorf("task %s is not running; it is %s", name, withReason(view.State, view.Reason))
	}
	return []task.Ordinal{ordinal}, nil
}

func withReason(state task.State, reason string) string {
	return strings.TrimSuffix(string(state)+": "+reason, ": ")
}

// await gives all the workers one timeout together.
func (q *stacksRequest) await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, q.timeout)
	defer cancel()
	for _, w := range q.workers {
		w.answer = &protocol.StacksAnswer{Fault: fmt.Sprintf("it did not answer within %s", q.timeout)}
		select {
		case w.answer = <-w.arrival:
		case <-ctx.Done():
		}
		if len(w.arrival) > 0 { // the answer came while a slower worker used up the time
			w.answer = <-w.arrival
		}
	}
}

func (q *stacksRequest) summarize() api.Stacks {
	result := api.Stacks{Missing: []api.MissingStack{}, Notes: q.notes}
	var trees []api.ProcessTree
	hostsByNote := map[string][]string{}
	for _, part := range q.parts {
		answer := q.workers[part.worker].answer
		if len(answer.Trees[part.attempt]) == 0 {
			result.Missing = append(result.Missing, api.MissingStack{
				Task: part.task, Host: part.host, Worker: uint32(part.worker),
				Reason: cmp.Or(answer.Fault, "it has no process for the task, which is starting or ending there"),
			})
		}
		for _, tree := range answer.Trees[part.attempt] {
			tree.Task, tree.Host = part.task, part.host
			trees = append(trees, tree)
		}
		for _, note := range answer.Notes {
			hostsByNote[note] = append(hostsByNote[note], part.host)
		}
	}
	for _, note := range slices.Sorted(maps.Keys(hostsByNote)) {
		result.Notes = append(result.Notes, fmt.Sprintf("on %s: %s", stacks.Few(hostsByNote[note]), note))
	}
	result.Groups = stacks.Group(trees)
	return result
}
