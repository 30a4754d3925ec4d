package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/cmdflags"
	"github.com/sortie-hpc/sortie/internal/cli/doctor"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

func doctorCommand() *cobra.Command {
	options := doctor.Options{Time: time.Minute, Wait: 30 * time.Minute}
	var asJSON bool
	var reportPath string
	command := &cobra.Command{
		Use:   "doctor [flags] [-- COMMAND [ARGUMENT...]]",
		Short: "Test a site's nodes, network, MPI and Python, and suggest fixes",
		Long: `Test that sortie works at your site, and suggest a fix for each problem that is found.

The doctor tests one pool of the site file that --site names. Without a site file it tests the
allocation that you are in, or else this machine. It starts a cluster of its own for the tests, and
gives the nodes back at the end.

MPI is tested with small built-in programs, or with your own COMMAND. If MPI hangs, the doctor tries
the network settings that are known to help, and prints the first that works. After a problem it
writes a report, with secrets removed, that you can attach to a bug report.

The exit code is 0 if there is no problem, 1 if there is one (even if a fix was found), and 2 for a
mistake in the command line or the site file.`,
		Example: `  sortie doctor

  # Try one pool, and make sure that its nodes can import a module.
  sortie doctor --site site.yaml --pool gpu --import torch

  # Find out why your own MPI program hangs.
  sortie doctor --site site.yaml -- ./solver --steps 10`,
		Args: func(command *cobra.Command, argv []string) error {
			if len(argv) > 0 && command.ArgsLenAtDash() != 0 {
				return fmt.Errorf("%s is not a flag; name a site file with --site, and put -- before a command",
					argv[0])
			}
			return nil
		},
		RunE: func(command *cobra.Command, argv []string) error {
			if len(argv) > 0 {
				options.Command = argv
			} else if command.Flags().Changed("ranks") || command.Flags().Changed("time") {
				return exit.Usagef("--ranks and --time are for a command of your own; give one after --")
			}
			options.Where.Dir, options.Where.Notices = givenDir(command), os.Stderr
			if _, _, err := cluster.Locate(options.Where.Dir); cluster.FindRemote(options.Where.Dir, nil) != nil {
				return err
			}
			return examine(command.Context(), options, asJSON, reportPath)
		},
	}
	flags := command.Flags()
	cmdflags.Add(flags, &options.Where.Site, filepath.Abs, "site", "FILE",
		"Test a pool of this site file (default $SORTIE_SITE).")
	addSetFlag(flags, &options.Where.Set)
	flags.StringVar(&options.Pool, "pool", "", "Test the pool of this `NAME` (default: the first in the file).")
	flags.StringVar(&options.Where.Interface, "interface", "", interfaceUsage)
	flags.StringVar(&options.Container, "container", "", "Run the tests in this `IMAGE`, and not in the pool's.")
	flags.StringSliceVar(&options.Imports, "import", nil, "Check that every node can import this Python `MODULE`.")
	cmdflags.Add(flags, &options.Ranks, parseDoctorRanks, "ranks", "N",
		"Run your COMMAND with this many MPI ranks (default 2).")
	cmdflags.Add(flags, &options.Time, request.ParseDuration, "time", "TIME",
		"Count your COMMAND as hung if one run takes longer than this (default 1m).")
	cmdflags.Add(flags, &options.Wait, request.ParseDuration, "wait", "TIME",
		"Wait at most this long in the scheduler's queue, and for the pool's setup (default 30m).")
	flags.StringVar(&reportPath, "report", "", "Write the bug report to this `FILE`, even if there is no problem.")
	flags.BoolVar(&asJSON, "json", false, "Print the result as JSON at the end, and the progress on stderr.")
	return command
}

func parseDoctorRanks(text string) (int, error) {
	ranks, err := request.ParseCount(text)
	if err == nil && ranks < 2 {
		err = errors.New("give at least 2, as a single rank sends nothing")
	}
	return ranks, err
}

func examine(ctx context.Context, options doctor.Options, asJSON bool, reportPath string) error {
	ctx, interrupt := exit.UntilSignal(ctx)
	exit.SurviveBrokenPipe() // the block must be released even if stdout's reader has gone
	out := io.Writer(term.Stdout)
	if asJSON {
		out = os.Stderr
	}
	options.Note = func(text string) { fmt.Fprintf(os.Stderr, "%8s %s\n", "...", task.Plain(text)) }
	options.Found = func(finding report.Finding) {
		if _, err := io.WriteString(out, strings.Join(finding.Lines(), "\n")+"\n"); errors.Is(err, syscall.EPIPE) {
			interrupt(exit.Interrupted{Signal: syscall.SIGPIPE})
		}
	}
	checker, err := doctor.New(options)
	if err != nil {
		return exit.Usage(err)
	}
	fmt.Fprintf(out, "Examining %s\n", task.Plain(checker.Target))
	for _, remark := range checker.Remarks {
		fmt.Fprintf(out, "  %s\n", task.Plain(remark))
	}
	result := checker.Run(ctx)
	cause, wasInterrupted := exit.Interruption(ctx)
	fmt.Fprintf(out, "\n%s\n", tally(result, wasInterrupted))
	if reportPath != "" || (!result.OK && !wasInterrupted) {
		err = writeBugReport(reportPath, checker.BugReport(ctx))
	}
	fmt.Fprint(out, checker.Fix())
	if asJSON {
		err = errors.Join(err, term.PrintJSON(result))
	}
	switch {
	case wasInterrupted:
		return cause.Code()
	case err == nil && !result.OK:
		return exit.Failed
	}
	return err
}

// writeBugReport writes to a path, or with none to a new file in the current directory.
func writeBugReport(path, text string) error {
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if path == "" {
		path = fmt.Sprintf("doctor-report-%s-%d.txt", time.Now().Format(time.DateOnly), os.Getpid())
		flags |= os.O_EXCL
	}
	file, err := os.OpenFile(path, flags, 0o666)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		// Running the doctor again would cost another block, so the text must not be lost.
		fmt.Fprint(os.Stderr, "\n", text)
		return fmt.Errorf("the report is printed above, as it could not be saved: %w; "+
			"name another file with --report", err)
	}
	term.Notice("to report a bug, attach %s; it holds no secrets", path)
	return nil
}

func tally(result report.Report, interrupted bool) string {
	counts := map[report.Verdict]int{}
	for _, finding := range result.Findings {
		counts[finding.Verdict]++
	}
	text := "No fault"
	if counts[report.Fault] > 0 {
		text = task.Plural(counts[report.Fault], "fault")
	}
	if counts[report.Warning] > 0 {
		text += ", " + task.Plural(counts[report.Warning], "warning")
	}
	if interrupted {
		return text + " before the interruption."
	}
	return text + "."
}

func doctorSurveyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "doctor-survey QUESTION",
		Short:  "Answer the doctor's question about this node",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return survey.Answer(command.Context(), args[0], os.Stdout)
		},
	}
}
