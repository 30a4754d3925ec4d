package cli

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// listing prints tasks one at a time, as a job may have more than fit in memory.
type listing struct {
	add    func(*api.Task)
	finish func() error
}

func tasksCommand() *cobra.Command {
	var asJSON, asCSV bool
	var states []string
	command := &cobra.Command{
		Use:   "tasks JOB",
		Short: "List a job's tasks, with how each went",
		Long: `List a job's tasks: the state of each, where and how long it ran, what it used, and why it failed.

It works with no server too.`,
		Example: `  sortie tasks sweep --state failed

  # Make a table for a spreadsheet.
  sortie tasks sweep --csv > sweep.csv`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			if asJSON && asCSV {
				return usagef("give --json or --csv, not both")
			}
			c, job, err := inspectJob(command, args[0])
			if err != nil {
				return err
			}
			var list listing
			switch {
			case asJSON:
				list = listAsJSON()
			case asCSV:
				list = listAsCSV()
			default:
				list = listAsTable(&job)
			}
			err = c.EachTask(command.Context(), job.ID, states, func(t *api.Task) bool {
				list.add(t)
				return true
			})
			return errors.Join(err, list.finish())
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON, with every attempt")
	command.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	addStateFlag(command, &states)
	return command
}

func listAsJSON() listing {
	out, separator := bufio.NewWriter(os.Stdout), ""
	encoder := newJSONEncoder(out)
	fmt.Fprint(out, "[")
	return listing{
		add: func(t *api.Task) {
			fmt.Fprint(out, separator)
			_, separator = encoder.Encode(t), "," // Flush has the error
		},
		finish: func() error {
			fmt.Fprintln(out, "]")
			return out.Flush()
		},
	}
}

// usage returns the last attempt's use of CPU and memory, if the task has its outcome.
func usage(t *api.Task) (attempt api.Attempt, known bool) {
	if len(t.History) == 0 || !t.State.Final() {
		return attempt, false
	}
	return t.History[len(t.History)-1], true
}

func optional[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

func listAsTable(job *api.Job) listing {
	out := newTable("TASK", "STATE", "EXIT", "TRIES", "HOSTS", "TIME", "CPU", "MEMORY", "ITEM", "REASON")
	return listing{finish: out.flush, add: func(t *api.Task) {
		var cpu, mem string
		if last, known := usage(t); known {
			cpu, mem = task.FormatDuration(time.Duration(last.CPUSeconds*float64(time.Second))), formatPeak(last.PeakMem)
		}
		took := optional(t.Started, func(started time.Time) string {
			return task.FormatDuration(cmp.Or(t.Ended, new(time.Now())).Sub(started))
		})
		if t.Address != "" {
			t.Reason = "it is ready at " + t.Address
		}
		if t.State == task.Failed {
			t.Reason = located(t.Location, t.Reason)
		}
		out.row(taskName(job, t), t.State, optional(t.ExitCode, strconv.Itoa), t.Attempts,
			shorten(strings.Join(t.Hosts, ","), 30), took, cpu, mem, shorten(t.Item, 40), t.Reason)
	}}
}

func listAsCSV() listing {
	out := csv.NewWriter(os.Stdout)
	cell := inert
	if term.IsTerminal(int(os.Stdout.Fd())) { // a file gets the items as they are
		cell = func(text string) string { return inert(plain(text)) }
	}
	// Error has the first failure.
	_ = out.Write([]string{
		"index", "name", "state", "exit_code", "attempts", "hosts", "started", "ended", "reason", "item",
		"cpu_seconds", "peak_mem", "location",
	})
	stamp := func(t time.Time) string { return t.Format(time.RFC3339Nano) }
	return listing{
		add: func(t *api.Task) {
			var cpu, mem string
			if last, known := usage(t); known {
				cpu, mem = strconv.FormatFloat(last.CPUSeconds, 'f', 3, 64), fmt.Sprint(last.PeakMem)
			}
			_ = out.Write([]string{
				fmt.Sprint(t.Index), cell(t.Name), string(t.State), optional(t.ExitCode, strconv.Itoa), strconv.Itoa(t.Attempts),
				cell(strings.Join(t.Hosts, " ")), optional(t.Started, stamp), optional(t.Ended, stamp), cell(t.Reason), cell(t.Item), cpu, mem,
				cell(t.Location),
			})
		},
		finish: func() error {
			out.Flush()
			return out.Error()
		},
	}
}

// inert keeps a spreadsheet from taking text for a formula.
func inert(text string) string {
	if _, err := strconv.ParseFloat(text, 64); err != nil && strings.IndexAny(strings.TrimLeft(text, " "), "=+-@\t\r") == 0 {
		return "'" + text
	}
	return text
}
