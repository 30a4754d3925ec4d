package cli

import (
	"bufio"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/stacks"
	"github.com/sortie-hpc/sortie/internal/task/request"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

func stacksCommand() *cobra.Command {
	var asJSON, all bool
	timeout := api.DefaultStacksTimeout
	command := &cobra.Command{
		Use:   "stacks JOB [INDEX]",
		Short: "Show what a running task, or each of a job's, is doing now",
		Long: `Show what each rank or process of a running task is doing now, or of all of a job's.

Ranks and tasks that are at the same place are shown once, and the rarest come last. Python calls
always show their frames. Native frames need eu-stack or gdb on the node, and those of a Python
script need py-spy. It exits with 1 if some part could not be seen.

In a workflow, name a task as STEP:INDEX, or as STEP if it has one task.`,
		Example: `  # See where the ranks of a task that seems to hang are.
  sortie stacks sweep 17
  sortie stacks sweep --all`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			c, job, err := inspectJob(command, args[0])
			if err != nil {
				return err
			}
			var name string
			if len(args) == 2 {
				name = args[1]
			}
			seen, err := c.Stacks(command.Context(), job.ID, name, timeout)
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(seen)
			} else {
				out := bufio.NewWriter(os.Stdout)
				stacks.Print(out, &seen, all)
				err = out.Flush()
			}
			if err == nil && len(seen.Missing) > 0 {
				return exitCode(exitFailed)
			}
			return err
		},
	}
	command.Flags().BoolVar(&all, "all", false, "show every group, thread and frame")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON, with every rank")
	addFlag(command.Flags(), &timeout, request.ParseDuration, "timeout", "TIME", "how long the workers may take, from 2s to 1m (default 15s)")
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
			return os.Stdout.Close() // its exit may wait for a thread that is stuck in /proc
		},
	}
}
