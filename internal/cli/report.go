package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/cli/exit"
	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
	"github.com/sortie-hpc/sortie/internal/task"
)

func reportCommand() *cobra.Command {
	var asJSON bool
	var output string
	command := &cobra.Command{
		Use:   "report [FILE.html]",
		Short: "Write an HTML report on where the node-hours went",
		Long: `Write a report on where the node-hours went, as one HTML file that opens in any browser. It has a
timeline of the tasks, the share of the time that was used or idle, and advice on how to waste less.

The file is sortie-report.html unless you name another. This also works after the cluster is down.`,
		Example: `  sortie report

  # Report on a run that was given --dir campaign.
  sortie report campaign.html --dir campaign`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && filepath.Ext(args[0]) != ".html" {
				return exit.Usagef("%s does not end in .html; a report covers every job, so name no job, "+
					"or to write the report under this name, give -o %[1]s", task.Plain(args[0]))
			}
			if asJSON && (len(args) > 0 || command.Flags().Changed("output")) {
				return exit.Usagef("--json prints the figures and writes no page; leave out the file")
			}
			return nil
		},
		RunE: onCluster(inspect, func(ctx context.Context, c connection, args []string) error {
			if !asJSON {
				return writeReport(ctx, c, cmp.Or(strings.Join(args, ""), output))
			}
			report, err := c.Report(ctx)
			if err != nil {
				return err
			}
			return term.PrintJSON(report)
		}),
	}
	command.Flags().StringVarP(&output, "output", "o", "sortie-report.html",
		"Write the report to this `FILE`, or to stdout if it is a dash.")
	command.Flags().BoolVar(&asJSON, "json", false, "Print the figures as JSON, and write no HTML file.")
	return command
}

func writeReport(ctx context.Context, c connection, path string) error {
	saved, err := c.Saved(ctx)
	if err != nil {
		return err
	}
	if path == "-" {
		return dashboard.WriteReport(term.Stdout, saved)
	}
	var page bytes.Buffer
	if err := dashboard.WriteReport(&page, saved); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o666); err != nil {
		return exit.Usagef("%w; name another file for the report", err)
	}
	total := saved.Report.Total
	fmt.Fprintf(os.Stderr, "Of %.3g node-hours, %.3g were used; start-up took %.3g, gaps %.3g and idle tails %.3g.\n",
		total.Paid, total.Used, total.StartUp, total.Gaps, total.IdleTail)
	if running := saved.Overview.Counts.Running; running > 0 && saved.Overview.Server.PID == 0 {
		fmt.Fprintf(os.Stderr, "There is no server, so the report ends at %s, with %s running.\n",
			saved.Report.To.Format(time.DateTime), task.Plural(running, "task"))
	}
	for _, advice := range saved.Report.Advice {
		fmt.Fprintln(os.Stderr, "-", task.Plain(advice.Finding), task.Plain(advice.Remedy))
	}
	fmt.Fprintln(term.Stdout, path)
	return nil
}
