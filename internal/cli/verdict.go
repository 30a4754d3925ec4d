package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// How much is told about a job's failures.
const (
	failuresInFull = 10
	failuresNamed  = 200
	tailLines      = 5
	tailBytes      = 2048
)

// verdict tells of the failed tasks of a job that has ended, and returns its exit code as an error.
// Streamed says that the user has just seen the output of a lone task.
func verdict(ctx context.Context, c *client.Client, job api.Job, streamed bool) error {
	if job.Skipped > 0 {
		notice("skipped %s of %s, whose --creates paths were already made",
			humanize.Comma(int64(job.Skipped)), task.Plural(job.Counts.Total(), "task"))
	}
	if job.State == task.Done {
		return nil
	}
	code, err := exitFailed, error(nil)
	if job.Counts.Failed > failuresInFull {
		err = groupFailures(ctx, c, &job)
	} else {
		code, err = nameFailures(ctx, c, &job, streamed)
	}
	if err != nil {
		return err
	}
	if job.State == task.Canceled {
		notice("job %d was canceled (%s): %s", job.ID, cmp.Or(plain(job.Reason), "some of its tasks were"), summary(job.Counts))
	} else if job.Counts.Total() != 1 {
		notice("%s", summary(job.Counts))
	}
	return exitCode(code)
}

// groupFailures tells of many failures by their causes. It names them too, as a plain run leaves no other list.
func groupFailures(ctx context.Context, c *client.Client, job *api.Job) error {
	var names []string
	err := c.EachTask(ctx, job.ID, []string{string(task.Failed)}, func(t *api.Task) bool {
		names = append(names, taskName(job, t))
		return len(names) < failuresNamed
	})
	if err != nil {
		return err
	}
	if more := job.Counts.Failed - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %s more", humanize.Comma(int64(more))))
	}
	notice("failed: %s", strings.Join(names, ", "))
	why, err := c.Why(ctx, job.ID, "")
	if why.Failures != nil {
		fmt.Fprint(os.Stderr, "sortie: ")
		printFailures(os.Stderr, why.Failures)
	}
	return err
}

// nameFailures describes each failed task, and returns the job's exit code.
func nameFailures(ctx context.Context, c *client.Client, job *api.Job, streamed bool) (code int, err error) {
	code, lone := exitFailed, job.Counts.Total() == 1
	var others []string
	var lastReason string
	err = c.EachTask(ctx, job.ID, []string{string(task.Failed)}, func(t *api.Task) bool {
		// Tasks that never started usually share one long reason.
		repeated := t.Attempts == 0 && t.Reason == lastReason
		if lastReason = t.Reason; repeated {
			others = append(others, taskName(job, t))
			return true
		}
		if lone && t.ExitCode != nil {
			code = cmp.Or(*t.ExitCode, code)
		}
		notice("%s", describeFailure(job, t))
		if !lone || !streamed {
			printTail(ctx, c, task.ID{Job: job.ID, Ordinal: t.Ordinal}, 0, os.Stderr)
		}
		return true
	})
	if others != nil {
		notice("also failed: %s", strings.Join(others, ", "))
	}
	return code, err
}

// taskName is how `logs` and `cancel` take the task.
func taskName(job *api.Job, t *api.Task) string {
	if t.Name != job.Name {
		return fmt.Sprintf("%s:%d", plain(t.Name), t.Index)
	}
	return fmt.Sprint(t.Index)
}

func describeFailure(job *api.Job, t *api.Task) string {
	text := "task " + taskName(job, t)
	if t.Item != "" && t.Item != fmt.Sprint(t.Index) {
		text += " (" + shorten(plain(t.Item), 80) + ")"
	} else if t.Item == "" && t.Name == job.Name && job.Counts.Total() == 1 {
		text = "the task"
	}
	text += " failed"
	if len(t.Hosts) == 1 && !strings.Contains(t.Reason, "on "+t.Hosts[0]) {
		text += " on " + t.Hosts[0]
	}
	if t.Attempts > 1 {
		text += fmt.Sprintf(", in each of %d attempts", t.Attempts)
	}
	return located(t.Location, text+": "+plain(t.Reason))
}

// located puts an item's file and line before what is said of it, where editors find them.
func located(location, text string) string {
	if location == "" {
		return text
	}
	return plain(location) + ": " + text
}

func printTail(ctx context.Context, c *client.Client, id task.ID, attempt int, to io.Writer) {
	var stderr bytes.Buffer
	// Whatever keeps it from being read whole, what was read is worth showing.
	_ = c.ReadOutput(ctx, id, client.OutputQuery{Attempt: attempt, Tail: tailBytes}, io.Discard, &stderr)
	lines := strings.FieldsFunc(task.WithoutEscapes(stderr.String()), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range lines[max(len(lines)-tailLines, 0):] {
		fmt.Fprintln(to, "    |", plain(line))
	}
}

func summary(counts task.Counts) string {
	parts := []string{fmt.Sprintf("%s of %s done", humanize.Comma(int64(counts.Done)), task.Plural(counts.Total(), "task"))}
	for _, part := range []struct {
		count int
		state task.State
	}{{counts.Failed, task.Failed}, {counts.Canceled, task.Canceled}, {counts.Running, task.Running}, {counts.Waiting, task.Waiting}} {
		if part.count > 0 {
			parts = append(parts, fmt.Sprintf("%s %s", humanize.Comma(int64(part.count)), part.state))
		}
	}
	return strings.Join(parts, ", ")
}
