package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/server/dashboard"
	"github.com/sortie-hpc/sortie/internal/task"
)

func reportCommand() *cobra.Command {
	var asJSON bool
	var output string
	command := &cobra.Command{
		Use:   "report [FILE.html]",
		Short: "Write where the node-hours went, as one HTML file",
		Long: `Write the timeline, the split of the node-hours and advice, as one HTML file that needs no server.

The file is sortie-report.html unless you name another. It works after the server has gone too.`,
		Example: `  sortie report

  # Report on a run that was given --dir campaign.
  sortie report campaign.html --dir campaign`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				if output = args[0]; filepath.Ext(output) != ".html" {
					return usagef("a report covers every job, and its file's name ends in .html; for another name, give -o %s", plain(output))
				}
			}
			if asJSON && (len(args) > 0 || command.Flags().Changed("output")) {
				return usagef("--json prints the figures and writes no page; leave out the file")
			}
			c, _, err := inspect(command)
			if err != nil {
				return err
			}
			if asJSON {
				report, err := c.Report(command.Context())
				if err != nil {
					return err
				}
				return printJSON(report)
			}
			saved, err := c.Saved(command.Context())
			if err != nil {
				return err
			}
			return writeReport(output, saved)
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "sortie-report.html", "the `FILE` to write; - is stdout")
	command.Flags().BoolVar(&asJSON, "json", false, "print the figures as JSON, and write no page")
	return command
}

func writeReport(path string, saved *api.Saved) error {
	if path == "-" {
		return dashboard.WriteReport(os.Stdout, saved)
	}
	var page bytes.Buffer
	if err := dashboard.WriteReport(&page, saved); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o666); err != nil {
		return usagef("%w; name another file for the report", err)
	}
	total := saved.Report.Total
	fmt.Fprintf(os.Stderr, "Of %.3g node-hours, %.3g were used; start-up took %.3g, gaps %.3g and idle tails %.3g.\n",
		total.Paid, total.Used, total.StartUp, total.Gaps, total.IdleTail)
	if running := saved.Overview.Counts.Running; running > 0 && saved.Overview.Server.PID == 0 {
		fmt.Fprintf(os.Stderr, "There is no server, so that is up to %s, with %s running.\n", saved.Report.To.Format(time.DateTime), task.Plural(running, "task"))
	}
	for _, advice := range saved.Report.Advice {
		fmt.Fprintln(os.Stderr, "-", plain(advice.Finding), plain(advice.Remedy))
	}
	_, err := fmt.Println(path)
	return err
}
