package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/dask"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

func daskCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dask",
		Short: "Start or stop a Dask cluster",
		Long: `Start or stop a Dask cluster. Dask's scheduler and workers run as sortie tasks, and any script or
notebook can connect to them.`,
		Example: `  sortie dask start --workers 8
  sortie dask stop`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return exit.Usagef("give `sortie dask start` or `sortie dask stop`")
		},
	}
	command.AddCommand(daskStartCommand(), daskStopCommand(), daskAddressCommand(), &cobra.Command{
		Use: "new-key", Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			key, err := dask.NewKey()
			fmt.Fprint(term.Stdout, key)
			return err
		},
	})
	return command
}

func daskDir(given string) (clusterdir.Dir, error) {
	if remote := cluster.FindRemote(given, os.Stderr); remote != nil {
		return "", exit.Usagef("Dask's ports do not pass through ssh; log in, "+
			"and run `sortie dask` on the host of %s", remote)
	}
	dir, _, err := cluster.Locate(given)
	return dir, err
}

// daskView is the state of Dask in a cluster's directory.
type daskView struct {
	connection
	dir  clusterdir.Dir
	jobs []api.Job
	job  *api.Job // Dask's job, or nil if Dask is not running
}

func viewDask(command *cobra.Command) (v daskView, err error) {
	v.dir, err = daskDir(givenDir(command))
	if err != nil || !v.dir.Exists() {
		return v, err
	}
	v.connection, err = inspect(command)
	if err != nil {
		return v, err
	}
	status, err := v.Status(command.Context())
	v.jobs, v.job = status.Jobs, dask.Running(status.Jobs)
	return v, err
}

// daskAddressCommand is run by the clients of a scheduler file. They try again after exit code 124.
func daskAddressCommand() *cobra.Command {
	return &cobra.Command{
		Use: "address", Hidden: true,
		RunE: func(command *cobra.Command, _ []string) error {
			v, err := viewDask(command)
			if err != nil || v.job == nil {
				return cmp.Or(err, fmt.Errorf("no Dask is running in %s; `sortie dask start` starts it", v.dir))
			}
			for _, service := range v.job.Services {
				if isScheduler(service) && service.Ready { // a ready scheduler stays up without the server
					term.Line("%s", service.Address)
					return nil
				}
			}
			return cmp.Or(v.absent, error(exit.TimedOut))
		},
	}
}

func daskStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop Dask's scheduler and workers",
		Long: `Stop Dask's scheduler and workers.

If "sortie dask start" also started the sortie cluster, and that cluster has no other job, then the
cluster stops too and gives its nodes back.`,
		Example: "  sortie dask stop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			v, err := viewDask(command)
			if err != nil {
				return err
			}
			if v.job == nil {
				term.Line("Dask was not running in %s", v.dir)
				return nil
			}
			err = v.stop(command.Context())
			if err == nil {
				term.Line("Dask has stopped in %s", v.dir)
			}
			return err
		},
	}
}

func (v *daskView) stop(ctx context.Context) error {
	const reason = "Dask was stopped"
	if v.absent == nil {
		return stopDask(ctx, v.Client, v.dir, v.job.ID, reason)
	}
	otherIsRunning := func(job api.Job) bool { return job.ID != v.job.ID && job.Counts.Running > 0 }
	if slices.ContainsFunc(v.jobs, otherIsRunning) {
		return fmt.Errorf("no server is running for %s, and other jobs have tasks there; "+
			"run `sortie up` and then this again, or stop them all with `sortie down`", v.dir)
	}
	return cluster.ServeBriefly(ctx, v.dir, func(c *client.Client) error {
		_, err := c.Cancel(ctx, v.job.ID, api.Cancel{Reason: reason})
		return err
	})
}

func stopDask(ctx context.Context, c *client.Client, dir clusterdir.Dir, id task.JobID, reason string) error {
	if _, err := cancelAndWait(ctx, c, id, reason); err != nil {
		return err
	}
	return downIfOnlyForDask(ctx, c, dir)
}

// downIfOnlyForDask stops a cluster that was started for Dask and has no job left. The server would stop by itself a
// moment later, but the user should not see the command return first.
func downIfOnlyForDask(ctx context.Context, c *client.Client, dir clusterdir.Dir) error {
	status, err := c.Status(ctx)
	unfinished := func(job api.Job) bool { return !job.State.Final() }
	if err == nil && cluster.StopsWhenIdle(dir) && !slices.ContainsFunc(status.Jobs, unfinished) {
		_, err = cluster.Down(ctx, dir, os.Stderr)
	}
	return err
}
