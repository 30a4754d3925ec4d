package cli

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
)

// These are the parts that the binary plays in the start of MPI ranks.

func identifyCommand() *cobra.Command {
	var stated, family string
	command := &cobra.Command{
		Use:   "identify -- COMMAND...",
		Short: "Print which MPI a command uses, and how its ranks would start",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			library := launcher.Library{Family: launcher.Family(family)}
			if !command.Flags().Changed("family") {
				library = launcher.Identify(command.Context(), args, task.Launcher(stated))
			}
			return json.NewEncoder(os.Stdout).Encode(launcher.Choose(command.Context(), task.Launcher(stated), library))
		},
	}
	command.Flags().StringVar(&stated, "mpi", "", "the launcher, if it is stated")
	command.Flags().StringVar(&family, "family", "", "the MPI, if it is known")
	return command
}
