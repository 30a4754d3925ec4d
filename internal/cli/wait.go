package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/follow"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
)

func waitCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "wait JOB...",
		Short: "Wait until jobs have ended",
		Long: `Wait until the jobs have ended, and report their failures. The wait goes on if the server restarts.
Ctrl-C stops only the wait, and the jobs keep running.

The exit code is 0 if all tasks succeeded. If a job has only one task and that fails, the exit code is
the task's own. Any other failure gives 1.`,
		Example: "  sortie wait sweep && ./summarise",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, names []string) error {
			target, err := cluster.Find(givenDir(command), os.Stderr)
			if err != nil {
				return err
			}
			defer target.Close()
			return waitForAll(command.Context(), target, names, timeout)
		},
	}
	addTimeoutFlag(command, &timeout)
	return command
}

// waitForAll returns the exit code of the first job that failed.
func waitForAll(ctx context.Context, target cluster.Target, names []string, timeout time.Duration) (outcome error) {
	ctx, stop := exit.UntilSignal(ctx)
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { stop(exit.TimedOut) }).Stop()
	}
	for i, id := range pinJobs(ctx, target, names) {
		err := waitFor(ctx, target, id, timeout > 0)
		_, jobFailed := errors.AsType[exit.Code](err)
		switch cause, interrupted := exit.Interruption(ctx); {
		case interrupted:
			return cause.Code()
		case ctx.Err() != nil:
			term.Notice("job %s has not ended after %s, and goes on; `sortie why %[1]s` says what it waits for",
				names[i], timeout)
			return context.Cause(ctx)
		case err != nil && !jobFailed:
			return err
		}
		outcome = cmp.Or(outcome, err)
	}
	return outcome
}

// pinJobs turns all names into ids before the first wait, because a newer job may take a name in the meantime. A name
// that cannot be resolved is kept, so that waitFor reports the error.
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

// waitFor waits for one job. Whenever the server is away it reads the directory, as the job may have ended just before.
func waitFor(ctx context.Context, target cluster.Target, name string, mayGiveUp bool) error {
	bar := term.NewProgress()
	defer bar.Stop()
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
			bar.Show(&job)
			job, err = c.Await(ctx, job.ID)
		}
		bar.Clear()
		if err == nil && job.State.Final() {
			bar.Notices(&job)
			err = follow.Verdict(ctx, c, job, false)
		} else if err == nil {
			term.Notice("waiting: %v", absent)
			err = target.AwaitServer(ctx)
			if err == nil {
				continue
			}
		}
		if !errors.Is(err, client.ErrNoServer) {
			return err
		}
	}
}
