package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/stdin"
	"github.com/sortie-hpc/sortie/internal/task"
)

// watchedReader notes that a list or a workflow has come from the standard input.
type watchedReader struct {
	io.Reader
	used bool
}

func (r *watchedReader) Read(into []byte) (int, error) {
	r.used = true
	return r.Reader.Read(into)
}

// describeStdin says what a submission's tasks get of the standard input. Only `run` stays to pass it on.
func describeStdin(submission *task.Submission, stays bool) *task.Stdin {
	if tasks, _ := size(submission); tasks == 1 && stays {
		return stdin.ForLoneTask()
	}
	return stdin.ForOtherTasks()
}

// serveStdin passes the standard input to a job until ctx ends. Call what it returns when the job has ended.
// A job that is resumed without its command has no submission, and gets nothing.
func serveStdin(ctx context.Context, c *client.Client, job task.JobID, submission *task.Submission) func() error {
	if submission == nil {
		go stdin.NewSource(nil).Serve(ctx, c, job)
	}
	if submission == nil || submission.Job.Stdin == nil || submission.Job.Stdin.Withheld {
		return func() error { return nil }
	}
	source := stdin.NewSource(submission.Job.Stdin)
	go source.Serve(ctx, c, job)
	return func() error {
		var read int64
		err := c.EachTask(ctx, job, nil, func(t *api.Task) bool {
			if len(t.History) > 0 {
				read = t.History[len(t.History)-1].StdinRead
			}
			return false
		})
		if err = errors.Join(err, source.Finish(read)); err != nil {
			return fmt.Errorf("cannot leave the standard input where the task stopped reading: %w", err)
		}
		return nil
	}
}
