package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/cmdflags"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/system/stacks"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

func stacksCommand() *cobra.Command {
	var asJSON, all bool
	timeout := api.DefaultStacksTimeout
	command := &cobra.Command{
		Use:   "stacks JOB [INDEX]",
		Short: "Show the stack traces of running tasks, to find out why they hang",
		Long: `Show what each process or MPI rank of a running task is doing right now. Use this when a task seems
to hang. Without INDEX, it shows every running task of the job.

Ranks and tasks that are at the same place are shown together. The smallest groups come last, and are
often where the problem is. Python calls always show their stack trace. For compiled code the node
needs eu-stack or gdb, and for a Python script it needs py-spy.

The exit code is 1 if some part of a task could not be seen.

` + workflowTaskNames,
		Example: `  # See where the ranks of task 17 are.
  sortie stacks sweep 17

  # See every thread of every running task.
  sortie stacks sweep --all`,
		Args: cobra.RangeArgs(1, 2),
		RunE: onJob(inspect, func(ctx context.Context, c connection, job *api.Job, index []string) error {
			seen, err := c.Stacks(ctx, job.ID, strings.Join(index, ""), timeout)
			if err != nil {
				return err
			}
			if asJSON {
				err = term.PrintJSON(seen)
			} else {
				stacks.Print(term.Stdout, &seen, all)
			}
			if err == nil && len(seen.Missing) > 0 {
				return exit.Failed
			}
			return err
		}),
	}
	command.Flags().BoolVar(&all, "all", false, "Show every group, thread and frame, with nothing left out.")
	command.Flags().BoolVar(&asJSON, "json", false, "Print JSON, which lists every rank.")
	cmdflags.Add(command.Flags(), &timeout, request.ParseDuration, "timeout", "TIME",
		"Wait this long for the workers to answer, from 2s to 1m (default 15s).")
	return command
}

func lookCommand() *cobra.Command {
	return &cobra.Command{
		Use:    stacks.Command,
		Short:  "Look at some processes for the worker that starts this",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			var asked stacks.Request
			data, err := io.ReadAll(os.Stdin)
			if err == nil {
				err = codec.Decode(data, &asked)
			}
			if err != nil {
				return err
			}
			if _, err := os.Stdout.Write(codec.Encode(stacks.Look(command.Context(), asked))); err != nil {
				return err
			}
			return os.Stdout.Close() // this process's exit may wait for a thread that is stuck in /proc
		},
	}
}
