package cli

import (
	"context"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/stdin"
	"github.com/sortie-hpc/sortie/internal/task"
)

// sameStdin reports whether a job of one task, which was given one input, may stand for a run with another.
// What two pipes hold cannot be compared, and a pipe that is merely left open, as by ssh, is no input.
func sameStdin(ctx context.Context, c *client.Client, job *api.Job, first, now *task.Stdin) (bool, error) {
	if job.Counts.Total() != 1 {
		return true, nil
	}
	given := first != nil && !first.Withheld
	if given && first.File != nil && now != nil && now.File != nil && *first.File == *now.File {
		return true, nil
	}
	var read bool
	err := c.EachTask(ctx, job.ID, nil, func(t *api.Task) bool {
		read = slices.ContainsFunc(t.History, func(a api.Attempt) bool { return a.StdinRead > 0 })
		return false
	})
	bothPipes := given && first.File == nil && now != nil && now.File == nil
	switch {
	case job.State != task.Done && bothPipes: // the task runs again, and reads the new one
		return true, err
	case read:
		return false, err
	case job.State == task.Done && given: // it has no use for its input
		return true, err
	default:
		return stdin.ForOtherTasks() == nil, err
	}
}
