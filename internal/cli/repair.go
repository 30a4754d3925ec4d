package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/store/repair"
	"github.com/sortie-hpc/sortie/internal/task"
)

func repairCommand() *cobra.Command {
	var dryRun, asJSON bool
	command := &cobra.Command{
		Use:   "repair",
		Short: "Save what is left of a damaged journal, and say what was lost",
		Long: `Save what is left of a damaged journal, so that the cluster can start again, and say what was lost.

A task whose result is lost runs again, and so do the tasks that depend on it. One that may run only
once is canceled instead, until you retry it. The damaged file is kept in the folder "damaged" of the
cluster's directory. A sound journal is left as it is. No server may be running.`,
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
			} else if err != nil {
				return err
			}
			if asJSON {
				return printJSON(report)
			}
			_, err = fmt.Println(task.PlainLines(strings.Join(report.Lines(), "\n")))
			return err
		},
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be lost, and change nothing")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}
