package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/show"
	"github.com/sortie-hpc/sortie/internal/cli/term"
)

func tasksCommand() *cobra.Command {
	var asJSON, asCSV bool
	var states []string
	command := &cobra.Command{
		Use:   "tasks JOB",
		Short: "List a job's tasks, with the state, run time and memory use of each",
		Long: `List a job's tasks. For each task this shows its state and exit code, where and how long it ran, how
much CPU time and memory it used, and why it failed.

This also works when the cluster is down.`,
		Example: `  sortie tasks sweep --state failed

  # Make a table for a spreadsheet.
  sortie tasks sweep --csv > sweep.csv`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if asJSON && asCSV {
				return exit.Usagef("give --json or --csv, not both")
			}
			return nil
		},
		RunE: onJob(inspect, func(ctx context.Context, c connection, job *api.Job, _ []string) error {
			var list show.TaskList
			switch {
			case asJSON:
				list = show.TasksAsJSON(term.Stdout)
			case asCSV:
				list = show.TasksAsCSV(term.Stdout, term.IsTerminal(os.Stdout))
			default:
				list = show.TasksAsTable(term.Stdout, job)
			}
			defer list.Finish()
			return c.EachTask(ctx, job.ID, states, func(t *api.Task) bool {
				list.Add(t)
				return true
			})
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "Print JSON, which includes every attempt of each task.")
	command.Flags().BoolVar(&asCSV, "csv", false, "Print CSV, for a spreadsheet or a data frame.")
	addStateFlag(command, &states)
	return command
}
