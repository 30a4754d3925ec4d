package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/correction"
	"github.com/sortie-hpc/sortie/internal/task/items"
)

func correctable(ctx context.Context, c *client.Client, job *api.Job) correction.Job {
	eachTask := func(visit func(*api.Task) bool) error { return c.EachTask(ctx, job.ID, nil, visit) }
	return correction.Job{Job: *job, EachTask: eachTask}
}

// retryInput says where a retry takes its values from. The zero value reads the job's own files again.
type retryInput struct {
	flag, path string // of a file that is given in place of the job's own
	keep       bool
}

func (in *retryInput) addFlags(command *cobra.Command) {
	flags := []string{task.Rows.Flag(), task.Lines.Flag(), task.Commands.Flag()}
	for _, flag := range flags {
		command.Flags().Var(parsed{"FILE", func(path string) error {
			in.flag, in.path = flag, path
			return nil
		}}, flag, "take the tasks' values from this corrected copy of the job's --"+flag+" file")
	}
	command.Flags().BoolVar(&in.keep, "keep-input", false, "keep the tasks' values, and do not read the job's files")
	command.MarkFlagsMutuallyExclusive(append(flags, "keep-input")...)
}

func (in *retryInput) read(ctx context.Context, c *client.Client, job *api.Job) (r correction.Revision, _ error) {
	if in.keep {
		return r, nil
	}
	inputs, err := c.Inputs(ctx, job.ID)
	switch {
	case err != nil:
	case in.flag == "":
		r, err = correctable(ctx, c, job).Reread(inputs)
	default:
		r, err = in.replace(correctable(ctx, c, job), inputs)
	}
	if err == nil && r.Conflict != nil {
		err = usageError{r.Conflict}
	}
	return r, err
}

func (in *retryInput) replace(job correction.Job, inputs api.Inputs) (none correction.Revision, _ error) {
	if len(inputs.Steps) == 0 {
		return none, usagef("these tasks were not made from a file; leave out --%s", in.flag)
	}
	input := &inputs.Steps[0]
	if input.Step.Name != "" { // only a workflow's steps have names
		return none, usagef("job %d is a workflow; correct its steps' files in their places, and leave out --%s",
			job.ID, in.flag)
	}
	if own := input.Step.Source.Flag(); own != in.flag {
		return none, usagef("these tasks were made by --%s; give that in place of --%s", own, in.flag)
	}
	file, err := items.Open(in.path, "", os.Stdin)
	if err != nil {
		return none, usageError{err}
	}
	return job.Replace(input, file)
}

// explain says on stderr where the values of a retry came from.
func (in *retryInput) explain(revision correction.Revision, retried api.Retried) {
	for _, text := range revision.Notices {
		notice("%s", text)
	}
	var files []string
	for _, origin := range revision.Origins {
		files = append(files, origin.Name)
	}
	slices.Sort(files)
	switch {
	case in.flag != "" && retried.Corrected == 0:
		notice("%s has the same values for them as before", in.path)
	case in.flag == "" && retried.Corrected > 0:
		notice("the corrected values are from %s", strings.Join(slices.Compact(files), " and "))
	}
}

// describeRetried says what a retry did.
func describeRetried(retried api.Retried, job task.JobID) string {
	text := fmt.Sprintf("%s of job %d will run again", task.Plural(retried.Tasks, "task"), job)
	if retried.Corrected > 0 {
		text += fmt.Sprintf(", %s with corrected values", humanize.Comma(int64(retried.Corrected)))
	}
	return text
}
