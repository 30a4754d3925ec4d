package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"os"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

func (s *Server) postJob(r *http.Request) (any, error) {
	posted, err := s.readJob(r)
	if err != nil {
		return nil, err
	}
	if posted.Job != nil {
		if err := inherit.Admit(posted.Job.Settings); err != nil {
			return nil, err
		}
	}
	if t := s.health.trouble(); t != nil && t.Holding && !speaksCBOR(r) {
		return nil, noRoomError{t}
	}
	var submitted api.Submitted
	stopped := s.submit(r.Context(), &posted.Submission, func() {
		for _, name := range posted.After {
			var earlier task.JobID
			if earlier, err = s.core.Find(name); err != nil {
				return
			}
			posted.Job.After = append(posted.Job.After, earlier)
		}
		submitted.ID, err = s.core.Submit(&posted.Submission)
	})
	return submitted, cmp.Or(stopped, err)
}

// submit runs the event of a submission. One that only closes its job is no new work, and is not held back.
func (s *Server) submit(ctx context.Context, submission *task.Submission, event func()) error {
	if submission.Job == nil && len(submission.Batches) == 0 {
		return s.ask(ctx, event)
	}
	return s.admit(ctx, event)
}

// readJob takes a whole submission, which names its client, or else the task flags as JSON.
func (s *Server) readJob(r *http.Request) (*request.Posted, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	var keys map[string]json.RawMessage
	if !speaksCBOR(r) {
		if err := parse(r, body, &keys); err != nil {
			return nil, err
		}
	}
	if speaksCBOR(r) || keys["client"] != nil {
		var whole request.Posted
		return &whole, parse(r, body, &whole.Submission)
	}
	home, _ := os.UserHomeDir()
	posted, err := request.FromJSON(body, request.Context{Cwd: cmp.Or(home, "/"), Env: os.Environ(), Elsewhere: s.preparesNodes})
	if err == nil {
		posted.Client = "key " + cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text())
	}
	return posted, err
}

func (s *Server) preparesNodes() bool {
	if s.Site == nil {
		return false
	}
	read, err := s.ReadSite()
	return err != nil || read.PreparesNodes()
}
