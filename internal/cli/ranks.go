package cli

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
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

// actAsVisitor plays the parts that are told by the program's name.
func actAsVisitor() (code int, was bool) {
	switch filepath.Base(os.Args[0]) {
	case launcher.AgentName:
		return takeLeave(launcher.Agent(os.Args[1:])), true
	case launcher.MpiexecName:
		return takeLeave(launcher.Mpiexec(os.Args[1:])), true
	default:
		return 0, false
	}
}

func takeLeave(farewell shim.Reply, err error) (code int) {
	if err != nil {
		farewell = shim.Reply{Code: exitFailed, Message: err.Error()}
	}
	if farewell.Message != "" {
		notice("%s", farewell.Message)
	}
	return farewell.Code
}
