package cli

import (
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/client/bridge"
)

func bridgeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "bridge",
		Short:  "Serve one Python executor on standard input and output",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, _ := exit.UntilSignal(command.Context())
			in := os.Stdin
			// Only a pipe may be made non-blocking. A terminal shares that mode with the user's shell.
			if info, err := in.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
				in = bridge.Pollable(syscall.Stdin)
			}
			return bridge.Serve(ctx, in, os.Stdout, os.Stderr)
		},
	}
}
