package client

import (
	"context"
	"fmt"
	"net/http"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Release lets the server drop values and blobs. It must follow the submissions that use them.
func (c *Client) Release(ctx context.Context, job task.JobID, release api.Release) error {
	return c.Conn.call(ctx, http.MethodPost, jobPath(job, "/release"), release, nil)
}

// Locate says where a finished call's values are, and counts as reading them. If they are not to be had yet, it waits
// for up to a second. With stored, it has them put into the cluster's directory, for a client that reaches no holder.
func (c *Client) Locate(ctx context.Context, id task.ID, stored bool) (api.Located, error) {
	path := jobPath(id.Job, fmt.Sprint("/values/", id.Ordinal))
	if stored {
		path += "?stored=1"
	}
	return get[api.Located](waiting(ctx), c, path)
}
