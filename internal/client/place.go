package client

import (
	"context"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Place says where a task runs, or why it does not.
func (c *Client) Place(ctx context.Context, job task.JobID, question api.PlaceQuestion) (api.Place, error) {
	return post[api.Place](ctx, c, jobPath(job, "/place"), &question)
}
