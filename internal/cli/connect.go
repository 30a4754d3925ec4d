package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
)

func givenDir(command *cobra.Command) string {
	dir, _ := command.Flags().GetString("dir")
	return dir
}

// connection is a cluster that a command has reached.
type connection struct {
	*client.Client
	target cluster.Target
	// absent says why there is no server, or is nil. Without a server, the client answers from the directory.
	absent error
}

// remote returns nil unless the cluster is behind ssh.
func (c connection) remote() *cluster.Remote {
	remote, _ := c.target.(*cluster.Remote)
	return remote
}

// connect reaches the server. It is for commands that change something.
func connect(command *cobra.Command) (c connection, err error) {
	c.target, err = cluster.Find(givenDir(command), os.Stderr)
	if err == nil {
		c.Client, err = c.target.Connect(command.Context(), os.Stderr)
	}
	return c, err
}

// inspect reaches the server, or else reads the cluster's directory. It is for commands that only look.
func inspect(command *cobra.Command) (c connection, err error) {
	c.target, err = cluster.Find(givenDir(command), os.Stderr)
	if err == nil {
		c.Client, c.absent, err = c.target.Inspect(command.Context(), os.Stderr)
	}
	return c, err
}

type (
	// opener is connect or inspect.
	opener = func(*cobra.Command) (connection, error)
	runner = func(*cobra.Command, []string) error
	// jobAction gets the job that the first argument names, and the other arguments.
	jobAction = func(ctx context.Context, c connection, job *api.Job, args []string) error
)

// onCluster makes the RunE of a command that works on a cluster.
func onCluster(open opener, action func(ctx context.Context, c connection, args []string) error) runner {
	return func(command *cobra.Command, args []string) error {
		c, err := open(command)
		if err != nil {
			return err
		}
		return action(command.Context(), c, args)
	}
}

// onJob makes the RunE of a command whose first argument names a job.
func onJob(open opener, action jobAction) runner {
	return onCluster(open, func(ctx context.Context, c connection, args []string) error {
		job, err := c.Job(ctx, args[0])
		if err != nil {
			return err
		}
		return action(ctx, c, &job, args[1:])
	})
}

// asListing completes a command that fetches one answer, and prints it as a table or, with --json, as JSON.
func asListing[T any](
	command *cobra.Command, open opener,
	fetch func(*client.Client, context.Context) (T, error), table func(answer T, live bool),
) *cobra.Command {
	asJSON := addJSONFlag(command)
	command.Args = cobra.NoArgs
	command.RunE = onCluster(open, func(ctx context.Context, c connection, _ []string) error {
		answer, err := fetch(c.Client, ctx)
		if err != nil {
			return err
		}
		if c.absent != nil {
			term.Notice("%v\nsortie: this is the last state that the server recorded", c.absent)
		}
		if *asJSON {
			return term.PrintJSON(answer)
		}
		table(answer, c.absent == nil)
		return nil
	})
	return command
}

// completeJobs offers the jobs' ids and names for the first argument.
func completeJobs(
	command *cobra.Command, args []string, _ string,
) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(command.Context(), time.Second)
	defer cancel()
	dir, _, err := cluster.Locate(givenDir(command))
	if err != nil { // a cluster behind ssh ends here too, as pressing Tab must not start a login
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if c, _, err := cluster.Inspect(ctx, dir, io.Discard); err == nil && len(args) == 0 {
		status, _ := c.Status(ctx)
		for _, job := range status.Jobs {
			name := task.Plain(job.Name)
			offers = append(offers, cobra.CompletionWithDesc(fmt.Sprint(job.ID), name+" "+string(job.State)))
			if name != "" {
				offers = append(offers, name)
			}
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}
