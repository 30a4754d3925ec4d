package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func statusCommand() *cobra.Command {
	var asJSON, watch bool
	var states []string
	command := &cobra.Command{
		Use:   "status [JOB]",
		Short: "Show the jobs, or one job",
		Long: `Show the jobs, or one job by its id or name.

With no server it shows what the directory holds. Without a JOB it then exits with 1,
as it does while the disk of the cluster's directory is full.

--watch keeps it up to date, until Ctrl-C or the end of JOB. Into a pipe or a file it prints changes.`,
		Example:           "  sortie status\n  sortie status sweep --json\n  sortie status --watch",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			if watch {
				target, err := find(command)
				if err != nil {
					return err
				}
				defer target.Close()
				return (&watcher{target: target, job: strings.Join(args, ""), states: states, asJSON: asJSON}).watch(command.Context())
			}
			if len(args) == 0 {
				return showCluster(command, states, asJSON)
			}
			_, job, err := inspectJob(command, args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(job)
			}
			printNotices([]api.Job{job}, nil)
			defer printAdvice(os.Stdout, job.Advice)
			return printJobs([]api.Job{job})
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().BoolVarP(&watch, "watch", "w", false, "keep it up to date")
	addStateFlag(command, &states)
	return command
}

func showCluster(command *cobra.Command, states []string, asJSON bool) error {
	c, absent, err := inspect(command)
	if err != nil {
		return err
	}
	status, err := c.Status(command.Context())
	if err != nil {
		return err
	}
	status.Jobs = inStates(status.Jobs, states)
	stuck := absent
	if status.Storage != nil && status.Storage.State == api.StorageFull {
		stuck = errors.New("the cluster starts no task until its disk has room")
	}
	if asJSON {
		return cmp.Or(printJSON(status), stuck)
	}
	if absent == nil {
		fmt.Printf("The server is on %s (pid %d, sortie %s).\n", plain(status.Server.Host), status.Server.PID, status.Server.Version)
	}
	for _, text := range status.Notices {
		fmt.Println("Note:", plain(text))
	}
	printNotices(status.Jobs, status.Notices)
	if status.SiteChanged {
		fmt.Println("Note:", siteChanged)
	}
	if len(status.Jobs) == 0 {
		fmt.Println("There are no jobs.")
		return stuck
	}
	return cmp.Or(printJobs(status.Jobs), stuck)
}

// printNotices prints those of the jobs under way that the cluster's own have not given.
func printNotices(jobs []api.Job, given []string) {
	for _, job := range jobs {
		for _, text := range job.Notices {
			if job.Ended == nil && !slices.Contains(given, text) {
				fmt.Printf("Note: in job %d, %s\n", job.ID, plain(text))
			}
		}
	}
}

func inStates(jobs []api.Job, states []string) []api.Job {
	return slices.DeleteFunc(jobs, func(job api.Job) bool { return states != nil && !slices.Contains(states, string(job.State)) })
}

// longestName keeps one long name from widening every row.
const longestName = 32

func printJobs(jobs []api.Job) error {
	t := newTable("JOB", "NAME", "STATE", "WAITING", "RUNNING", "DONE", "FAILED", "CANCELED", "TIME", "RATE", "LEFT", "NOTE")
	for _, job := range jobs {
		c, end := job.Counts, cmp.Or(job.Ended, new(time.Now()))
		t.row(job.ID, shorten(job.Name, longestName), job.State, c.Waiting, c.Running, c.Done, c.Failed, c.Canceled, task.FormatDuration(end.Sub(job.Submitted)),
			formatRate(job.Rate), formatLeft(&job), cmp.Or(job.Reason, describeReady(job.Services)))
	}
	defer printPages(jobs)
	return t.flush()
}
