package cli

import (
	"context"
	"errors"
	"log"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

// reportDescriptor is where a server in the background tells the `up` that started it how the start went.
const reportDescriptor = 3

func upCommand() *cobra.Command {
	options := cluster.Options{Notices: os.Stderr}
	var foreground, report bool
	command := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster that keeps running after you log out",
		Long: `Start a cluster's server in the background, and return when it is ready. The cluster keeps running after
you log out, until "sortie down". Give it jobs with "sortie submit".

It is safe to repeat this command, for example from cron. If you give no flags about workers, the
cluster uses the ones from last time. After a crash or a reboot, this command brings back every job,
and tasks that are still running are not restarted.`,
		Example: `  # Run tasks on this machine.
  sortie up

  # Get nodes from a scheduler whenever there is work.
  sortie up --site site.yaml

  # Keep a second cluster, for workers that you start yourself.
  sortie up --dir ~/workstations --local-workers 0`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options.Dir = givenDir(command)
			self.KeepDescriptorsFromChildren()
			if report || foreground {
				return serve(command, options, report)
			}
			return startServer(command, options)
		},
	}
	addClusterFlags(command, &options.Flags)
	flags := command.Flags()
	flags.BoolVar(&foreground, "foreground", false,
		"Run the server in this terminal, and log to stderr. Ctrl-C stops the whole cluster, "+
			"and SIGTERM only the server.")
	flags.BoolVar(&report, "report", false, "Say on descriptor 3 how the start went.")
	flags.BoolVar(&options.UntilIdle, "until-idle", false, "Stop the cluster when its last job ends.")
	_ = flags.MarkHidden("report")
	_ = flags.MarkHidden("until-idle")
	return command
}

// startServer starts a server in the background, unless one is up.
func startServer(command *cobra.Command, options cluster.Options) error {
	if remote := cluster.FindRemote(options.Dir, os.Stderr); remote != nil {
		host, pid, started, err := remote.Up(command.Context(), options.Flags)
		if err == nil {
			printUp(remote.String(), host, pid, started)
		}
		return err
	}
	access, started, err := cluster.Up(command.Context(), options, slices.Concat(os.Args[1:], []string{"--report"}))
	if err != nil {
		return err
	}
	printUp(access.Dir, access.Host, access.PID, started)
	if !started {
		if c, err := connect(command); err == nil {
			noteChangedSite(command.Context(), c)
		}
	}
	return nil
}

func printUp(dir, host string, pid int, started bool) {
	state := "already up"
	if started {
		state = "up"
	}
	term.Line("the cluster in %s is %s, with its server on %s (pid %d)", dir, state, host, pid)
}

func serve(command *cobra.Command, options cluster.Options, report bool) error {
	ctx, _ := exit.UntilSignal(command.Context())
	started := func(error) {}
	if report {
		pipe := os.NewFile(reportDescriptor, "report")
		options.Notices = pipe
		started = func(failure error) { cluster.Report(pipe, failure) }
	}
	err := cluster.Serve(ctx, options, log.Default(), func() { started(nil) }, func() bool {
		return errors.Is(context.Cause(ctx), exit.Interrupted{Signal: syscall.SIGINT})
	})
	started(err)
	return err
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Stop a cluster, and give its nodes back",
		Long: `Stop the server and its workers, and cancel the scheduler jobs (blocks) that they run in. This also
works after the server has died.

Running tasks are stopped, and start again after the next "sortie up". Jobs and their output stay in
the cluster's directory.`,
		Example: `  sortie down

  # Release the blocks of a run that was killed.
  sortie down --dir campaign`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			target, err := cluster.Find(givenDir(command), os.Stderr)
			if err != nil {
				return err
			}
			stopped, err := target.Down(command.Context())
			if stopped {
				term.Line("the cluster in %s is down", target)
			} else if err == nil {
				term.Line("the cluster in %s was not up", target)
			}
			return err
		},
	}
}
