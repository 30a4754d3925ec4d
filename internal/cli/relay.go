package cli

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/client/remote"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

func relayCommand() *cobra.Command {
	return &cobra.Command{
		Use:    remote.Subcommand,
		Short:  "Serve a sortie on another machine, which has run this through ssh",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			self.KeepDescriptorsFromChildren()
			return cluster.Relay(command.Context())
		},
	}
}

func printSettingsCommand() *cobra.Command {
	return &cobra.Command{
		Use:    remote.SettingsCommand,
		Short:  "Print the umask and limits of this process",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return json.NewEncoder(os.Stdout).Encode(inherit.Own()) },
	}
}
