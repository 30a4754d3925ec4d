package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/follow"
	"github.com/sortie-hpc/sortie/internal/cli/show"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/task"
)

func whyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "why JOB [INDEX]",
		Short: "Explain why a job or a task is waiting or has failed, and what to do next",
		Long: `Explain why a job or a task is waiting or has failed, and what to do next.

For a job, the failed tasks are grouped by the cause of their failure. For one task, every attempt is
listed, with where it ran, how it ended, and the last lines of its stderr. If there are large values,
it also says which workers hold them, and which are fetching them.

` + workflowTaskNames,
		Example: "  sortie why sweep\n  sortie why sweep 17",
		Args:    cobra.RangeArgs(1, 2),
	}
	asJSON := addJSONFlag(command)
	command.RunE = onJob(inspect, func(ctx context.Context, c connection, job *api.Job, index []string) error {
		name := strings.Join(index, "")
		why, err := c.Why(ctx, job.ID, name)
		if err != nil {
			return err
		}
		if *asJSON {
			return term.PrintJSON(why)
		}
		show.Reason(term.Stdout, job, name, &why, c.absent == nil)
		if why.Outdated != nil {
			fmt.Fprintln(term.Stdout, "When it was submitted, some results were out of date:")
		}
		for _, text := range why.Outdated {
			fmt.Fprintln(term.Stdout, " ", task.Plain(text))
		}
		if t := why.Task; t != nil && len(t.History) > 0 {
			show.Attempts(term.Stdout, t.History)
			if last := len(t.History); t.History[last-1].Cause != task.Succeeded {
				follow.PrintTail(ctx, c.Client, task.ID{Job: job.ID, Ordinal: t.Ordinal}, last, term.Stdout)
			}
		}
		show.Values(term.Stdout, name, &why)
		show.Failures(term.Stdout, why.Failures)
		show.Notification(term.Stdout, job)
		show.Advice(term.Stdout, why.Advice)
		return nil
	})
	return command
}
