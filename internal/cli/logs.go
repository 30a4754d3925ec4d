package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

func logsCommand() *cobra.Command {
	var query client.OutputQuery
	var states []string
	command := &cobra.Command{
		Use:   "logs JOB [INDEX]",
		Short: "Print the output of a task, or of all of a job's",
		Long: `Print the output of a task, or of all of a job's in order: stdout to stdout, and stderr to stderr.

In a workflow, name a task as STEP:INDEX, or as STEP if it has one task.`,
		Example: `  sortie logs sweep 17

  # Follow a task that is running.
  sortie logs sweep 17 --follow

  # Read what all the failed tasks printed.
  sortie logs sweep --state failed`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			target, err := find(command)
			if err != nil {
				return err
			}
			c, _, err := target.Inspect(ctx, os.Stderr)
			if err != nil {
				return err
			}
			job, err := c.Job(ctx, args[0])
			if err != nil {
				return err
			}
			if query.Follow = query.Follow && !job.State.Final(); query.Follow {
				c = target.Patient(os.Stderr)
				c.Conn.Waiter.SetMayGiveUp(c.Conn.Waiter.RunsIn(job.ID)) // a task can follow its own job only in the background
			}
			switch {
			case len(args) == 2:
				return printTaskOutput(ctx, c, job.ID, args[1], query)
			case query.Follow && states != nil:
				return usagef("--follow prints every task as it ends; leave out --state")
			case query.Follow:
				if err := c.EachTask(ctx, job.ID, nil, func(t *api.Task) bool {
					noteFiles(ctx, c, &job, t)
					return false
				}); err != nil {
					return err
				}
				f := newFollower(c, job.ID, 0, false)
				err := f.follow(ctx, nil)
				return cmp.Or(err, f.outcome())
			default:
				return printJobOutput(ctx, c, &job, states, query)
			}
		},
	}
	command.Flags().BoolVarP(&query.Follow, "follow", "f", false, "go on until the task, or the job, has ended")
	addFlag(command.Flags(), &query.Attempt, request.ParseCount, "attempt", "N", "print this attempt, from 1, and not the last")
	addStateFlag(command, &states)
	return command
}

func printTaskOutput(ctx context.Context, c *client.Client, job task.JobID, name string, query client.OutputQuery) error {
	t, err := c.Task(ctx, job, name)
	switch {
	case err != nil:
		return err
	case !query.Follow && t.Attempts == 0:
		notice("task %s has not started; it is %s", name, t.State)
		return nil
	case !query.Follow && query.Attempt > t.Attempts:
		return usagef("task %s has had only %s", name, task.Plural(t.Attempts, "attempt"))
	}
	if !query.Follow && query.Attempt == 0 && !t.State.Final() {
		notice("task %s has not ended, so more may come; --follow waits for it", plain(name))
	}
	if routes := t.Routes(); routes != "" {
		notice("task %s writes %s", plain(name), plain(routes))
	}
	return c.ReadOutput(ctx, task.ID{Job: job, Ordinal: t.Ordinal}, query, os.Stdout, os.Stderr)
}

// noteFiles says where a task writes what `logs` cannot print, as an example for those like it.
func noteFiles(ctx context.Context, c *client.Client, job *api.Job, t *api.Task) {
	name := taskName(job, t)
	detail, err := c.Task(ctx, job.ID, name)
	if err != nil || detail.Routes() == "" {
		return
	}
	others := ""
	if job.Counts.Total() > 1 {
		others = fmt.Sprintf("; for another task, ask `sortie logs %d INDEX`", job.ID)
	}
	notice("task %s writes %s%s", name, plain(detail.Routes()), others)
}

func printJobOutput(ctx context.Context, c *client.Client, job *api.Job, states []string, query client.OutputQuery) error {
	var failure, incomplete error
	labelled := job.Counts.Total() > 1 && (states != nil || term.IsTerminal(int(os.Stdout.Fd())))
	noted := map[string]bool{} // steps
	err := c.VisitTasks(ctx, job.ID, client.TaskFilter{States: states, WithOutput: true}, func(t *api.Task) bool {
		if t.Attempts > 0 && !noted[t.Name] {
			noted[t.Name] = true
			noteFiles(ctx, c, job, t)
		}
		if t.Attempts > 0 && labelled {
			fmt.Fprintf(os.Stderr, "==> task %s: %s <==\n", taskName(job, t), plain(cmp.Or(t.Reason, string(t.State))))
		}
		if t.Output != nil && query.Attempt == 0 {
			failure = client.WriteOutput(t.Output, os.Stdout, os.Stderr)
		} else if t.Attempts > 0 {
			failure = c.ReadOutput(ctx, task.ID{Job: job.ID, Ordinal: t.Ordinal}, query, os.Stdout, os.Stderr)
		}
		if cut, ok := errors.AsType[*client.CutError](failure); ok {
			notice("task %s: %v", taskName(job, t), cut)
			failure, incomplete = nil, exitCode(exitFailed)
		}
		return failure == nil
	})
	if states == nil && !job.State.Final() {
		notice("job %d has not ended, so more may come: %s; --follow waits for it", job.ID, summary(job.Counts))
	}
	return cmp.Or(err, failure, incomplete)
}
