package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// exitTimedOut is the code of timeout(1).
const exitTimedOut = 124

func waitCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "wait JOB...",
		Short: "Wait for jobs to end, through restarts of the server",
		Long: `Wait for jobs to end, through restarts of the server. Ctrl-C leaves them running.

The exit code is 0 when all tasks are done, a lone task's own when it fails, and otherwise 1.`,
		Example:           "  sortie wait sweep && ./summarise",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, names []string) (outcome error) {
			target, err := find(command)
			if err != nil {
				return err
			}
			defer target.Close()
			ctx, stop := untilSignal(command.Context())
			if timeout > 0 {
				defer time.AfterFunc(timeout, func() { stop(exitCode(exitTimedOut)) }).Stop()
			}
			ids := pinJobs(ctx, target, names)
			for i, name := range names {
				err := waitFor(ctx, target, ids[i], timeout > 0)
				if cause, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
					return cause.code()
				} else if ctx.Err() != nil {
					notice("job %s has not ended after %s, and goes on; `sortie why %[1]s` says what it waits for", name, timeout)
					return context.Cause(ctx)
				} else if _, failed := errors.AsType[exitCode](err); err != nil && !failed {
					return err
				} else if outcome == nil {
					outcome = err
				}
			}
			return outcome
		},
	}
	addFlag(command.Flags(), &timeout, request.ParseDuration, "timeout", "TIME", "give up after this long, with exit code 124")
	return command
}

// pinJobs turns names into ids at once, as a newer job may take a name while an earlier one is waited for.
// A name that it cannot resolve stays, for waitFor to say why.
func pinJobs(ctx context.Context, target cluster.Target, names []string) []string {
	if len(names) == 1 {
		return names
	}
	c, _, err := target.Inspect(ctx, io.Discard)
	if err != nil {
		return names
	}
	c.Conn.RetryTimeout = time.Second
	ids := slices.Clone(names)
	for i, name := range names {
		if job, err := c.Job(ctx, name); err == nil {
			ids[i] = fmt.Sprint(job.ID)
		}
	}
	return ids
}

// waitFor looks at the directory whenever the server is away, as the job may have ended just before.
func waitFor(ctx context.Context, target cluster.Target, name string, mayGiveUp bool) error {
	bar := newProgress()
	defer bar.stop()
	for {
		c, absent, err := target.Inspect(ctx, io.Discard)
		if err != nil {
			return err
		}
		c.Conn.RetryTimeout, c.Conn.Notices = time.Second, os.Stderr
		c.Conn.Waiter.SetMayGiveUp(mayGiveUp)
		job, err := c.Job(ctx, name)
		for err == nil && absent == nil && !job.State.Final() {
			name = fmt.Sprint(job.ID) // a newer job may take the name
			bar.show(&job)
			job, err = c.Await(ctx, job.ID)
		}
		if bar.clear(); err == nil && job.State.Final() {
			bar.tell(&job)
			err = verdict(ctx, c, job, false)
		} else if err == nil {
			notice("waiting: %v", absent)
			if err = target.AwaitServer(ctx); err == nil {
				continue
			}
		}
		if !errors.Is(err, client.ErrNoServer) {
			return err
		}
	}
}
