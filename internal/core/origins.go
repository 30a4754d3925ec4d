package core

import (
	"fmt"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Inputs describes the files that a job was made from. An executor's job has none.
func (s *State) Inputs(id task.JobID) api.Inputs {
	j := s.Jobs[id]
	inputs := api.Inputs{Workflow: j.Spec.Workflow}
	if j.Spec.Python != nil {
		return inputs
	}
	for _, b := range j.Batches {
		if step := j.Steps[b.Step]; step.Source.Flag() != "" {
			input := api.Input{Step: *step, Position: b.Step, First: b.First, Count: b.Count, Origin: b.Origin}
			inputs.Steps = append(inputs.Steps, input)
		}
	}
	return inputs
}

func (b *batch) setOrigin(origin *task.Origin) {
	if b.Origin = origin; origin != nil {
		b.lines = new(origin.Lines.Index())
	}
}

// location is empty for a task that is not from a file.
func (b *batch) location(o task.Ordinal) string {
	if b.Origin == nil {
		return ""
	}
	return b.Origin.Name + ":" + strconv.FormatInt(b.lines.At(int(o)-b.First), 10)
}

func (j *job) checkOrigins(origins map[int]*task.Origin) error {
	for step, origin := range origins {
		if origin == nil || step < 0 || step >= len(j.steps) || len(j.steps[step].batches) != 1 {
			return fmt.Errorf("step %d of job %d does not take its tasks from one file", step, j.ID)
		}
		if err := origin.Validate(j.steps[step].total); err != nil {
			return err
		}
	}
	return nil
}

// replaceOrigins drops the digests, as a retry of some tasks leaves the others with their old values.
func (j *job) replaceOrigins(origins map[int]*task.Origin) {
	for step, origin := range origins {
		replaced := *origin
		replaced.Digest = ""
		j.steps[step].batches[0].setOrigin(&replaced)
	}
}
