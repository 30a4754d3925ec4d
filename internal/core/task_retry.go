package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// Retry reopens tasks that have failed or were canceled, and whatever was canceled because of them.
func (js *Jobs) Retry(id task.JobID, request api.Retry) (api.Retried, error) {
	j := js.table.byID[id]
	if err := js.checkRetry(j, &request); err != nil {
		return api.Retried{}, err
	}
	r := &reopened{
		Job: id, Failed: request.Failed, Canceled: request.Canceled, Change: request.Change,
		Attached: request.Attach, Tasks: request.Tasks, Origins: request.Origins, StepChanges: request.StepChanges,
	}
	cursor, before, lists := len(j.Finished), j.unfinished(), describeLists(j)
	if len(r.Tasks) > 0 && !slices.ContainsFunc(r.Tasks, func(o task.Ordinal) bool { return r.takes(j.Phases[o]) }) {
		return api.Retried{Cursor: cursor}, nil
	}
	if err := js.addCorrections(j, r, request.Corrections); err != nil {
		return api.Retried{}, err
	}
	// A waiting task whose needs change belongs in another queue.
	changesQueue := func(c task.Correction) bool {
		return (c.Needs != nil || len(j.Overruns) > 0) && !final(j.Phases[c.Ordinal])
	}
	requeue := slices.ContainsFunc(r.Corrections, changesQueue)
	js.out.record(Record{Reopened: r})
	if requeue {
		js.queues.requeue(j)
	}
	stopOutdated(j, js.out)
	j.dormant = false
	js.queues.unpark(j)
	retried := api.Retried{Cursor: cursor, Tasks: j.unfinished() - before, Corrected: len(r.Corrections)}
	for _, l := range describeLists(j) {
		if l.State == task.Waiting && !slices.Contains(lists, l) {
			retried.Lists = append(retried.Lists, l.File)
		}
	}
	return retried, nil
}

func (js *Jobs) checkRetry(j *job, request *api.Retry) error {
	if err := cmp.Or(js.checkChange(request.Change), checkOrdinals(j, request.Tasks...)); err != nil {
		return err
	}
	for _, change := range sorted.Values(request.StepChanges) {
		if err := js.checkChange(change); err != nil {
			return err
		}
	}
	for first, origin := range request.Origins {
		if origin == nil || first < 0 || first >= len(j.Phases) || j.batchOf(task.Ordinal(first)).First != first {
			return fmt.Errorf("task %d of job %d is not the first that comes from a file", first, j.ID)
		}
		b := j.batchOf(task.Ordinal(first))
		if err := origin.Validate(b.InputLen(j.Steps[b.Step])); err != nil {
			return err
		}
	}
	if j.Spec.Python != nil && (j.Attached || lacksArguments(j)) {
		return fmt.Errorf("job %d belongs to a Python executor, whose futures have their results; "+
			"submit the calls again", j.ID)
	}
	if j.CancelReason != "" && !j.over() {
		return fmt.Errorf("job %d is still being canceled; try again when `sortie wait %[1]d` returns", j.ID)
	}
	return nil
}

// takes reports whether a retry reopens the tasks that are in some phase.
func (r *reopened) takes(p phase) bool {
	return (p == failed && r.Failed) || (p == stopped && r.Canceled) || p == unplaced
}

// addCorrections checks a retry's corrections, and adds to its record those for the tasks that are still to run.
// A task that keeps its outcome also keeps the values that gave that outcome.
func (js *Jobs) addCorrections(j *job, r *reopened, corrections []task.Correction) (err error) {
	named := slices.Sorted(slices.Values(r.Tasks))
	templates := make([]*template.Template, len(j.Steps))
	for _, c := range corrections {
		if err := checkOrdinals(j, c.Ordinal); err != nil {
			return err
		}
		p, position := j.Phases[c.Ordinal], j.batchOf(c.Ordinal).Step
		_, isNamed := slices.BinarySearch(named, c.Ordinal)
		if reopens := r.takes(p) && (isNamed || len(named) == 0); final(p) && p != skipped && !reopens {
			continue
		}
		if templates[position] == nil {
			templates[position], err = template.Compile(j.Steps[position])
		}
		if err != nil {
			return err
		}
		if err := js.checkCorrection(j, c, templates[position]); err != nil {
			return fmt.Errorf("cannot correct task %s: %w", j.taskName(c.Ordinal), err)
		}
		r.Corrections = append(r.Corrections, c)
	}
	return nil
}

func (js *Jobs) checkCorrection(j *job, c task.Correction, command *template.Template) error {
	b := j.batchOf(c.Ordinal)
	item := j.itemOf(b, c.Ordinal)
	switch {
	case j.Phases[c.Ordinal] == sent:
		return fmt.Errorf("it is on a worker with its old values; try again when `sortie wait %d` returns", j.ID)
	case len(c.Values) != len(item.Values):
		return fmt.Errorf("it takes %s, not %d", task.Plural(len(item.Values), "value"), len(c.Values))
	case c.Needs == nil && b.NeedsOf != nil:
		return fmt.Errorf("the resources of job %d come from its items; "+
			"repeat its command as `sortie run --resume-failed`", j.ID)
	}
	_, expandErr := command.Expand(task.Item{Index: item.Index, Values: c.Values})
	needs := cmp.Or(c.Needs, &task.Needs{})
	return cmp.Or(js.pools.Check(needs.Pool), c.Validate(), js.resources.check(needs.Uses), expandErr)
}

// correctedRows lists the positions of a batch's lines or rows of which some task has been corrected.
func (j *job) correctedRows(b *batch) []int {
	rows := map[int]bool{}
	for o := range j.Corrected {
		if position := int(o) - b.First; position >= 0 && position < b.Count {
			rows[b.items.InputAt(position)] = true
		}
	}
	return slices.Sorted(maps.Keys(rows))
}

func (t *jobTable) applyReopened(r *reopened) {
	j := t.byID[r.Job]
	j.EndedAs = ""
	if j.over() {
		j.Attached = r.Attached
	}
	for _, c := range r.Corrections {
		put(&j.Corrected, c.Ordinal, c.Values)
		j.forgetOverruns(c.Ordinal)
		if c.Needs != nil {
			put(&j.Changed, c.Ordinal, *c.Needs)
		}
	}
	for first, origin := range r.Origins {
		// The digest no longer holds, because the tasks that are not retried keep their old values.
		replaced := *origin
		replaced.Digest = ""
		j.batchOf(task.Ordinal(first)).setOrigin(&replaced)
	}
	j.eachTask(r.Tasks, func(b *batch, o task.Ordinal) {
		if r.takes(j.Phases[o]) {
			if change := cmp.Or(r.StepChanges[b.Step], r.Change); change != (task.Change{}) {
				put(&j.Changed, o, j.statedNeeds(b, o).With(change))
			}
			j.forgetAvailable(o)
			t.move(j, b, o, blocked)
		}
	})
	t.reopenLists(j, r)
	j.revision++
	if j.counts[unplaced] == 0 {
		j.Unfit = nil
	}
	if r.Canceled || j.counts[stopped] == 0 {
		j.CancelReason = ""
	}
	// Dependencies point to earlier tasks and jobs, so one pass in order revives all that should be revived.
	affected := map[task.JobID]*job{}
	// A failure has canceled no job that waits only for the end of another.
	gatherDependents(j, affected, func(later, earlier *job) bool { return slices.Contains(later.after, earlier) })
	t.review.addJobs(sorted.Where(affected, func(later *job) bool { return later == j || later.CancelReason == "" })...)
	t.review.retrying = true
	t.reviewAll()
	t.repeatStepsAfterAny(j)
	for _, later := range sorted.Values(affected) {
		t.reviveServices(later)
	}
	t.reviewAll()
	t.review.retrying = false
	for _, reopened := range sorted.Values(affected) { // what waits for the mere end of these waits again
		t.review.addJobs(reopened.dependents...)
	}
}

// gatherDependents finds a job, and the jobs that wait for it however indirectly, through the waits that count.
func gatherDependents(j *job, found map[task.JobID]*job, counts func(later, earlier *job) bool) {
	found[j.ID] = j
	for _, later := range j.dependents {
		if found[later.ID] == nil && counts(later, j) {
			gatherDependents(later, found, counts)
		}
	}
}
