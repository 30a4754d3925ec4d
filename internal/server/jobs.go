package server

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

func (s *Server) getStatus(*http.Request) (any, error) {
	status, err := s.status(s.core.JobViews)
	status.SiteChanged = s.siteDiffers.get(s.siteChanged)
	return status, err
}

// status calls jobs in the loop.
func (s *Server) status(jobs func() []api.Job) (api.Status, error) {
	status := api.Status{Server: s.identity, Notices: []string{}}
	early := &earlyAnswers{}
	var unsafe []*api.Job
	err := s.glance(early, func() {
		status.Jobs = jobs()
		for i := range status.Jobs {
			if job := &status.Jobs[i]; job.State.Final() && !s.endIsSafe(job.ID) {
				unsafe = append(unsafe, job)
			}
		}
		status.Notices = append(status.Notices, s.core.Notices()...)
		if s.crowded && len(s.links) >= wire.MaxWorkers() {
			status.Notices = append(status.Notices, "workers were turned away, as "+crowdedNotice())
		}
		if trouble := s.localTrouble(); trouble != nil {
			status.Notices = append(status.Notices, trouble.Error())
		}
	})
	for i := 0; early.unsafe && i < len(unsafe); i++ {
		hideEnd(unsafe[i])
	}
	if err == nil {
		status.Storage, err = s.storageView()
	}
	if status.Storage != nil {
		status.Notices = slices.Insert(status.Notices, 0, status.Storage.Reason+"; "+status.Storage.Advice)
	}
	if s.readOnly() {
		if words := s.Dir.LastFailure(); words != "" {
			status.Notices = append(status.Notices, "the last server stopped because "+words)
		}
	}
	return status, err
}

// hideEnd is for a job whose end a restart would undo. Programs take a final state for a promise.
func hideEnd(job *api.Job) {
	if job.State == task.Canceled { // which promises no result
		return
	}
	job.State, job.Ended, job.Unrecorded = task.Running, nil, true
	job.Reason, job.Advice = "it has ended, but the disk has yet to record that", "`sortie status` says why; `sortie forget` works meanwhile"
}

func (s *Server) postDown(*http.Request) (any, error) {
	s.downed.Store(true)
	leftOver := s.drain()
	s.post(func() { s.quit = true })
	<-s.released
	return api.Stopped{Notice: s.unrecorded}, cmp.Or(s.failure, leftOver)
}

func (s *Server) getJob(r *http.Request) (any, error) {
	if err := checkNumbers(r, "wait"); err != nil {
		return nil, err
	}
	patience := pollPatience
	if seconds := number(r, "wait"); seconds > 1 {
		patience = time.Duration(seconds) * time.Second
	}
	if number(r, "wait") == 0 {
		patience = 0
	}
	var job api.Job
	var unsafe bool
	due := time.Now().Add(patience)
	err := s.withJob(r, patience, func(id task.JobID) (bool, error) {
		// A view can cost a pass over the job's classes, and the loop asks after every batch.
		answered := s.core.Over(id) || !time.Now().Before(due)
		if answered {
			job, unsafe = s.core.JobView(id), s.core.Over(id) && !s.endIsSafe(id)
		}
		return answered, nil
	})
	switch {
	case err != nil || !unsafe:
	case patience > 0:
		err = s.confirm(r.Context())
	case earlyAnswersOf(r.Context()).unsafe:
		hideEnd(&job)
	}
	return job, err
}

func (s *Server) patchJob(r *http.Request) (any, error) {
	update, err := decode[api.Update](r)
	if err != nil {
		return nil, err
	}
	return struct{}{}, s.onJob(r, func(id task.JobID) error { return s.core.Update(id, *update) })
}

func (s *Server) postRetry(r *http.Request) (any, error) {
	request, err := decode[api.Retry](r)
	if err != nil {
		return nil, err
	}
	if err := checkChosen(request.Tasks); err != nil {
		return nil, err
	}
	notices, err := rereadInputs(s, r, request)
	if err != nil {
		return nil, err
	}
	var retried api.Retried
	err = s.onJob(r, func(id task.JobID) (err error) {
		if request.Tasks, err = s.chosenTasks(r, id, request.Tasks); err != nil {
			return err
		}
		if !request.Failed && !request.Canceled {
			request.Failed, request.Canceled = true, request.Tasks != nil
		}
		retried, err = s.core.Retry(id, *request)
		return err
	})
	retried.Notices = notices
	return retried, err
}

func checkChosen(tasks []task.Ordinal) error {
	if tasks != nil && len(tasks) == 0 {
		return errors.New("tasks is empty; for the whole job, leave it out")
	}
	return nil
}

// chosenTasks adds the tasks that the query names to those of the body. Nil stands for the whole job.
func (s *Server) chosenTasks(r *http.Request, job task.JobID, tasks []task.Ordinal) ([]task.Ordinal, error) {
	for _, name := range r.URL.Query()["name"] {
		ordinal, err := s.core.Locate(job, name)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, ordinal)
	}
	return tasks, nil
}

// attach counts a client as present for as long as its request stays open. Nothing is sent, so
// TCP's keep-alive notices a dead host, and a suspended client is not taken for one that has gone.
func (s *Server) attach(w http.ResponseWriter, r *http.Request) {
	var job task.JobID
	err := s.onJob(r.WithContext(evenIfStalled(r.Context())), func(id task.JobID) error {
		job = id
		s.core.Attend(id, 1)
		return nil
	})
	if job != 0 {
		defer s.post(func() {
			s.core.Attend(job, -1)
			s.chores.blobs = true
		})
	}
	if err != nil {
		reply(w, r, nil, err)
		return
	}
	_ = http.NewResponseController(w).Flush()
	select {
	case <-r.Context().Done():
	case <-s.done:
	}
}
