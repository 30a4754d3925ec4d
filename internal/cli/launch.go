package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/allocation"
)

// launchCommand holds the steps by which a batch script starts a worker on each node, and a worker starts ranks.
func launchCommand() *cobra.Command {
	launch := &cobra.Command{Use: "launch", Short: "Start the workers of a block", Hidden: true}
	launch.AddCommand(identifyCommand(), launchPlanCommand(), &cobra.Command{
		Use:   "hosts",
		Short: "List the nodes of this batch job",
		Args:  cobra.NoArgs,
		RunE: inAllocation(func(command *cobra.Command, job allocation.Allocation, _ []string) error {
			hosts, err := job.Hosts(command.Context())
			for _, host := range hosts {
				term.Line("%s", host)
			}
			return err
		}),
	}, &cobra.Command{
		Use:                "all PLAN [OPTION...] COMMAND...",
		Short:              "Run a command on every node of a plan, with options for the scheduler's launcher",
		Args:               cobra.MinimumNArgs(2),
		DisableFlagParsing: true,
		RunE:               inAllocation(launchAll),
	}, &cobra.Command{
		Use:   "node PLAN",
		Short: "Carry out a plan on this node",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			plan, err := provider.ReadPlan(args[0])
			if err != nil {
				return err
			}
			return allocation.BecomeWorker(plan)
		},
	})
	return launch
}

func launchPlanCommand() *cobra.Command {
	var request allocation.Request
	var until int64
	command := &cobra.Command{
		Use:   "plan PLAN -- ARGUMENT...",
		Short: "Save a worker's arguments and environment in the file PLAN",
		Args:  cobra.MinimumNArgs(2),
		RunE: inAllocation(func(command *cobra.Command, job allocation.Allocation, args []string) error {
			request.Path, request.Args = args[0], args[1:]
			if until > 0 {
				request.Until = time.Unix(until, 0)
			}
			_, err := job.Plan(command.Context(), request)
			return err
		}),
	}
	command.Flags().StringVar(&request.Log, "log", "", "the `FILE` that workers write to")
	command.Flags().Int64Var(&until, "until", 0, "when the job ends, in Unix time")
	command.Flags().BoolVar(&request.Whole, "whole", false, "give each worker its whole node")
	command.Flags().BoolVar(&request.Once, "once", false, "start one worker on a node, however many copies run there")
	return command
}

func launchAll(_ *cobra.Command, job allocation.Allocation, args []string) error {
	plan, err := provider.ReadPlan(args[0])
	if err != nil {
		return err
	}
	launcher, err := job.Launcher(plan, args[1:]...)
	if err != nil {
		return err
	}
	return fmt.Errorf("cannot start workers in %s: %w; put it on PATH in the pool's setup, or give the pool a launcher",
		job.Name, allocation.Become(launcher))
}

func inAllocation(run func(*cobra.Command, allocation.Allocation, []string) error) runner {
	return func(command *cobra.Command, args []string) error {
		job, found, err := allocation.Current(os.Getenv)
		if err != nil {
			return err
		}
		if !found {
			return errors.New("this is not a batch job; submit the script, " +
				"and let its setup keep the scheduler's variables")
		}
		return run(command, job, args)
	}
}
