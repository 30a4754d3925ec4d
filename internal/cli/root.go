// Package cli is the command line: a file for each command or family of them. Start with [Main].
package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/version"
)

// The exit codes, beside a lone task's own.
const (
	exitFailed = 1
	exitUsage  = 2
)

// exitCode ends the program with no further message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// usageError is bad usage or input.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, values ...any) error { return usageError{fmt.Errorf(format, values...)} }

// Main runs the command in os.Args, and returns the exit code.
func Main() int {
	root := newRoot()
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	command, err := root.ExecuteContextC(context.Background())
	if err == nil {
		err = closeStdout()
	}
	if code, silent := errors.AsType[exitCode](err); silent || err == nil {
		return int(code)
	}
	if repeated, is := errors.AsType[repeatError](err); is {
		err = repeated // without the parser's words around it
	}
	notice("%v", err)
	if !parsed {
		fmt.Fprintf(os.Stderr, "Usage: %s\nSee `%s --help`.\n", command.UseLine(), command.CommandPath())
		return exitUsage
	}
	_, usage := errors.AsType[usageError](err)
	_, impossible := errors.AsType[*cluster.UsageError](err)
	refusal, refused := errors.AsType[*api.Error](err)
	if usage || impossible || (refused && refusal.Status >= http.StatusBadRequest && refusal.Status < http.StatusInternalServerError) {
		return exitUsage
	}
	return exitFailed
}

// closeStdout finds the failure of a write that a network file system has held back, as at a full quota.
func closeStdout() error {
	if err := os.Stdout.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "sortie",
		Short: "Run many commands, Python calls and MPI tasks, packed by core and GPU",
		Long: `Sortie runs many commands, Python calls and MPI tasks, packed by core and GPU onto this machine, or
onto nodes that it gets from Slurm, PBS, Kubernetes or ssh.

A task is one command or call, and a job is the tasks that were submitted together. A cluster is a
server with its workers, one on each node, and is named by its directory. "run" needs no cluster to
be up. "up" starts one that stays, for "submit" and the commands that follow jobs.`,
		Example: `  # Run a thousand tasks, and wait for them.
  sortie run --array 1-1000 -- ./simulate --seed {index}

  # Or keep a cluster, hand it the job, and come back later.
  sortie up
  sortie submit --name sweep --array 1-1000 -- ./simulate --seed {index}
  sortie status sweep`,
		Version:       version.Release,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("dir", "", "the cluster's directory: a `DIR` here, or HOST:DIR through ssh (default $SORTIE_DIR, or ~/.sortie)")
	cobra.EnableCommandSorting = false
	groupFlagsInHelp(root)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run tasks:", []*cobra.Command{runCommand(), submitCommand(), checkCommand(), doctorCommand(), daskCommand()}},
		{"Follow and steer jobs:", []*cobra.Command{
			statusCommand(), whyCommand(), tasksCommand(), logsCommand(), stacksCommand(), waitCommand(), addressCommand(), dashboardCommand(),
			cancelCommand(), retryCommand(), updateCommand(), forgetCommand(),
		}},
		{"Keep a cluster:", []*cobra.Command{upCommand(), downCommand(), workerCommand(), workersCommand(), repairCommand()}},
		{"Get nodes from a scheduler:", []*cobra.Command{blocksCommand(), usageCommand(), reportCommand(), reloadCommand(), resumeCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			command.Flags().SortFlags = false
			explainMissingJob(command)
			root.AddCommand(command)
		}
	}
	root.AddCommand(launchCommand(), bridgeCommand(), changedVariablesCommand(), lookCommand(), doctorSurveyCommand())
	root.AddCommand(relayCommand(), printSettingsCommand())
	root.AddCommand(insideCommand())
	refuseRepeats(root)
	return root
}

// explainMissingJob replaces cobra's count of arguments where the one that is missing is a job.
func explainMissingJob(command *cobra.Command) {
	if check := command.Args; strings.HasPrefix(command.Use, command.Name()+" JOB") {
		command.Args = func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a job, by its id or its name; `sortie status` lists them")
			}
			return check(command, args)
		}
	}
}

func givenDir(command *cobra.Command) string {
	dir, _ := command.Flags().GetString("dir")
	return dir
}

// interrupted is the cause of a context that a signal ended.
type interrupted struct{ signal syscall.Signal }

func (i interrupted) Error() string { return "interrupted" }

func (i interrupted) code() exitCode { return exitCode(128 + int(i.signal)) }

// untilSignal returns a context that the first SIGINT, SIGTERM or SIGHUP ends.
// A second Ctrl-C ends the program at once.
func untilSignal(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		cancel(interrupted{(<-signals).(syscall.Signal)})
		signal.Reset(syscall.SIGINT)
	}()
	return ctx, cancel
}

func notice(format string, values ...any) {
	fmt.Fprintln(os.Stderr, "sortie:", task.PlainLines(fmt.Sprintf(format, values...)))
}
