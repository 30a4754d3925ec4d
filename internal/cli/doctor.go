package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/doctor"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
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
		Short: "Prove that a site works, or find what cures it",
		Long: `Prove that a site works, or find what cures it.

The doctor examines one pool of --site, or the allocation that it is in, or this machine. It starts a
cluster of its own, and releases its block at the end. It tries MPI with small probes, or with your
COMMAND. If that hangs, it tries the known transport settings, and prints the first that passes.
After a fault it writes a report, free of secrets, to attach to a bug report.

The exit code is 0 when there is no fault, 1 when there is one, cured or not, and 2 for bad usage or input.`,
		Example: `  sortie doctor

  # Try one pool, and make sure that its nodes can import a module.
  sortie doctor --site site.yaml --pool gpu --import torch

  # Find out why your own MPI program hangs.
  sortie doctor --site site.yaml -- ./solver --steps 10`,
		Args: func(command *cobra.Command, argv []string) error {
			if len(argv) > 0 && command.ArgsLenAtDash() != 0 {
				return fmt.Errorf("%s is not a flag; name a site file with --site, and put -- before a command", argv[0])
			}
			return nil
		},
		RunE: func(command *cobra.Command, argv []string) error {
			if len(argv) > 0 {
				options.Command = argv
			} else if command.Flags().Changed("ranks") || command.Flags().Changed("time") {
				return usagef("--ranks and --time are for a command of your own; give one after --")
			}
			options.Where.Dir, options.Where.Notices = givenDir(command), os.Stderr
			if _, _, err := cluster.Locate(options.Where.Dir); cluster.FindRemote(options.Where.Dir, nil) != nil {
				return err
			}
			return examine(command.Context(), options, asJSON, reportPath)
		},
	}
	flags := command.Flags()
	addFlag(flags, &options.Where.Site, filepath.Abs, "site", "FILE", "examine a pool of this site file (default $SORTIE_SITE)")
	addSetFlag(flags, &options.Where.Set)
	flags.StringVar(&options.Pool, "pool", "", "the pool's `NAME` (default the first)")
	flags.StringVar(&options.Where.Interface, "interface", "", "the one network interface, by `NAME`, on which workers reach the server")
	flags.StringVar(&options.Container, "container", "", "run the probes in this `IMAGE`, in place of the pool's")
	flags.StringSliceVar(&options.Imports, "import", nil, "a Python `MODULE` that must load on every node")
	addFlag(flags, &options.Ranks, parseDoctorRanks, "ranks", "N", "ranks of the command (default 2)")
	addFlag(flags, &options.Time, request.ParseDuration, "time", "TIME", "the longest that one run of the command may take (default 1m)")
	addFlag(flags, &options.Wait, request.ParseDuration, "wait", "TIME", "the longest wait in the queue, and for the pool's setup (default 30m)")
	flags.StringVar(&reportPath, "report", "", "write the bug report to this `FILE`, even if there is no fault")
	flags.BoolVar(&asJSON, "json", false, "print JSON at the end, and the steps on stderr")
	return command
}

func parseDoctorRanks(text string) (int, error) {
	ranks, err := request.ParseCount(text)
	if err == nil && ranks < 2 {
		err = errors.New("give at least 2, as a lone rank sends nothing")
	}
	return ranks, err
}

func examine(ctx context.Context, options doctor.Options, asJSON bool, reportPath string) error {
	ctx, interrupt := untilSignal(ctx)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader that has gone must not leave the block behind
	out := io.Writer(os.Stdout)
	if asJSON {
		out = os.Stderr
	}
	options.Note = func(text string) { fmt.Fprintf(os.Stderr, "%8s %s\n", "...", plain(text)) }
	options.Found = func(finding doctor.Finding) {
		if _, err := io.WriteString(out, strings.Join(finding.Lines(), "\n")+"\n"); errors.Is(err, syscall.EPIPE) {
			interrupt(interrupted{syscall.SIGPIPE})
		}
	}
	exam, err := doctor.New(options)
	if err != nil {
		return usageError{err}
	}
	fmt.Fprintf(out, "Examining %s\n", plain(exam.Target()))
	for _, remark := range exam.Remarks() {
		fmt.Fprintf(out, "  %s\n", plain(remark))
	}
	report := exam.Run(ctx)
	cause, wasInterrupted := errors.AsType[interrupted](context.Cause(ctx))
	fmt.Fprintf(out, "\n%s\n", tally(report, wasInterrupted))
	if reportPath != "" || (!report.OK && !wasInterrupted) {
		err = writeBugReport(reportPath, exam.BugReport(ctx))
	}
	if lines := exam.Prescription(); lines != "" {
		fmt.Fprint(out, lines)
	}
	if asJSON {
		err = errors.Join(err, printJSON(report))
	}
	switch {
	case wasInterrupted:
		return cause.code()
	case err == nil && !report.OK:
		return exitCode(exitFailed)
	}
	return err
}

// writeBugReport writes to a path, or with none to a new file in the current directory.
func writeBugReport(path, text string) error {
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if path == "" {
		path, flags = fmt.Sprintf("doctor-report-%s-%d.txt", time.Now().Format(time.DateOnly), os.Getpid()), flags|os.O_EXCL
	}
	file, err := os.OpenFile(path, flags, 0o666)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		// Another examination would cost another block, so the text must not be lost.
		fmt.Fprint(os.Stderr, "\n", text)
		return fmt.Errorf("the report is printed above, as it could not be saved: %w; name another file with --report", err)
	}
	notice("to report a bug, attach %s; it holds no secrets", path)
	return nil
}

func tally(report doctor.Report, interrupted bool) string {
	counts := map[doctor.Verdict]int{}
	for _, finding := range report.Steps {
		counts[finding.Verdict]++
	}
	text := "No fault"
	if counts[doctor.Fault] > 0 {
		text = task.Plural(counts[doctor.Fault], "fault")
	}
	if counts[doctor.Warning] > 0 {
		text += ", " + task.Plural(counts[doctor.Warning], "warning")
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
