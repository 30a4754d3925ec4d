package core

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// View looks up single facts about jobs, tasks, attempts and workers. It changes nothing.
// A method that takes a job's id expects that job to exist, unless it says otherwise.
type View struct {
	server   *conditions.Server
	jobs     *jobTable
	workers  *workerTable
	slots    *slotTable
	segments *segments
}

// NoJobError says that no job has some id or name.
type NoJobError struct{ Name string }

func (e *NoJobError) Error() string {
	return fmt.Sprintf("there is no job %s; `sortie status` lists them", e.Name)
}

// Find returns the job with an id, or else the newest job with that name.
func (v *View) Find(idOrName string) (task.JobID, error) {
	if id, err := strconv.ParseUint(idOrName, 10, 32); err == nil && v.jobs.byID[task.JobID(id)] != nil {
		return task.JobID(id), nil
	}
	var newest task.JobID
	for _, j := range v.jobs.byID {
		if j.Spec.Name == idOrName && idOrName != "" {
			newest = max(newest, j.ID)
		}
	}
	if newest == 0 {
		return 0, &NoJobError{idOrName}
	}
	return newest, nil
}

// Jobs lists the ids of all jobs, in rising order.
func (v *View) Jobs() []task.JobID { return slices.Sorted(maps.Keys(v.jobs.byID)) }

// LastJob is the highest id that a job has had.
func (v *View) LastJob() task.JobID { return v.jobs.last }

// Busy lists the jobs that this server is to run and that have not ended.
func (v *View) Busy() []task.JobID {
	return slices.DeleteFunc(v.Jobs(), func(id task.JobID) bool { return v.Over(id) || v.jobs.byID[id].dormant })
}

// Workload reports whether any job is unfinished, and whether any job was submitted to this server.
func (v *View) Workload() (unfinished, submitted bool) {
	for _, j := range v.jobs.byID {
		unfinished = unfinished || !j.over()
	}
	return unfinished, v.jobs.last > v.jobs.lastInherited
}

// Over reports whether a job has ended or has been forgotten.
func (v *View) Over(id task.JobID) bool {
	j := v.jobs.byID[id]
	return j == nil || j.over()
}

// Disposable reports whether nobody can ask for a job's Python values any more. The job may have been forgotten.
func (v *View) Disposable(id task.JobID) bool {
	j := v.jobs.byID[id]
	return j == nil || (j.over() && !j.collectable() && j.clients == 0 && !v.jobs.lineage.HasResults(id))
}

// Attended reports whether a job is attached to a client that is present, or that has been away for less than the
// grace period. The job may have been forgotten.
func (v *View) Attended(id task.JobID, grace time.Duration) bool {
	j := v.jobs.byID[id]
	return j != nil && j.Attached && (j.clients > 0 || v.server.Since(j.lastSeen) < grace)
}

// ClientOf returns what tells a job apart from any other job that may get its id. It is "" if there is no such job.
func (v *View) ClientOf(id task.JobID) string {
	if j := v.jobs.byID[id]; j != nil {
		return j.Client
	}
	return ""
}

// Spec returns a job as it was submitted, for reading. It is nil if there is no such job.
func (v *View) Spec(id task.JobID) *task.Job {
	if j := v.jobs.byID[id]; j != nil {
		return j.Spec
	}
	return nil
}

// Steps returns a job's steps for reading, and for each step the different needs that its tasks have.
func (v *View) Steps(id task.JobID) (steps []*task.Step, needs [][]task.Needs) {
	j := v.jobs.byID[id]
	needs = make([][]task.Needs, len(j.Steps))
	for _, b := range j.Batches {
		needs[b.Step] = append(needs[b.Step], b.Needs...)
	}
	return j.Steps, needs
}

// NextSubmission returns the sequence number that a job's next submission must have, and whether the job takes one.
func (v *View) NextSubmission(id task.JobID) (seq uint64, open bool) {
	return v.jobs.byID[id].Seq + 1, v.jobs.byID[id].Open
}

// Size counts a job's tasks.
func (v *View) Size(id task.JobID) int { return len(v.jobs.byID[id].Phases) }

// CallCounts is the counts of an executor's job, and zero for any other job.
func (v *View) CallCounts(id task.JobID) task.Counts {
	if j := v.jobs.byID[id]; j.Spec.Python != nil {
		return j.countsByState()
	}
	return task.Counts{}
}

// Inputs describes the files that a job was made from. An executor's job has none. A list that is to be read again
// is left out, because its maker has written it anew, so it holds no corrections.
func (v *View) Inputs(id task.JobID) api.Inputs {
	j := v.jobs.byID[id]
	inputs := api.Inputs{Workflow: j.Spec.Workflow}
	for _, b := range j.Batches {
		if step := j.Steps[b.Step]; j.Spec.Python == nil && step.Source.Flag() != "" && j.listOf(b.Step) == nil {
			input := api.Input{Step: *step, Position: b.Step, First: b.First, Count: b.Count, Origin: b.Origin}
			if b.Grid != nil {
				input.Grid, input.Values, input.Corrected = b.Grid, b.Values, j.correctedRows(b)
			}
			inputs.Steps = append(inputs.Steps, input)
		}
	}
	return inputs
}

// Finished lists the tasks that got an outcome, from a cursor on. A task that has been reopened since is still listed,
// and is listed again at its next outcome.
func (v *View) Finished(id task.JobID, cursor int) []task.Ordinal {
	finished := v.jobs.byID[id].Finished
	return finished[min(max(cursor, 0), len(finished)):]
}

// Running lists a job's tasks that are running.
func (v *View) Running(id task.JobID) (running []task.Ordinal) {
	for _, a := range v.jobs.byID[id].runningAttempts() {
		running = append(running, a.Ordinal)
	}
	slices.Sort(running)
	return running
}

// SampleFailed counts a job's failed tasks, and lists at most so many of them, spread evenly over them all.
func (v *View) SampleFailed(id task.JobID, limit int) (count int, sample []task.Ordinal) {
	j := v.jobs.byID[id]
	count = j.countsByState().Failed
	size := min(count, limit)
	// The failures are cut into equal parts, and one is picked from each. The place within the part varies, because
	// causes often take turns.
	pick := func(part int) int {
		from, to := part*count/size, (part+1)*count/size
		_, place := math.Modf(float64(part) * math.Phi)
		return from + int(place*float64(to-from))
	}
	for o, passed, next := 0, 0, 0; len(sample) < size; o++ {
		if p := j.Phases[o]; p == failed || p == unplaced {
			if passed == next {
				sample = append(sample, task.Ordinal(o))
				next = pick(len(sample))
			}
			passed++
		}
	}
	return count, sample
}

// StateOf is the cheap part of [Status.Task].
func (v *View) StateOf(id task.ID) task.State { return stateOf(v.jobs.byID[id.Job], id.Ordinal) }

// states is how users see each phase.
var states = [phases]task.State{
	blocked: task.Waiting, ready: task.Waiting, queued: task.Waiting, sent: task.Running,
	done: task.Done, failed: task.Failed, unplaced: task.Failed, stopped: task.Canceled, skipped: task.Canceled,
}

func stateOf(j *job, o task.Ordinal) task.State {
	if j.Phases[o] == sent && !j.attempts.at(o).running() { // the task was sent ahead
		return task.Waiting
	}
	return states[j.Phases[o]]
}

// TaskName is the name that [View.Locate] takes. It is empty if there is no such task.
func (v *View) TaskName(id task.ID) string {
	if j := v.jobs.byID[id.Job]; j != nil && int(id.Ordinal) < len(j.Phases) {
		return j.taskName(id.Ordinal)
	}
	return ""
}

// StepName names a step, also if its job has been forgotten.
func (v *View) StepName(id task.JobID, step int) string {
	if j := v.jobs.byID[id]; j != nil && step < len(j.Steps) {
		return stepName(j, step)
	}
	return fmt.Sprint("job ", id)
}

// stepName is the name of the job alone if the job is one unnamed step.
func stepName(j *job, step int) string {
	if len(j.Steps) == 1 && j.Steps[step].Name == "" {
		return j.ref().String()
	}
	return fmt.Sprintf("step %s of %s", cmp.Or(j.Steps[step].Name, strconv.Itoa(step+1)), j.ref())
}

// Locate finds a task by its index, or in a workflow by STEP:INDEX or STEP.
func (v *View) Locate(id task.JobID, name string) (task.Ordinal, error) {
	j := v.jobs.byID[id]
	colon := strings.LastIndexByte(name, ':')
	stepName := name[:max(colon, 0)]
	index, err := strconv.ParseInt(name[colon+1:], 10, 64)
	if err != nil {
		stepName = name
	}
	var found []task.Ordinal
	for _, b := range j.Batches {
		step := j.Steps[b.Step]
		position, listed := int(index)-b.Offset, true
		switch {
		case stepName != "" && step.Name != stepName:
			continue
		case err != nil && j.steps[b.Step].total > 1:
			first := j.itemOf(b, task.Ordinal(b.First)).Index
			total := j.steps[b.Step].total
			return 0, fmt.Errorf("step %s has %d tasks; name one, as in %[1]s:%[3]d", name, total, first)
		case j.Spec.Python != nil:
			position -= b.First
		case step.Source == task.Array && step.Axes == 0 && err == nil:
			position, listed = b.items.Numbers.Position(index)
		}
		if listed && position >= 0 && position < b.Count {
			found = append(found, task.Ordinal(b.First+position))
		}
	}
	switch len(found) {
	case 0:
		return 0, fmt.Errorf("job %d has no task %s; `sortie tasks %[1]d` lists them", id, name)
	case 1:
		return found[0], nil
	}
	example := j.Steps[j.batchOf(found[0]).Step].Name
	return 0, fmt.Errorf("several steps of job %d have a task %s; name one, as in %s:%[2]s", id, name, example)
}

// TaskOf returns the task of an attempt that is under way.
func (v *View) TaskOf(id protocol.AttemptID) task.ID {
	a := v.slots.attempts.at(id)
	return task.ID{Job: a.slot.Job, Ordinal: a.Ordinal}
}

// Canceled reports whether an attempt is under way and its task has been canceled.
func (v *View) Canceled(id protocol.AttemptID) bool {
	a := v.slots.attempts.at(id)
	return a != nil && a.Stopped
}

// Parts lists the workers of an attempt in the order of their ranks. It is empty unless the attempt is under way.
func (v *View) Parts(id protocol.AttemptID) (parts []placement.WorkerID) {
	if a := v.slots.attempts.at(id); a != nil {
		for _, share := range a.slot.Shares {
			parts = append(parts, share.Worker)
		}
	}
	return parts
}

// Knows reports whether the worker with a token has joined and has not left.
func (v *View) Knows(token string) bool { return v.workers.byToken[token] != nil }

// WorkerWith returns the id of the worker with a token, or 0 if there is none.
func (v *View) WorkerWith(token string) placement.WorkerID {
	if w := v.workers.byToken[token]; w != nil {
		return w.ID
	}
	return 0
}

// Awaited counts the workers of earlier epochs that have not yet reported.
func (v *View) Awaited() int { return v.server.Awaited }

// Locals returns the workers that a server started on its own host, by their number there.
func (v *View) Locals() map[int]placement.WorkerID {
	locals := map[int]placement.WorkerID{}
	for _, w := range v.workers.byID {
		if w.Local > 0 {
			locals[w.Local] = w.ID
		}
	}
	return locals
}
