package httpapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// errNotTaken turns away new work from a program that could not be told why it waits for the disk.
var errNotTaken = errors.New("the job was not taken")

// submissions takes new work.
type submissions struct {
	loop          Loop
	diskTrouble   func() *health.Trouble
	preparesNodes func() bool
}

// Submit is POST /v1/jobs for a client in this process. The submission then belongs to the server.
func (a *API) Submit(ctx context.Context, submission *task.Submission) (task.JobID, error) {
	return a.submissions.submit(ctx, &request.Posted{Submission: *submission})
}

func (h *submissions) post(r *http.Request) (any, error) {
	posted, err := h.read(r)
	if err == nil && posted.Job != nil {
		err = inherit.Admit(posted.Job.Settings)
	}
	if err != nil {
		return nil, err
	}
	if t := h.diskTrouble(); t != nil && t.Holding && !speaksCBOR(r) {
		return nil, fmt.Errorf("%w, as %s", errNotTaken, t)
	}
	id, err := h.submit(r.Context(), posted)
	return api.Submitted{ID: id}, err
}

// submit hands a submission to the core.
func (h *submissions) submit(ctx context.Context, posted *request.Posted) (task.JobID, error) {
	var id task.JobID
	var refusal, err error
	event := func(s *reactor.Reactor) { id, refusal = submitAfter(s, posted) }
	if posted.Job == nil && len(posted.Batches) == 0 { // closing a job brings no new work, so it never waits
		err = h.loop.Ask(ctx, event)
	} else {
		err = admit(ctx, h.loop, event)
	}
	if err != nil {
		return 0, err
	}
	return id, refusal
}

func submitAfter(s *reactor.Reactor, posted *request.Posted) (task.JobID, error) {
	for i, name := range slices.Concat(posted.After, posted.AfterAny) {
		earlier, err := s.Core.View.Find(name)
		if err != nil {
			return 0, err
		}
		if i < len(posted.After) {
			posted.Job.After = append(posted.Job.After, earlier)
		} else {
			posted.Job.AfterAny = append(posted.Job.AfterAny, earlier)
		}
	}
	released := posted.Released
	posted.Released = nil // the table of values makes its own record of them
	id, err := s.Core.Jobs.Submit(&posted.Submission)
	if err != nil || released == nil {
		return id, err
	}
	return id, s.Core.Values.Release(id, api.Release{Futures: released})
}

// admit runs an event that brings new work, once the disk can take that work. This is what slows a fast client down.
func admit(ctx context.Context, loop Loop, event func(*reactor.Reactor)) (err error) {
	for admitted := false; err == nil && !admitted; {
		err = loop.Await(ctx, inbox.Forever, func(s *reactor.Reactor) bool {
			admitted = s.HasSpace()
			if admitted {
				event(s)
			}
			return admitted
		})
	}
	return err
}

// read takes a whole submission, which names its client, or else the flags of `sortie submit` as JSON.
func (h *submissions) read(r *http.Request) (*request.Posted, error) {
	body, err := readBody(r)
	var keys map[string]json.RawMessage
	if err == nil && !speaksCBOR(r) {
		err = parse(r, body, &keys)
	}
	if err != nil {
		return nil, err
	}
	if speaksCBOR(r) || keys["client"] != nil {
		var whole request.Posted
		return &whole, parse(r, body, &whole.Submission)
	}
	home, _ := os.UserHomeDir()
	defaults := request.Context{Cwd: cmp.Or(home, "/"), Env: os.Environ(), Elsewhere: h.preparesNodes}
	defaults.InputsComeLater = h.preparesNodes
	posted, err := request.FromJSON(body, defaults)
	if err == nil {
		posted.Client = "key " + cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text())
	}
	return posted, err
}
