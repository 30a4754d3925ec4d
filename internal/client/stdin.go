package client

import (
	"context"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// AskStdin is for a worker. It returns a piece of a job's standard input, or nil if none has come for a while.
func (c *Client) AskStdin(ctx context.Context, job task.JobID, request api.StdinRequest) (*api.StdinPiece, error) {
	return post[*api.StdinPiece](ctx, c, jobPath(job, "/stdin/ask"), &request)
}

// AnswerStdin is for `run`. It hands over a piece, which may be nil, and returns the next request, or
// nil if none has come for a while.
func (c *Client) AnswerStdin(ctx context.Context, job task.JobID, piece *api.StdinPiece) (*api.StdinRequest, error) {
	return post[*api.StdinRequest](ctx, c, jobPath(job, "/stdin/answer"), piece)
}
