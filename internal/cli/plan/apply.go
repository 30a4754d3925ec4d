package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/term"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

const (
	// maxPlanned and maxLineBytes keep a submission small. Workers decide about the tasks beyond them.
	maxPlanned   = 2_000_000
	maxLineBytes = 128 << 20
	// quietLook is how long a look at the results may take before the user is told of it.
	quietLook = 3 * time.Second
)

// Apply adds to a submission the tasks that are up to date, the lists that will stay as they are, and for each step why
// other tasks must run again.
func Apply(submission *task.Submission, setting Setting) error {
	defer time.AfterFunc(quietLook, func() { term.Notice("checking which results are up to date") }).Stop()
	p := newPlanner(submission, setting)
	found, planned, lineBytes := map[int][]task.UpToDate{}, 0, 0
	for i := range submission.Batches {
		if !p.readList(submission.Batches[i].Step) {
			continue
		}
		batch := &p.submission.Batches[i]
		step := &p.submission.Steps[batch.Step]
		count := batch.Len(step)
		var outdated tally
		note := func(position int, o *outcome) error {
			lineBytes += len(o.Making.LastLine)
			if o.fate == upToDate && lineBytes <= maxLineBytes {
				found[batch.Step] = append(found[batch.Step],
					task.UpToDate{Ordinal: task.Ordinal(position), Version: o.Version, Making: o.Making})
			}
			outdated.add(o)
			return nil
		}
		var err error
		switch {
		case len(step.Creates) == 0 && count > 0:
			p.assume(batch.Step, runs)
		case planned+count > maxPlanned || (count > 0 && !p.mayHaveRecords(batch)):
			p.assume(batch.Step, undecided)
		default:
			err = p.visit(batch, note)
		}
		if err != nil {
			return err
		}
		if outdated.count > 0 {
			submission.Job.Outdated = append(submission.Job.Outdated, outdated.describe(step, count))
		}
		planned += count
	}
	submission.Listed = p.listed
	submission.UpToDate = p.giveOrdinals(submission, found)
	return nil
}

// giveOrdinals takes the tasks of each step by their position in it.
func (p *planner) giveOrdinals(submitted *task.Submission, found map[int][]task.UpToDate) (all []task.UpToDate) {
	var first task.Ordinal
	for _, batch := range submitted.BatchesByOrdinal() {
		for _, t := range found[batch.Step] {
			t.Ordinal += first
			all = append(all, t)
		}
		first += task.Ordinal(batch.Len(&p.submission.Steps[batch.Step]))
	}
	return all
}

// mayHaveRecords spares the first run of a campaign a look at each of its results.
func (p *planner) mayHaveRecords(batch *task.Batch) bool {
	for first := range template.Tasks(&p.submission.Steps[batch.Step], batch, template.UpTo(1)) {
		return p.filesOf(&first.Command).HasFolder(first.Creates[0])
	}
	return false
}

// tally counts the tasks of a step that have results and run even so.
type tally struct {
	count  int
	reason string // of the first
}

func (t *tally) add(o *outcome) {
	if o.fate == runs && !o.Absent {
		t.count++
		t.reason = cmp.Or(t.reason, o.Reason)
	}
}

func (t *tally) describe(step *task.Step, total int) string {
	text := "the task runs again because "
	switch {
	case t.count > 1:
		text = fmt.Sprintf("%s of %s run again, the first because ", term.Count(t.count), task.Plural(total, "task"))
	case total > 1:
		text = fmt.Sprintf("1 of %s runs again because ", task.Plural(total, "task"))
	}
	if step.Name != "" {
		text = "step " + step.Name + ": " + text
	}
	return task.Plain(text + t.reason)
}
