package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/repair"
	"github.com/sortie-hpc/sortie/internal/task"
)

func repairCommand() *cobra.Command {
	var dryRun, asJSON bool
	command := &cobra.Command{
		Use:   "repair",
		Short: "Recover a cluster whose journal is damaged",
		Long: `Recover a cluster whose journal is damaged, so that it can start again, and say what was lost. The
journal is the file in which the server records jobs and results. Stop the server before you repair.

A task whose result was lost runs again, and so do the tasks that depend on it. A task that may run
only once is canceled instead, until you retry it. The damaged file is kept in the folder "damaged"
in the cluster's directory. If the journal is not damaged, nothing is changed.`,
		Example: `  # See what would be lost.
  sortie repair --dry-run

  # Repair it, and go on.
  sortie repair
  sortie up`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			dir, _, err := cluster.Locate(givenDir(command))
			if err != nil {
				return err
			}
			report, err := repair.Run(command.Context(), dir, dryRun)
			if _, owned := errors.AsType[*clusterdir.OwnedError](err); owned {
				return fmt.Errorf("%w; only the journal of a cluster that is down can be repaired", err)
			}
			if err != nil {
				return err
			}
			if asJSON {
				return term.PrintJSON(report)
			}
			_, err = fmt.Println(task.PlainLines(strings.Join(report.Lines(), "\n")))
			return err
		},
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "Say what would be lost, and change nothing.")
	command.Flags().BoolVar(&asJSON, "json", false, "Print the result as JSON.")
	return command
}
