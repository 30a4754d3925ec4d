package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
)

func submitCommand() *cobra.Command {
	var w work
	command := &cobra.Command{
		Use:   "submit [flags] [--] COMMAND [ARGUMENT...]",
		Short: "Hand tasks to a standing cluster, print the job's id and return",
		Long: `Hand tasks to a standing cluster, print the job's id and return. The job goes on after you log out.

The cluster must be up: see "sortie up". Other commands take the job's id, or its --name.`,
		Example: `  sortie submit --name sweep --array 1-1000 -- ./simulate --seed {index}

  # Start a second job when the first has succeeded.
  sortie submit --after sweep -- ./summarise

  # Keep the id in a script.
  job=$(sortie submit --file campaign.yaml)`,
		RunE: func(command *cobra.Command, argv []string) error {
			w.elsewhere = func() bool { return cluster.PreparesNodes(cluster.Options{Dir: givenDir(command), Notices: os.Stderr}) }
			submission, err := w.build(argv)
			if err != nil {
				return err
			}
			if w.dryRun {
				return printCommands(submission)
			}
			target, err := find(command)
			if err != nil {
				return err
			}
			c, err := target.Connect(command.Context(), os.Stderr)
			if err != nil {
				return err
			}
			far, _ := target.(*cluster.Remote)
			id, err := w.send(command.Context(), c, far, submission)
			if err != nil {
				return err
			}
			if _, err := fmt.Println(id); err != nil {
				return fmt.Errorf("job %d was submitted, but its id cannot be printed: %w", id, err)
			}
			if job, err := c.Job(command.Context(), fmt.Sprint(id)); err == nil && job.Reason != "" && w.after == nil {
				fmt.Fprint(os.Stderr, client.Waits(&job))
			}
			return nil
		},
	}
	w.addFlags(command)
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		up, _, _ := command.Root().Find([]string{"up"})
		if unknown, is := errors.AsType[*pflag.NotExistError](err); is && up.Flags().Lookup(unknown.GetSpecifiedName()) != nil {
			return fmt.Errorf("%w; give it to `sortie up`, and then submit", err)
		}
		return err
	})
	return command
}
