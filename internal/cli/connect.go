package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
)

// find returns the command's cluster. Each call makes a link of its own to a remote one.
func find(command *cobra.Command) (cluster.Target, error) {
	return cluster.Find(givenDir(command), os.Stderr)
}

// connect is for commands that change something, and so need a server.
func connect(command *cobra.Command) (*client.Client, error) {
	target, err := find(command)
	if err != nil {
		return nil, err
	}
	return target.Connect(command.Context(), os.Stderr)
}

// inspect is for commands that only look. See [cluster.Inspect].
func inspect(command *cobra.Command) (c *client.Client, absent, err error) {
	target, err := find(command)
	if err != nil {
		return nil, nil, err
	}
	return target.Inspect(command.Context(), os.Stderr)
}

func inspectJob(command *cobra.Command, name string) (*client.Client, api.Job, error) {
	c, _, err := inspect(command)
	if err != nil {
		return nil, api.Job{}, err
	}
	job, err := c.Job(command.Context(), name)
	return c, job, err
}

// steer does something to each of the named jobs.
func steer(command *cobra.Command, names []string, action func(context.Context, *client.Client, api.Job) error) error {
	c, err := connect(command)
	for i := 0; i < len(names) && err == nil; i++ {
		var job api.Job
		if job, err = c.Job(command.Context(), names[i]); err == nil {
			err = action(command.Context(), c, job)
		}
	}
	return err
}

// completeJobs offers the jobs' ids and names for the first argument.
func completeJobs(command *cobra.Command, args []string, _ string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(command.Context(), time.Second)
	defer cancel()
	dir, _, err := cluster.Locate(givenDir(command))
	if err != nil { // as for a remote one, where a Tab must not start a login
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if c, _, err := cluster.Inspect(ctx, dir, io.Discard); err == nil && len(args) == 0 {
		status, _ := c.Status(ctx)
		for _, job := range status.Jobs {
			offers = append(offers, cobra.CompletionWithDesc(fmt.Sprint(job.ID), plain(job.Name)+" "+string(job.State)))
			if job.Name != "" {
				offers = append(offers, plain(job.Name))
			}
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

var allStates = []string{string(task.Waiting), string(task.Running), string(task.Done), string(task.Failed), string(task.Canceled)}

func addStateFlag(command *cobra.Command, into *[]string) {
	command.Flags().Var(parsed{"STATE", func(text string) error {
		for state := range strings.SplitSeq(strings.ToLower(text), ",") {
			if state = strings.Replace(state, "cancelled", "canceled", 1); !slices.Contains(allStates, state) {
				return fmt.Errorf("the states are %s", strings.Join(allStates, ", "))
			}
			*into = append(*into, state)
		}
		return nil
	}}, "state", "list only these: "+strings.Join(allStates, ", "))
	_ = command.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(allStates, cobra.ShellCompDirectiveNoFileComp))
}
