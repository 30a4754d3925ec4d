package client

import (
	"context"
	"fmt"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// ResultsAndRecords is [Client.Results] with the log records after a cursor of their own.
// The server then drops those before it, so a job has only one such reader.
func (c *Client) ResultsAndRecords(ctx context.Context, job task.JobID, cursor int, records uint64) (api.Results, error) {
	if c.Direct != nil {
		if page, err := c.Direct.ResultsAndRecords(ctx, job, cursor, records); err == nil {
			return page, nil
		}
	}
	return get[api.Results](waiting(ctx), c, jobPath(job, fmt.Sprint("/results?cursor=", cursor, "&records=", records)))
}
