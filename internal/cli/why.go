package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// How much of a long story is told.
const (
	groupsShown   = 5
	attemptsShown = 20
)

func whyCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "why JOB [INDEX]",
		Short: "Say why a job or a task waits or has failed, and what to do next",
		Long: `Say why a job or a task waits or has failed, and what to do next.

A job's failures are grouped by cause. For a task, each attempt is listed, with where it ran
and how it ended. In a workflow, name a task as STEP:INDEX, or as STEP if it has one task.`,
		Example:           "  sortie why sweep\n  sortie why sweep 17",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			c, absent, err := inspect(command)
			if err != nil {
				return err
			}
			job, err := c.Job(command.Context(), args[0])
			if err != nil {
				return err
			}
			name := strings.Join(args[1:], "")
			why, err := c.Why(command.Context(), job.ID, name)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(why)
			}
			printReason(os.Stdout, &job, name, &why, absent == nil)
			if t := why.Task; t != nil && len(t.History) > 0 {
				if err := printAttempts(t); err != nil {
					return err
				}
				if t.History[len(t.History)-1].Cause != task.Succeeded {
					printTail(command.Context(), c, task.ID{Job: job.ID, Ordinal: t.Ordinal}, len(t.History), os.Stdout)
				}
			}
			printFailures(os.Stdout, why.Failures)
			printAdvice(os.Stdout, why.Advice)
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

var stateVerbs = map[task.State]string{
	task.Waiting: "waits", task.Running: "is running", task.Done: "is done", task.Failed: "failed", task.Canceled: "was canceled",
}

// printReason speaks of a job, or with a name of one of its tasks.
func printReason(to io.Writer, job *api.Job, name string, why *api.Why, live bool) {
	subject := fmt.Sprint("Job ", job.ID)
	if name != "" {
		subject = fmt.Sprintf("Task %s of job %d", name, job.ID)
	}
	if job.Name != "" {
		subject += " (" + job.Name + ")"
	}
	if why.Task != nil && why.Task.Location != "" {
		subject += ", from " + why.Task.Location + ","
	}
	verb := stateVerbs[why.State]
	if why.State == task.Running && !live {
		verb = "was running"
	}
	fmt.Fprintln(to, plain(subject+" "+verb+": "+why.Reason))
}

func printAdvice(to io.Writer, advice string) {
	if advice != "" {
		fmt.Fprintln(to, "Next:", plain(advice))
	}
}

func printAttempts(t *api.Task) error {
	out := newTable("ATTEMPT", "HOSTS", "STARTED", "TIME", "MEMORY", "EXIT", "ENDING")
	for i := max(len(t.History)-attemptsShown, 0); i < len(t.History); i++ {
		a := &t.History[i]
		out.row(i+1, shorten(strings.Join(a.Hosts, ","), 30), a.Started.Local().Format(time.Stamp), task.FormatDuration(a.Ended.Sub(a.Started)),
			formatPeak(a.PeakMem), optional(a.ExitCode, strconv.Itoa), cmp.Or(a.Reason, "it succeeded"))
	}
	return out.flush()
}

func printFailures(to io.Writer, failures *api.Failures) {
	if failures == nil {
		return
	}
	heading := task.Plural(failures.Failed, "failure")
	if failures.Examined < failures.Failed {
		heading = fmt.Sprintf("A sample of %s of the %s", humanize.Comma(int64(failures.Examined)), heading)
	}
	fmt.Fprintln(to, heading+", by cause:")
	left := failures.Examined
	for _, group := range failures.Groups[:min(len(failures.Groups), groupsShown)] {
		var names []string
		for _, example := range group.Tasks {
			names = append(names, example.Name)
		}
		if left -= group.Count; group.Count > len(names) {
			names = append(names, "…")
		}
		fmt.Fprintln(to, plain(fmt.Sprintf("  %s (%s): %s", task.Plural(group.Count, "task"), strings.Join(names, ", "), group.Reason)))
		if !strings.Contains(group.Reason, group.Message) {
			fmt.Fprintln(to, "    |", plain(group.Message))
		}
		if group.Item != "" {
			input := fmt.Sprintf("task %s has the input: %s", names[0], shorten(group.Item, 80))
			fmt.Fprintln(to, "   ", located(group.Location, plain(input)))
		}
	}
	if left > 0 {
		fmt.Fprintf(to, "  %s in %s\n", task.Plural(left, "task"), task.Plural(len(failures.Groups)-groupsShown, "other way"))
	}
}
