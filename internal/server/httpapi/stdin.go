package httpapi

import (
	"context"
	"net/http"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/relay"
	"github.com/sortie-hpc/sortie/internal/task"
)

// stdinTimeout is long, because a client may take seconds to send some input, which is dropped if no worker waits.
const stdinTimeout = 20 * pollTimeout

// stdinRelay passes the standard input of `sortie run` to a worker. The loop only says whether the job has a client.
type stdinRelay struct {
	loop  Loop
	relay relay.Stdin
}

// ask is a worker's request for the input at an offset.
func (h *stdinRelay) ask(r *http.Request, request *api.StdinRequest) (any, error) {
	job, err := onJob(h.loop, r, func(s *reactor.Reactor, id task.JobID) (api.Job, error) {
		return s.Core.Status.Job(id), nil
	})
	if err != nil {
		return nil, err
	}
	if !job.Attached {
		return &api.StdinPiece{Offset: request.Offset, Fault: api.ErrStdinGone.Error()}, nil
	}
	ctx, cancel := h.whileServing(r)
	defer cancel()
	return h.relay.Ask(ctx, job.ID, request.Offset), nil
}

// answer takes a client's input, if it has brought some, and returns a worker's next request.
func (h *stdinRelay) answer(r *http.Request, piece **api.StdinPiece) (any, error) {
	if *piece != nil {
		h.relay.Answer(jobNumber(r), *piece)
	}
	ctx, cancel := h.whileServing(r)
	defer cancel()
	request := h.relay.Next(ctx, jobNumber(r))
	select {
	case <-h.loop.Done():
		return nil, inbox.ErrStopped
	default:
		return request, nil
	}
}

// whileServing returns a context that ends with the request, with the server, or when it is time to answer anyway.
func (h *stdinRelay) whileServing(r *http.Request) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(r.Context(), stdinTimeout)
	go func() {
		select {
		case <-h.loop.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
