package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/follow"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

func addressCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "address JOB [STEP]",
		Short: "Wait until a job's services are ready, and print their addresses",
		Long: `Wait until a job's services are ready, and print HOST:PORT for each of them.

A service is a task that was started with --service, such as a database or a model server. In a
workflow, give STEP to wait only for the services of that step.

The exit code is 1 if the services have already ended.`,
		Example: `  sortie submit --service --name db --shell 'exec redis-server --port $SORTIE_PORT'
  sortie address db --timeout 10m`,
		Args: cobra.RangeArgs(1, 2),
		RunE: onCluster(inspect, func(ctx context.Context, c connection, args []string) error {
			return printAddresses(ctx, c, args[0], strings.Join(args[1:], ""), timeout)
		}),
	}
	addTimeoutFlag(command, &timeout)
	return command
}

func printAddresses(ctx context.Context, c connection, job, step string, timeout time.Duration) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { stop(exit.TimedOut) }).Stop()
	}
	c.Conn.Waiter.SetMayGiveUp(timeout > 0)
	services, err := awaitServices(ctx, c.Client, job, func(s api.Service) bool {
		wanted := step == "" || s.Name == step
		// A service that is ready stays up without the server, but no other can become ready.
		if wanted && !s.Ready && c.absent != nil {
			stop(c.absent)
		}
		return wanted
	})
	if ctx.Err() != nil {
		if c.absent == nil {
			term.Notice("the service is not ready after %s; `sortie why %s` says what it waits for", timeout, job)
		}
		return cmp.Or(c.absent, context.Cause(ctx))
	}
	for _, service := range services {
		term.Line("%s", service.Address)
	}
	return err
}

// awaitServices returns the wanted services of a job once all of them are ready. Meanwhile it says what they wait for.
func awaitServices(
	ctx context.Context, c *client.Client, name string, wanted func(api.Service) bool,
) ([]api.Service, error) {
	const quietWait = 5 * time.Second
	var said string
	began := time.Now()
	job, services, err := c.AwaitServices(ctx, name, wanted, func(job *api.Job, unready *api.Service) {
		reason := cmp.Or(job.Reason, "the service is not ready: "+unready.Reason)
		if reason != said && time.Since(began) > quietWait {
			said = reason
			term.Notice("waiting: %s", task.Plain(reason))
		}
	})
	switch {
	case err != nil || len(services) > 0:
		return services, err
	case job.State.Final():
		err = follow.Verdict(ctx, c, job, false)
		if _, told := errors.AsType[exit.Code](err); told { // a service's own code 124 would look like a --timeout
			err = exit.Failed
		}
		return nil, cmp.Or(err, fmt.Errorf("job %d has ended; `sortie logs %[1]d` shows what it printed", job.ID))
	default:
		return nil, fmt.Errorf("job %d has no such service, or it has ended; `sortie tasks %[1]d` lists its tasks",
			job.ID)
	}
}
