package server

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/intent"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Cancel and forget are the way out of a full disk, so they do not wait for a journal that cannot
// be written. They are made safe as intents instead.

func (s *Server) postCancel(r *http.Request) (any, error) {
	request, err := decode[api.Cancel](r)
	if err != nil {
		return nil, err
	}
	if err := checkChosen(request.Tasks); err != nil {
		return nil, err
	}
	answer := &earlyAnswers{onlyIfFailing: true}
	ctx := answer.context(r.Context())
	var wish intent.Intent
	var mark uint64
	err = s.onJob(r.WithContext(ctx), func(id task.JobID) (err error) {
		if request.Tasks, err = s.chosenTasks(r, id, request.Tasks); err != nil {
			return err
		}
		err = s.core.Cancel(id, *request)
		wish, mark = intent.Intent{Job: id, Client: s.core.ClientOf(id), Cancel: *request}, s.core.Mark()
		return err
	})
	if err != nil {
		return nil, err
	}
	// Which tasks had not started depends on more than an intent can say.
	if (request.Unstarted && request.Tasks != nil) || (answer.unsafe && !s.keepIntent(wish, mark)) {
		if err, ctx = s.confirm(ctx), r.Context(); err != nil {
			return nil, err
		}
	}
	// A silent worker is given up on in time, which settles the matter too.
	var canceled api.Canceled
	err = s.withJob(r.WithContext(ctx), protocol.SilenceTimeout+2*time.Second, func(id task.JobID) (settled bool, _ error) {
		canceled.Tasks, settled = s.core.Withdrawn(id, request.Tasks)
		return settled, nil
	})
	return canceled, err
}

func (s *Server) deleteJob(r *http.Request) (any, error) {
	answer := &earlyAnswers{onlyIfFailing: true}
	ctx := answer.context(r.Context())
	var wish intent.Intent
	var mark uint64
	var own []protocol.Segment
	err := s.onJob(r.WithContext(ctx), func(id task.JobID) (err error) {
		wish = intent.Intent{Job: id, Client: s.core.ClientOf(id), Forget: true}
		own, err = s.forget(id)
		mark = s.core.Mark()
		return err
	})
	if err != nil {
		return nil, err
	}
	safe := !answer.unsafe || s.keepIntent(wish, mark)
	// The files go even if the intent could not be written, as that may be what lets the journal go on.
	err = s.remove([]task.JobID{wish.Job}, own)
	s.post(func() { s.nextTry, s.health.nextProbe, s.health.probePause = time.Time{}, time.Time{}, 0 })
	if !safe {
		err = cmp.Or(err, s.confirm(ctx))
	}
	return struct{}{}, err
}

// keepIntent reports whether any later server will know of it.
func (s *Server) keepIntent(wish intent.Intent, mark uint64) bool {
	return s.claim.Check() == nil && s.intents.Add(wish, mark) == nil && s.claim.Check() == nil
}

// forget returns the segments that only this job used.
func (s *Server) forget(id task.JobID) ([]protocol.Segment, error) {
	before := s.core.UsedSegments()
	if err := s.core.Forget(id); err != nil {
		return nil, err
	}
	s.store.EndJob(id)
	s.chores.forgot, s.chores.blobs = true, true
	after := maps.Clone(before)
	maps.DeleteFunc(after, func(_ protocol.Segment, job task.JobID) bool { return job == id })
	return slices.DeleteFunc(s.store.Unused(after), func(segment protocol.Segment) bool { return before[segment] != id }), nil
}

// applyIntents cancels what an earlier server was asked to cancel or forget, and could not record.
func (s *Server) applyIntents(left []intent.Intent) {
	var toForget []task.JobID
	for _, wish := range left {
		if s.core.ClientOf(wish.Job) != wish.Client {
			continue
		}
		// The journal may lack the end of a job that was forgotten, and the tasks that a cancel names.
		wish.Cancel.Tasks = slices.DeleteFunc(wish.Cancel.Tasks, func(o task.Ordinal) bool { return int(o) >= s.core.Size(wish.Job) })
		if wish.Cancel.Tasks == nil || len(wish.Cancel.Tasks) > 0 {
			_ = s.core.Cancel(wish.Job, wish.Cancel) // it fails only for a task that the job lacks
		}
		if wish.Forget {
			toForget = append(toForget, wish.Job)
		}
	}
	forgetEnded := func() bool {
		toForget = slices.DeleteFunc(toForget, func(id task.JobID) bool {
			if s.core.ClientOf(id) == "" {
				return true
			}
			own, err := s.forget(id)
			if err == nil {
				go s.remove([]task.JobID{id}, own) //nolint:errcheck // the chores try again
			}
			return err == nil
		})
		return len(toForget) == 0
	}
	if forgetEnded() {
		s.intents.Adopt(s.core.Mark())
		return
	}
	go func() {
		var mark uint64
		if s.await(evenIfStalled(context.Background()), forever, func() bool {
			defer func() { mark = s.core.Mark() }()
			return forgetEnded()
		}) == nil {
			s.intents.Adopt(mark)
		}
	}()
}
