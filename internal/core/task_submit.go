package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Submit creates a job, or adds tasks to an open job. A submission that was seen before changes nothing.
func (js *Jobs) Submit(sub *task.Submission) (task.JobID, error) {
	j := js.table.byClient[sub.Client]
	if j != nil && sub.Seq <= j.Seq {
		return j.ID, nil
	}
	if err := js.checkSubmission(j, sub); err != nil {
		return 0, err
	}
	id := js.table.last + 1
	if j != nil {
		id = j.ID
	}
	kept := js.segments.storeValues(id, *sub)
	kept.Listed, kept.UpToDate = nil, nil
	js.out.record(Record{Submitted: &submitted{Submission: kept}})
	for i := 0; j == nil && i < len(sub.Listed); i++ {
		first := len(js.table.byID[id].Phases)
		js.out.record(Record{Grown: &grown{Job: id, First: first, Listed: true, Growth: sub.Listed[i]}})
	}
	if j == nil && len(sub.UpToDate) > 0 {
		js.skipUpToDate(id, sub.UpToDate)
	}
	return id, nil
}

func (js *Jobs) checkSubmission(j *job, sub *task.Submission) error {
	for i := range sub.Steps { // a job that is missing here has been forgotten, and so has ended
		if ids := sub.Steps[i].AfterAnyJobs; len(ids) > 0 && (j == nil || slices.Max(ids) >= j.ID) {
			return errors.New("a step can wait only for earlier jobs, and only if it is added to an open job")
		}
	}
	switch {
	case j != nil && !j.Open:
		return fmt.Errorf("job %d takes no more tasks: %s", j.ID, cmp.Or(j.CancelReason, "it is closed"))
	case j != nil && sub.Seq != j.Seq+1:
		return fmt.Errorf("submission %d of job %d came before submission %d", sub.Seq, j.ID, j.Seq+1)
	case j != nil:
		return sub.Validate(j.Steps, len(j.Phases))
	case sub.Job == nil || sub.Seq != 0:
		return errors.New("this cluster has no job of this client; it may have been forgotten")
	}
	if err := sub.Validate(nil, 0); err != nil {
		return err
	}
	filled, err := sub.Filled()
	if err == nil && len(sub.Listed) > 0 {
		err = filled.Validate(nil, 0)
	}
	if err != nil {
		return err
	}
	if err := checkUpToDate(sub, filled.Steps); err != nil {
		return err
	}
	if _, err := strconv.ParseUint(sub.Job.Name, 10, 32); err == nil {
		return fmt.Errorf("the name %s would be taken for a job's id; add a letter to it", sub.Job.Name)
	}
	for _, id := range slices.Concat(sub.Job.After, sub.Job.AfterAny) {
		if js.table.byID[id] == nil {
			return &NoJobError{fmt.Sprint(id)}
		}
	}
	for i := range filled.Batches {
		if err := js.checkFit(&filled.Batches[i], &filled.Steps[filled.Batches[i].Step]); err != nil {
			return err
		}
	}
	return nil
}

// NoFitError refuses a task that none of a fixed set of workers could ever hold.
type NoFitError struct {
	Task     string
	Obstacle string
}

func (e *NoFitError) Error() string { return e.Task + " can never run: " + e.Obstacle }

func (js *Jobs) checkFit(b *task.Batch, step *task.Step) error {
	for variant, needs := range b.Needs {
		if err := js.pools.Check(needs.Pool); err != nil {
			return err
		}
		if err := js.resources.check(needs.Uses); err != nil {
			if position := b.FirstWith(variant); position >= 0 && position < b.Len(step) {
				return fmt.Errorf("%s%w", b.LineOf(position), err)
			}
			return err
		}
		if !js.server.Fixed || (b.Len(step) == 0 && step.Late == nil) {
			continue
		}
		obstacle := js.lastingObstacle(needs, step)
		if obstacle == "" {
			continue
		}
		needs.MinTime = 0
		if step.Checkpoint.Signal != 0 && js.lastingObstacle(needs, step) == "" {
			lead := task.FormatDuration(step.Checkpoint.Before)
			obstacle += fmt.Sprintf(", and its checkpoint signal is due %s before the end", lead)
		}
		which, position := "the task", b.FirstWith(variant)
		if position >= 0 {
			which = fmt.Sprint("task ", b.Items(step).At(position).Index)
		}
		if step.Name != "" {
			which += " of " + step.Name
		}
		if position >= 0 && step.Late != nil && b.Origin != nil {
			which = b.LineOf(position) + which
		}
		return &NoFitError{which, obstacle}
	}
	return nil
}

// lastingObstacle says why neither a worker nor a future block could hold a task. It is empty if either could.
func (js *Jobs) lastingObstacle(stated task.Needs, step *task.Step) string {
	needs := needsToPlace(stated, step)
	obstacle := js.ledger.Obstacle(withLauncher(needs, step))
	if obstacle != "" && js.pools.HasSite() {
		return js.pools.Suppliers(needs).Obstacle
	}
	return obstacle
}

func (t *jobTable) applySubmitted(r *submitted) {
	if t.byClient[r.Client] == nil {
		t.last++
		t.add(&job{
			ID: t.last, Client: r.Client, Spec: r.Job, Submitted: t.server.Clock,
			Priority: r.Job.Priority, MaxRunning: r.Job.MaxRunning, Attached: r.Job.Attached,
			format1Job: format1Job{r.HistoryEnd, r.HistoryEnd},
		})
	}
	j := t.byClient[r.Client]
	if j.Spec.Python != nil {
		t.lineage.Open(j.ID, j.Spec.Name != "")
	}
	t.queues.submissions++
	j.Seq, j.Open = r.Seq, r.Open
	for i := range r.Steps {
		j.Steps = append(j.Steps, &r.Steps[i])
		t.indexStep(j, len(j.Steps)-1)
		t.expectList(j, len(j.Steps)-1)
	}
	for _, b := range r.Batches {
		t.addBatch(j, b)
	}
	t.queues.submitting = true
	t.reviewAll()
	t.queues.submitting = false
	t.noteEnd(j)
}

func (t *jobTable) indexStep(j *job, position int) {
	step := j.Steps[position]
	j.steps = append(j.steps, stepCounts{})
	t.awaitEnds(j, step.AfterAnyJobs)
	for _, earlier := range step.After {
		j.steps[earlier].dependents = append(j.steps[earlier].dependents, position)
	}
	for _, earlier := range step.AfterEach {
		j.steps[earlier].eachDependents = append(j.steps[earlier].eachDependents, position)
	}
	if !j.ArgumentsDropped {
		t.segments.countValue(j, &step.Setup, 1)
		t.segments.countValue(j, &step.Function, 1)
	}
}

func (t *jobTable) addBatch(j *job, given task.Batch) {
	first, count := len(j.Phases), given.Len(j.Steps[given.Step])
	if count == 0 {
		return
	}
	for i, call := range given.Calls {
		put(&j.Calls, task.Ordinal(first+i), &call)
		j.indexActorUser(task.Ordinal(first+i), &call)
		t.segments.countValue(j, &call.Args, 1)
	}
	if j.Steps[given.Step].Service {
		for i := range count {
			put(&j.Services, task.Ordinal(first+i), &service{})
		}
		t.index(j)
	}
	// Calls that are submitted one by one join the last batch, so that they do not cost a batch each.
	if n := len(j.Batches); n == 0 || given.Calls == nil || !continues(j.Batches[n-1], &given) {
		given.Calls = nil
		given.Needs = slices.Clone(given.Needs)
		j.Batches = append(j.Batches, &batch{Batch: given, First: first, Seq: t.queues.submissions})
	}
	b := j.Batches[len(j.Batches)-1]
	b.Count += count
	j.Phases = append(j.Phases, make([]phase, count)...)
	for i := 0; i < count && j.Spec.Python != nil; i++ {
		t.addToLineage(j, j.Steps[b.Step], task.Ordinal(first+i))
	}
	indexTasks(j, b, count)
	j.count(b, blocked, count)
	t.review.add(taskRange{j, b, first, count})
}

func continues(last *batch, next *task.Batch) bool {
	return last.Step == next.Step && last.NeedsOf == nil && next.NeedsOf == nil && last.Needs[0] == next.Needs[0]
}

// indexTasks counts a batch's new tasks toward their step.
func indexTasks(j *job, b *batch, count int) {
	step := &j.steps[b.Step]
	step.total += count
	if n := len(step.batches); n == 0 || step.batches[n-1] != b {
		step.batches = append(step.batches, b)
		b.items = b.Items(j.Steps[b.Step])
		b.setOrigin(b.Origin)
	}
}
