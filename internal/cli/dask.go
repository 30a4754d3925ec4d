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
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

func daskCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dask",
		Short: "Start or stop Dask's scheduler and workers",
		Long:  "Start or stop a Dask cluster whose scheduler and workers run as tasks, for clients in any script or notebook.",
		Example: `  sortie dask start --workers 8
  sortie dask stop`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("give `sortie dask start` or `sortie dask stop`") },
	}
	command.AddCommand(daskStartCommand(), daskStopCommand(), daskAddressCommand(), &cobra.Command{
		Use: "new-key", Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			key, err := dask.NewKey()
			fmt.Print(key)
			return err
		},
	})
	return command
}

func daskDir(given string) (clusterdir.Dir, error) {
	if far := cluster.FindRemote(given, os.Stderr); far != nil {
		return "", usagef("Dask's ports do not pass through ssh; log in, and run `sortie dask` beside %s", far)
	}
	dir, _, err := cluster.Locate(given)
	return dir, err
}

// daskView is what a directory's server says, or with none, what the directory holds.
type daskView struct {
	dir    clusterdir.Dir
	client *client.Client
	absent error // why there is no server
	jobs   []api.Job
	job    *api.Job // Dask's, if it has not ended
}

func viewDask(command *cobra.Command) (v daskView, err error) {
	if v.dir, err = daskDir(givenDir(command)); err != nil || !v.dir.Exists() {
		return v, err
	}
	if v.client, v.absent, err = inspect(command); err != nil {
		return v, err
	}
	status, err := v.client.Status(command.Context())
	v.jobs, v.job = status.Jobs, dask.Running(status.Jobs)
	return v, err
}

// daskAddressCommand is for the clients of a scheduler file, which try again after exitTimedOut.
func daskAddressCommand() *cobra.Command {
	return &cobra.Command{
		Use: "address", Hidden: true,
		RunE: func(command *cobra.Command, _ []string) error {
			v, err := viewDask(command)
			if err != nil || v.job == nil {
				return cmp.Or(err, fmt.Errorf("no Dask is running in %s; `sortie dask start` starts it", v.dir))
			}
			for _, service := range v.job.Services {
				if isScheduler(service) && service.Ready { // it outlives its server
					fmt.Println(service.Address)
					return nil
				}
			}
			return cmp.Or(v.absent, error(exitCode(exitTimedOut)))
		},
	}
}

func daskStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop Dask, and the cluster too if it was started for Dask and has no other job",
		Long: `Stop Dask's scheduler and workers.

If "sortie dask start" brought the cluster up and it has no other job, the cluster stops too, and
releases its blocks.`,
		Example: "  sortie dask stop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			v, err := viewDask(command)
			if err == nil && v.job == nil {
				fmt.Printf("Dask was not running in %s\n", v.dir)
			} else if err == nil {
				if err = v.stop(command.Context()); err == nil {
					fmt.Printf("Dask has stopped in %s\n", v.dir)
				}
			}
			return err
		},
	}
}

func (v *daskView) stop(ctx context.Context) error {
	const reason = "Dask was stopped"
	if v.absent == nil {
		return stopDask(ctx, v.client, v.dir, v.job.ID, reason)
	}
	if slices.ContainsFunc(v.jobs, func(job api.Job) bool { return job.ID != v.job.ID && job.Counts.Running > 0 }) {
		return fmt.Errorf("no server is running for %s, and other jobs have tasks there; run `sortie up` and then this again, or stop them all with `sortie down`", v.dir)
	}
	return cluster.StandIn(ctx, v.dir, func(c *client.Client) error {
		_, err := c.Cancel(ctx, v.job.ID, api.Cancel{Reason: reason})
		return err
	})
}

func stopDask(ctx context.Context, c *client.Client, dir clusterdir.Dir, id task.JobID, reason string) error {
	if _, err := cancelAndWait(ctx, c, id, reason); err != nil {
		return err
	}
	return downIfDasks(ctx, c, dir)
}

// downIfDasks stops a cluster that was started for Dask and has no job left. Its server would soon do so by itself.
func downIfDasks(ctx context.Context, c *client.Client, dir clusterdir.Dir) error {
	status, err := c.Status(ctx)
	if err == nil && cluster.StopsWhenIdle(dir) && !busy(status.Jobs) {
		_, err = cluster.Down(ctx, dir, os.Stderr)
	}
	return err
}

func busy(jobs []api.Job) bool {
	return slices.ContainsFunc(jobs, func(job api.Job) bool { return !job.State.Final() })
}
