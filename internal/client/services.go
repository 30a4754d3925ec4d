package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
)

// AwaitServices returns a job's wanted services once they are all ready, or none if none is left.
// Meanwhile it calls tell with the first that is not.
func (c *Client) AwaitServices(
	ctx context.Context, idOrName string, wanted func(api.Service) bool, tell func(*api.Job, *api.Service),
) (api.Job, []api.Service, error) {
	for began := time.Now(); ; {
		job, err := c.Job(waiting(ctx), idOrName)
		services := slices.DeleteFunc(slices.Clone(job.Services), func(s api.Service) bool { return !wanted(s) })
		unready := slices.IndexFunc(services, func(s api.Service) bool { return !s.Ready })
		if err != nil || unready < 0 {
			return job, services, err
		}
		tell(&job, &services[unready])
		idOrName = fmt.Sprint(job.ID) // a newer job may take the name
		select {
		case <-time.After(min(20*time.Millisecond+time.Since(began)/20, time.Second)):
		case <-ctx.Done():
			return job, nil, context.Cause(ctx)
		}
	}
}
