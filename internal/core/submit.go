package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Submit creates a job or appends to one. A submission that was seen before changes nothing.
func (s *State) Submit(sub *task.Submission) (task.JobID, error) {
	j := s.byClient[sub.Client]
	if j != nil && sub.Seq <= j.Seq {
		return j.ID, nil
	}
	if err := s.checkSubmission(j, sub); err != nil {
		return 0, err
	}
	id := s.LastJob + 1
	if j != nil {
		id = j.ID
	}
	s.record(Record{Submitted: &submitted{Submission: s.storeValues(id, *sub)}})
	return id, nil
}

func (s *State) checkSubmission(j *job, sub *task.Submission) error {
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
	if _, err := strconv.ParseUint(sub.Job.Name, 10, 32); err == nil {
		return fmt.Errorf("the name %s would be taken for a job's id; add a letter to it", sub.Job.Name)
	}
	for _, id := range sub.Job.After {
		if s.Jobs[id] == nil {
			return &NoJobError{fmt.Sprint(id)}
		}
	}
	for i := range sub.Batches {
		if err := s.checkFit(&sub.Batches[i], &sub.Steps[sub.Batches[i].Step]); err != nil {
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

func (s *State) checkFit(b *task.Batch, step *task.Step) error {
	for variant, needs := range b.Needs {
		needs = toPlace(needs, step)
		if err := s.checkPool(needs.Pool); err != nil {
			return err
		}
		if !s.fixed || b.Len(step) == 0 {
			continue
		}
		obstacle := s.lastingObstacle(needs, step)
		if obstacle == "" {
			continue
		}
		untimed := needs
		if untimed.MinTime = 0; step.Checkpoint.Signal != 0 && s.lastingObstacle(untimed, step) == "" {
			obstacle += fmt.Sprintf(", and its checkpoint signal is due %s before the end", task.FormatDuration(step.Checkpoint.Before))
		}
		which := "the task"
		if position := slices.Index(b.NeedsOf, uint32(variant)); position >= 0 {
			which = fmt.Sprint("task ", b.Items(step).At(position).Index)
		}
		if step.Name != "" {
			which += " of " + step.Name
		}
		return &NoFitError{which, obstacle}
	}
	return nil
}

// lastingObstacle says why neither a worker nor a block to come could hold a task. It is empty if one could.
func (s *State) lastingObstacle(needs task.Needs, step *task.Step) string {
	obstacle := s.ledger.Obstacle(withLauncher(needs, step))
	if obstacle != "" && s.site != nil {
		return s.findSuppliers(needs).obstacle
	}
	return obstacle
}

func (s *State) applySubmitted(r *submitted) {
	j := s.byClient[r.Client]
	if j == nil {
		s.LastJob++
		j = &job{
			ID: s.LastJob, Client: r.Client, Spec: r.Job, Submitted: s.Clock,
			Priority: r.Job.Priority, MaxRunning: r.Job.MaxRunning, Attached: r.Job.Attached,
			format1Job: format1Job{r.HistoryEnd, r.HistoryEnd},
		}
		s.Jobs[j.ID] = j
		s.indexJob(j)
	}
	s.Submissions++
	j.Seq, j.Open = r.Seq, r.Open
	for i := range r.Steps {
		j.Steps = append(j.Steps, &r.Steps[i])
		j.indexStep(len(j.Steps) - 1)
		s.countStepValues(j, &r.Steps[i])
	}
	for _, b := range r.Batches {
		s.addBatch(j, b)
	}
	s.submitting = true
	s.reviewAll()
	s.submitting = false
	s.noteEnd(j)
}

func (s *State) indexJob(j *job) {
	s.byClient[j.Client] = j
	s.noteAttachment(j)
	for _, id := range j.Spec.After {
		if earlier := s.Jobs[id]; earlier != nil {
			earlier.dependents = append(earlier.dependents, j)
		}
	}
}

func (j *job) indexStep(position int) {
	j.steps = append(j.steps, stepTally{})
	for _, earlier := range j.Steps[position].After {
		j.steps[earlier].dependents = append(j.steps[earlier].dependents, position)
	}
	for _, earlier := range j.Steps[position].AfterEach {
		j.steps[earlier].eachDependents = append(j.steps[earlier].eachDependents, position)
	}
}

func (s *State) addBatch(j *job, given task.Batch) {
	first, count := len(j.Phases), given.Len(j.Steps[given.Step])
	if count == 0 {
		return
	}
	for i, call := range given.Calls {
		put(&j.Calls, task.Ordinal(first+i), &call)
		s.countValue(j, &call.Args, 1)
	}
	if j.Steps[given.Step].Service {
		for i := range count {
			put(&j.Services, task.Ordinal(first+i), &service{})
		}
		s.noteAttachment(j)
	}
	var b *batch
	if n := len(j.Batches); n > 0 && given.Calls != nil && continues(j.Batches[n-1], &given) {
		b = j.Batches[n-1] // so that calls sent one by one do not cost a batch each
	} else {
		given.Calls, given.Needs = nil, slices.Clone(given.Needs)
		b = &batch{Batch: given, First: first, Seq: s.Submissions}
		j.Batches = append(j.Batches, b)
	}
	b.Count += count
	j.Phases = append(j.Phases, make([]phase, count)...)
	j.indexTasks(b, count)
	j.count(b, blocked, count)
	s.toReview = append(s.toReview, stretch{j, b, first, count})
}

func (j *job) indexTasks(b *batch, count int) {
	step := &j.steps[b.Step]
	step.total += count
	if n := len(step.batches); n == 0 || step.batches[n-1] != b {
		step.batches = append(step.batches, b)
		b.items = b.Items(j.Steps[b.Step])
		b.setOrigin(b.Origin)
	}
}

func continues(last *batch, next *task.Batch) bool {
	return last.Step == next.Step && last.NeedsOf == nil && next.NeedsOf == nil && last.Needs[0] == next.Needs[0]
}
