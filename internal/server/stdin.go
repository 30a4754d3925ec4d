package server

import (
	"context"
	"net/http"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/stdin"
	"github.com/sortie-hpc/sortie/internal/task"
)

// stdinPatience is long, as a client may take seconds to send a piece, which is dropped if nobody waits for it.
const stdinPatience = 20 * pollPatience

// stdinRoutes pass the standard input of `run` to a worker. The loop only says whether the job has a client.
type stdinRoutes struct {
	server   *Server
	exchange stdin.Exchange
}

func (x *stdinRoutes) ask(r *http.Request) (any, error) {
	request, err := decode[api.StdinRequest](r)
	if err != nil {
		return nil, err
	}
	var job api.Job
	err = x.server.onJob(r, func(id task.JobID) error {
		job = x.server.core.JobView(id)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !job.Attached {
		return &api.StdinPiece{Offset: request.Offset, Fault: api.ErrStdinGone.Error()}, nil
	}
	ctx, cancel := x.whileServing(r)
	defer cancel()
	return x.exchange.Ask(ctx, job.ID, request.Offset), nil
}

func (x *stdinRoutes) answer(r *http.Request) (any, error) {
	piece, err := decode[*api.StdinPiece](r)
	if err != nil {
		return nil, err
	}
	if *piece != nil {
		x.exchange.Answer(blobJob(r), *piece)
	}
	ctx, cancel := x.whileServing(r)
	defer cancel()
	request := x.exchange.Next(ctx, blobJob(r))
	select {
	case <-x.server.done:
		return nil, errStopped
	default:
		return request, nil
	}
}

// whileServing ends with the request or the server, or when it is time to answer anyway.
func (x *stdinRoutes) whileServing(r *http.Request) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(r.Context(), stdinPatience)
	go func() {
		select {
		case <-x.server.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
