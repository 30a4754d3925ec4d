package cli

import (
	"context"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
)

// judgeSubmitted waits for the jobs that a run's tasks have handed to its embedded cluster with `submit`, and
// fails if one did. That cluster ends with the run, so nobody else would hear of it.
func judgeSubmitted(ctx context.Context, c *client.Client, own task.JobID, began time.Time) (outcome error) {
	for last := own; ; {
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		before := last
		for _, job := range status.Jobs {
			// An attached job has a client to judge it.
			if job.ID <= last || job.Submitted.Before(began) || job.Attached {
				continue
			}
			last = job.ID
			if !job.State.Final() {
				notice("waiting for job %d, which a task has submitted", job.ID)
			}
			for err == nil && !job.State.Final() {
				job, err = c.Await(ctx, job.ID)
			}
			if err != nil {
				return err
			}
			if job.Counts.Failed > 0 {
				notice("job %d, which a task has submitted, failed", job.ID)
				_ = verdict(ctx, c, job, false) // it names the failures, and the code is not this run's own
				outcome = exitCode(exitFailed)
			}
		}
		if last == before { // those jobs have submitted no more
			return outcome
		}
	}
}
