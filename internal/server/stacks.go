package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/stacks"
	"github.com/sortie-hpc/sortie/internal/task"
)

// inquiry is the question to one worker.
type inquiry struct {
	protocol.StacksQuestion
	link    *link
	arrived chan *protocol.StacksAnswer
	answer  *protocol.StacksAnswer
}

// survey is one request for stacks.
type survey struct {
	parts     []surveyedPart
	inquiries map[placement.WorkerID]*inquiry
	notes     []string
}

type surveyedPart struct {
	task, host string
	attempt    protocol.AttemptID
	worker     placement.WorkerID
}

func (s *Server) getStacks(r *http.Request) (any, error) {
	timeout, err := time.ParseDuration(cmp.Or(r.FormValue("timeout"), api.DefaultStacksTimeout.String()))
	if err != nil || timeout < api.LeastStacksTimeout || timeout > api.MostStacksTimeout {
		return nil, fmt.Errorf("give a timeout from %.0fs to %.0fs", api.LeastStacksTimeout.Seconds(), api.MostStacksTimeout.Seconds())
	}
	if s.readOnly() {
		return nil, fmt.Errorf("no server is running for %s; start one with `sortie up`", s.Dir)
	}
	v := &survey{inquiries: map[placement.WorkerID]*inquiry{}}
	defer s.post(func() {
		for _, q := range v.inquiries {
			delete(s.inquiries, q.ID)
		}
	})
	if err := s.onJob(r, func(job task.JobID) error { return s.inquire(v, job, r.FormValue("name"), timeout) }); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	var waiting sync.WaitGroup
	for _, q := range v.inquiries {
		waiting.Go(func() { q.answer = q.await(ctx, timeout) })
	}
	waiting.Wait()
	return v.conclude(), nil
}

// inquire asks each worker that has a part of the tasks. It runs in the loop.
func (s *Server) inquire(v *survey, job task.JobID, name string, timeout time.Duration) error {
	ordinals, err := s.runningTasks(job, name)
	if err != nil {
		return err
	}
	if len(ordinals) > pageTasks {
		v.notes = append(v.notes, fmt.Sprintf("these are the first %d of %d running tasks; name one to see it", pageTasks, len(ordinals)))
		ordinals = ordinals[:pageTasks]
	}
	jobName := s.core.JobView(job).Name
	for _, ordinal := range ordinals {
		view := s.core.TaskView(task.ID{Job: job, Ordinal: ordinal})
		label := fmt.Sprint(view.Item.Index)
		if view.Name != jobName {
			label = view.Name + ":" + label
		}
		for part, worker := range s.core.Parts(view.Attempt) {
			v.parts = append(v.parts, surveyedPart{label, view.Hosts[part], view.Attempt, worker})
			if v.inquiries[worker] == nil {
				v.inquiries[worker] = &inquiry{link: s.links[worker], arrived: make(chan *protocol.StacksAnswer, 1)}
			}
			v.inquiries[worker].Attempts = append(v.inquiries[worker].Attempts, view.Attempt)
		}
	}
	for _, q := range v.inquiries {
		// A random id is not met by a late answer to an earlier server. The rest of the time is for the way back.
		q.ID, q.Timeout = rand.Uint64(), timeout*9/10
		s.inquiries[q.ID] = q
		q.link.send(item{stacks: &q.StacksQuestion})
	}
	return nil
}

func (s *Server) runningTasks(job task.JobID, name string) ([]task.Ordinal, error) {
	if name == "" {
		running := s.core.Running(job)
		if len(running) == 0 {
			if view := s.core.JobView(job); view.State != task.Running {
				return nil, fmt.Errorf("job %d has no running task; it is %s", job, withReason(view.State, view.Reason))
			}
			return nil, fmt.Errorf("job %d has no running task just now; `sortie tasks %[1]d` lists them all", job)
		}
		return running, nil
	}
	ordinal, err := s.core.Locate(job, name)
	if err != nil {
		return nil, err
	}
	switch view := s.core.TaskView(task.ID{Job: job, Ordinal: ordinal}); {
	case view.State.Final():
		return nil, fmt.Errorf("task %s is not running; it has ended as %s, and `sortie logs %d %[1]s` has its output", name, view.State, job)
	case view.State != task.Running:
		return nil, fmt.Errorf("task %s is not running; it is %s", name, withReason(view.State, view.Reason))
	}
	return []task.Ordinal{ordinal}, nil
}

func withReason(state task.State, reason string) string {
	return strings.TrimSuffix(string(state)+": "+reason, ": ")
}

func (s *Server) noteStacks(answers []protocol.StacksAnswer) {
	for i := range answers {
		if q := s.inquiries[answers[i].ID]; q != nil {
			delete(s.inquiries, q.ID)
			q.arrived <- &answers[i]
		}
	}
}

func (q *inquiry) await(ctx context.Context, timeout time.Duration) *protocol.StacksAnswer {
	if q.link == nil {
		return &protocol.StacksAnswer{Fault: "it is not connected"}
	}
	select {
	case answer := <-q.arrived:
		return answer
	case <-q.link.closed:
		return &protocol.StacksAnswer{Fault: "its connection ended before it answered"}
	case <-ctx.Done():
		return &protocol.StacksAnswer{Fault: fmt.Sprintf("it did not answer within %s", timeout)}
	}
}

func (v *survey) conclude() api.Stacks {
	result := api.Stacks{Missing: []api.MissingStack{}, Notes: append([]string{}, v.notes...)}
	var trees []api.ProcessTree
	hostsByNote := map[string][]string{}
	for _, part := range v.parts {
		answer := v.inquiries[part.worker].answer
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
