package plan

import (
	"bufio"
	"fmt"
	"io"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Print writes the commands that a job would run, as a shell script. A comment says why each task with results runs.
// Elsewhere says that the cluster is behind ssh, so that nothing can be said of the job's files.
func Print(to io.Writer, submission *task.Submission, setting Setting, elsewhere bool) error {
	p, out := newPlanner(submission, setting), bufio.NewWriter(to)
	submission = p.submission
	for i := range submission.Batches {
		batch := &submission.Batches[i]
		step := &submission.Steps[batch.Step]
		if step.Name != "" {
			fmt.Fprintln(out, "# step", strconv.Quote(step.Name))
		}
		if late := step.Late; late != nil && (elsewhere || !p.readList(batch.Step)) {
			fmt.Fprintf(out, "# its tasks will come from %q, which step %q makes\n",
				late.File, submission.Steps[late.Maker].Name)
			continue
		}
		if elsewhere && len(step.Creates) > 0 {
			fmt.Fprintln(out, "# the results are on other machines, which will skip the tasks that are up to date")
		}
		skipped := 0
		err := p.visit(batch, func(_ int, o *outcome) error {
			switch {
			case elsewhere || len(step.Creates) == 0:
			case o.fate < undecided:
				skipped++
				return nil
			case o.fate == undecided:
				fmt.Fprintln(out, "# runs only if", task.Plain(o.Reason))
			default:
				fmt.Fprintln(out, "# runs because", task.Plain(o.Reason))
			}
			_, err := fmt.Fprintln(out, o.command)
			return err
		})
		if err != nil {
			return err
		}
		if skipped > 0 {
			fmt.Fprintf(out, "# up to date: %s of %s\n", term.Count(skipped), task.Plural(batch.Len(step), "task"))
		}
	}
	return out.Flush()
}
