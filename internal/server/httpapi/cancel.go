package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cancel and forget are the way out of a full disk, so they do not wait for a journal that cannot be written.
// They are made safe as [storage.Intents] instead.

// withdrawalTimeout is how long a cancel waits to hear which tasks had not started. A worker that stays silent
// is given up on within that time, which settles the question too.
const withdrawalTimeout = protocol.SilenceTimeout + 2*time.Second

func (h jobs) cancel(r *http.Request, request *api.Cancel) (any, error) {
	if err := checkChosen(request.Tasks); err != nil {
		return nil, err
	}
	ctx := inbox.EvenIfFailing(r.Context())
	var toKeep intent.Intent
	mark, err := onJob(h.loop, r.WithContext(ctx), func(s *reactor.Reactor, id task.JobID) (uint64, error) {
		err := addNamedTasks(s, r, id, &request.Tasks)
		if err == nil {
			err = s.Core.Jobs.Cancel(id, *request)
		}
		toKeep = intent.Intent{Job: id, Client: s.Core.View.ClientOf(id), Cancel: *request}
		return s.Core.Mark(), err
	})
	if err != nil {
		return nil, err
	}
	// Which tasks had not started depends on more than an intent can say, so that kind of cancel needs the journal.
	needsJournal := request.Unstarted && request.Tasks != nil
	if !needsJournal && inbox.Unconfirmed(ctx) {
		needsJournal = !h.files.Intents.Keep(toKeep, mark)
	}
	if needsJournal {
		if err := h.loop.Confirm(ctx); err != nil {
			return nil, err
		}
		ctx = r.Context()
	}
	var canceled api.Canceled
	withdrawn := func(s *reactor.Reactor, id task.JobID) (settled bool, _ error) {
		canceled.Tasks, settled = s.Core.Jobs.Withdrawn(id, request.Tasks)
		return settled, nil
	}
	err = awaitJob(ctx, h.loop, r.PathValue("job"), withdrawalTimeout, withdrawn)
	return canceled, err
}

func (h jobs) forget(r *http.Request) (any, error) {
	ctx := inbox.EvenIfFailing(r.Context())
	var toKeep intent.Intent
	var segments []protocol.Segment
	mark, err := onJob(h.loop, r.WithContext(ctx), func(s *reactor.Reactor, id task.JobID) (_ uint64, err error) {
		toKeep = intent.Intent{Job: id, Client: s.Core.View.ClientOf(id), Forget: true}
		segments, err = h.files.Forget(s.Core, id)
		return s.Core.Mark(), err
	})
	if err != nil {
		return nil, err
	}
	safe := !inbox.Unconfirmed(ctx) || h.files.Intents.Keep(toKeep, mark)
	// The files are deleted even if the intent could not be written, as that may be what lets the journal go on.
	err = h.files.Remove([]task.JobID{toKeep.Job}, segments)
	h.loop.Post(func(s *reactor.Reactor) {
		s.Commits.RetryNow()
		s.Disk.ProbeNow()
	})
	if !safe {
		err = cmp.Or(err, h.loop.Confirm(ctx))
	}
	return none{}, err
}

// checkChosen refuses an empty list of tasks, which a program may have meant as none. Nil stands for the whole job.
func checkChosen(tasks []task.Ordinal) error {
	if tasks != nil && len(tasks) == 0 {
		return errors.New("tasks is empty; for the whole job, leave it out")
	}
	return nil
}

// addNamedTasks adds the tasks that a request's query names to those of its body.
func addNamedTasks(s *reactor.Reactor, r *http.Request, job task.JobID, tasks *[]task.Ordinal) error {
	for _, name := range r.URL.Query()["name"] {
		ordinal, err := s.Core.View.Locate(job, name)
		if err != nil {
			return err
		}
		*tasks = append(*tasks, ordinal)
	}
	return nil
}
