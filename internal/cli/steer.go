package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// cancelPoll is how often `cancel` looks whether its job has ended.
const cancelPoll = 20 * time.Millisecond

func cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "cancel JOB [INDEX...]",
		Short:             "Cancel a job, or some of its tasks",
		Example:           "  sortie cancel sweep\n  sortie cancel sweep 17 20-29",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			return steer(command, args[:1], func(ctx context.Context, c *client.Client, job api.Job) error {
				tasks, err := ordinalsOf(ctx, c, job.ID, args[1:])
				if err != nil {
					return err
				}
				if job.State.Final() {
					notice("job %d has already ended", job.ID)
					return nil
				}
				_, err = c.Cancel(ctx, job.ID, api.Cancel{Tasks: tasks})
				for deadline := time.Now().Add(cancelPatience); err == nil && tasks == nil && !job.State.Final() && !job.Unrecorded; {
					if time.Now().After(deadline) {
						notice("job %d is canceled, but some worker has not yet answered; `sortie wait %[1]d` returns when it has", job.ID)
						break
					}
					time.Sleep(cancelPoll) // a wait for the job would last until its end was on the disk
					job, err = c.Job(ctx, fmt.Sprint(job.ID))
				}
				return err
			})
		},
	}
}

func ordinalsOf(ctx context.Context, c *client.Client, job task.JobID, names []string) (ordinals []task.Ordinal, _ error) {
	for _, name := range spelledOut(names) {
		t, err := c.Task(ctx, job, name)
		if err != nil {
			return nil, err
		}
		ordinals = append(ordinals, t.Ordinal)
	}
	return ordinals, nil
}

// spelledOut replaces each range, such as 2-5, with its numbers. A huge one stays, and names no task.
func spelledOut(names []string) (all []string) {
	for _, name := range names {
		numbers, err := request.ParseRange(name)
		if err != nil || numbers.Len() > task.MaxStrides {
			all = append(all, name)
			continue
		}
		index := numbers.Index()
		for position := range numbers.Len() {
			all = append(all, fmt.Sprint(index.At(position)))
		}
	}
	return all
}

func retryCommand() *cobra.Command {
	request := api.Retry{Failed: true}
	var input retryInput
	command := &cobra.Command{
		Use:   "retry JOB [INDEX...]",
		Short: "Run a job's failed tasks again, and what was canceled because of them",
		Long: `Run a job's failed tasks again, and what was canceled because of them.

With INDEX, only those tasks run again, whether they failed or were canceled.

The job's files are read again, so if the input was at fault, first correct its rows or lines in their places.
Tasks that are done keep their results, and so must keep their values.`,
		Example: `  sortie retry sweep
  sortie retry sweep --each-row corrected.csv
  sortie retry sweep --mem 8G --time 2h
  sortie retry sweep 17 20-29`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			return steer(command, args[:1], func(ctx context.Context, c *client.Client, job api.Job) (err error) {
				if request.Tasks, err = ordinalsOf(ctx, c, job.ID, args[1:]); err != nil {
					return err
				}
				request.Canceled = request.Canceled || request.Tasks != nil
				revision, err := input.read(ctx, c, &job)
				if err != nil {
					return err
				}
				revision.AddTo(&request)
				retried, err := c.Retry(ctx, job.ID, request)
				switch {
				case err != nil:
				case retried.Tasks+retried.Corrected > 0:
					fmt.Println(describeRetried(retried, job.ID))
					input.explain(revision, retried)
				case request.Tasks != nil:
					notice("none of those tasks has failed or was canceled by a user; `sortie why %d INDEX` says how one stands", job.ID)
				case job.Counts.Canceled > 0 && !request.Canceled:
					notice("job %d has no failed task; add --canceled for those that were canceled, or retry the job that it waits for", job.ID)
				default:
					notice("job %d has no task to run again", job.ID)
				}
				return err
			})
		},
	}
	input.addFlags(command)
	addChangeFlags(command, &request.Change)
	command.Flags().BoolVar(&request.Canceled, "canceled", false, "also run the tasks that were canceled")
	return command
}

func updateCommand() *cobra.Command {
	var request api.Update
	command := &cobra.Command{
		Use:               "update JOB",
		Short:             "Change a job's waiting tasks",
		Example:           "  sortie update sweep --priority 10\n  sortie update sweep --max-running 50 --mem 8G",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			if request == (api.Update{}) {
				return usagef("say what to change: --priority, --max-running, --cpus, --mem, --gpus or --time")
			}
			return steer(command, args, func(ctx context.Context, c *client.Client, job api.Job) error {
				if job.State.Final() {
					return usagef("job %d has ended; `sortie retry %[1]d` runs its failed tasks again, with new limits if you like", job.ID)
				}
				return c.Update(ctx, job.ID, request)
			})
		},
	}
	addFlag(command.Flags(), &request.Priority, func(text string) (*int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < -task.MaxPriority || n > task.MaxPriority {
			return nil, fmt.Errorf("give a whole number within %d of 0", task.MaxPriority)
		}
		return &n, nil
	}, "priority", "N", "higher starts sooner")
	addFlag(command.Flags(), &request.MaxRunning, optionalCount, "max-running", "N", "run at most this many tasks at once; 0 is no limit")
	addChangeFlags(command, &request.Change)
	return command
}

func forgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "forget JOB...",
		Short:             "Drop jobs that have ended, with their output",
		Example:           "  sortie forget sweep",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, names []string) error {
			return steer(command, names, func(ctx context.Context, c *client.Client, job api.Job) error { return c.Forget(ctx, job.ID) })
		},
	}
}
