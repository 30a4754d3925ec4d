package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

func addressCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "address JOB [STEP]",
		Short: "Wait until a job's services are ready, and print where they listen",
		Long: `Wait until a job's services are ready, and print HOST:PORT for each. STEP picks those of one step.

The exit code is 1 if they have ended.`,
		Example: `  sortie submit --service --name db --shell 'exec redis-server --port $SORTIE_PORT'
  sortie address db --timeout 10m`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			c, absent, err := inspect(command)
			if err != nil {
				return err
			}
			ctx, stop := context.WithCancelCause(command.Context())
			defer stop(nil)
			if timeout > 0 {
				defer time.AfterFunc(timeout, func() { stop(exitCode(exitTimedOut)) }).Stop()
			}
			c.Conn.Waiter.SetMayGiveUp(timeout > 0)
			step := strings.Join(args[1:], "")
			services, err := awaitServices(ctx, c, args[0], func(s api.Service) bool {
				wanted := step == "" || s.Name == step
				if wanted && !s.Ready && absent != nil { // one that is ready outlives its server
					stop(absent)
				}
				return wanted
			})
			if ctx.Err() != nil && absent != nil {
				return absent
			} else if ctx.Err() != nil {
				notice("the service is not ready after %s; `sortie why %s` says what it waits for", timeout, args[0])
				return context.Cause(ctx)
			}
			for _, service := range services {
				if _, err := fmt.Println(plain(service.Address)); err != nil {
					return err
				}
			}
			return err
		},
	}
	addFlag(command.Flags(), &timeout, request.ParseDuration, "timeout", "TIME", "give up after this long, with exit code 124")
	return command
}

// awaitServices returns some of a job's services once all of those are ready, and meanwhile says why they are not.
func awaitServices(ctx context.Context, c *client.Client, name string, wanted func(api.Service) bool) ([]api.Service, error) {
	var said string
	began := time.Now()
	job, services, err := c.AwaitServices(ctx, name, wanted, func(job *api.Job, unready *api.Service) {
		if reason := cmp.Or(job.Reason, "the service is not ready: "+unready.Reason); reason != said && time.Since(began) > 5*time.Second {
			said = reason
			notice("waiting: %s", plain(reason))
		}
	})
	switch {
	case err != nil || len(services) > 0:
		return services, err
	case job.State.Final():
		err = verdict(ctx, c, job, false)
		if _, told := errors.AsType[exitCode](err); told { // a service's own 124 would pass for a --timeout
			err = exitCode(exitFailed)
		}
		return nil, cmp.Or(err, fmt.Errorf("job %d has ended; `sortie logs %[1]d` shows what it printed", job.ID))
	default:
		return nil, fmt.Errorf("job %d has no such service, or it has ended; `sortie tasks %[1]d` lists its tasks", job.ID)
	}
}

// describeReady says where the ready ones among some services listen.
func describeReady(services []api.Service) string {
	ready := slices.DeleteFunc(slices.Clone(services), func(s api.Service) bool { return !s.Ready })
	switch {
	case len(services) == 0:
		return ""
	case len(services) > 1:
		return fmt.Sprintf("%d of %d services are ready", len(ready), len(services))
	case len(ready) == 0:
		return "the service is not ready: " + services[0].Reason
	default:
		return "the service is ready at " + ready[0].Address
	}
}

func printPages(jobs []api.Job) {
	for _, job := range jobs {
		for _, service := range job.Services {
			for _, page := range service.Pages {
				fmt.Printf("Job %d serves %s on %s: %s\n", job.ID, plain(page.Name), plain(service.Host), plain(page.URL))
			}
		}
	}
}
