package cli

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

const reportDescriptor = 3

func upCommand() *cobra.Command {
	options := cluster.Options{Notices: os.Stderr}
	var foreground, report bool
	command := &cobra.Command{
		Use:   "up",
		Short: "Start the server of a standing cluster, or bring it back",
		Long: `Start the server of a standing cluster in the background, and return once it serves.

It may be repeated, from cron for instance. With no cluster flags it reuses the last ones.
After a crash it brings back every job, and the tasks that were running go on.`,
		Example: `  # Run tasks on this machine.
  sortie up

  # Get nodes from a scheduler whenever there is work.
  sortie up --site site.yaml

  # Keep a second cluster, for workers that you start yourself.
  sortie up --dir ~/shelf --local-workers 0`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options.Dir = givenDir(command)
			self.KeepDescriptorsFromChildren()
			if report || foreground {
				return serve(command, options, report)
			}
			if far := cluster.FindRemote(options.Dir, os.Stderr); far != nil {
				host, pid, started, err := far.Up(command.Context(), options.Flags)
				if err == nil {
					printUp(far.String(), host, pid, started)
				}
				return err
			}
			access, started, err := cluster.Up(command.Context(), options, slices.Concat(os.Args[1:], []string{"--report"}))
			if err == nil {
				printUp(access.Dir, access.Host, access.PID, started)
			}
			if err == nil && !started {
				if c, err := connect(command); err == nil {
					noteChangedSite(command.Context(), c)
				}
			}
			return err
		},
	}
	addClusterFlags(command, &options.Flags)
	command.Flags().BoolVar(&foreground, "foreground", false, "stay, and log to stderr; Ctrl-C stops the cluster, SIGTERM only the server")
	command.Flags().BoolVar(&report, "report", false, "say on descriptor 3 how the start went")
	_ = command.Flags().MarkHidden("report")
	command.Flags().BoolVar(&options.UntilIdle, "until-idle", false, "stop the cluster with its last job")
	_ = command.Flags().MarkHidden("until-idle")
	return command
}

func printUp(dir, host string, pid int, started bool) {
	state := "already up"
	if started {
		state = "up"
	}
	fmt.Printf("the cluster in %s is %s, with its server on %s (pid %d)\n", dir, state, host, pid)
}

func serve(command *cobra.Command, options cluster.Options, report bool) error {
	ctx, _ := untilSignal(command.Context())
	started := func(error) {}
	if report {
		pipe := os.NewFile(reportDescriptor, "report")
		options.Notices, started = pipe, func(failure error) { cluster.Report(pipe, failure) }
	}
	err := cluster.Serve(ctx, options, log.Default(), func() { started(nil) }, func() bool {
		return errors.Is(context.Cause(ctx), interrupted{syscall.SIGINT})
	})
	started(err)
	return err
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Stop the server and its workers",
		Long: `Stop the server and its workers, and release every block. It works after the server has died too.

Running tasks are ended, and start again after the next "sortie up". Jobs and output stay in the directory.`,
		Example: `  sortie down

  # Release the blocks of a run that was killed.
  sortie down --dir campaign`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			target, err := find(command)
			if err != nil {
				return err
			}
			stopped, err := target.Down(command.Context())
			if stopped {
				fmt.Printf("the cluster in %s is down\n", target)
			} else if err == nil {
				fmt.Printf("the cluster in %s was not up\n", target)
			}
			return err
		},
	}
}
