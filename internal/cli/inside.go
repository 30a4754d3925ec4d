package cli

import (
	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/system/container"
)

func insideCommand() *cobra.Command {
	return &cobra.Command{
		Use:    container.Subcommand + " SOCKET",
		Short:  "Start a task's program in this container",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			code, err := container.Inside(args[0])
			if err != nil {
				term.Notice("%v", err)
			}
			return exit.Code(code)
		},
	}
}
