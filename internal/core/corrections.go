package core

import (
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// admitCorrections checks those of a retry, and returns those whose tasks it leaves still to run.
// A task that keeps its outcome keeps the values that gave it.
func (s *State) admitCorrections(j *job, r *reopened, corrections []task.Correction) (admitted []task.Correction, err error) {
	named, templates := slices.Sorted(slices.Values(r.Tasks)), make([]*template.Template, len(j.Steps))
	for _, c := range corrections {
		if err := j.checkOrdinals([]task.Ordinal{c.Ordinal}); err != nil {
			return nil, err
		}
		p, position := j.Phases[c.Ordinal], j.batchOf(c.Ordinal).Step
		_, isNamed := slices.BinarySearch(named, c.Ordinal)
		if reopens := r.takes(p) && (isNamed || len(named) == 0); final(p) && p != skipped && !reopens {
			continue
		}
		if templates[position] == nil {
			if templates[position], err = template.Compile(j.Steps[position]); err != nil {
				return nil, err
			}
		}
		if err := s.checkCorrection(j, c, templates[position]); err != nil {
			return nil, fmt.Errorf("cannot correct task %s: %w", s.TaskName(task.ID{Job: j.ID, Ordinal: c.Ordinal}), err)
		}
		admitted = append(admitted, c)
	}
	return admitted, nil
}

func (s *State) checkCorrection(j *job, c task.Correction, command *template.Template) error {
	b := j.batchOf(c.Ordinal)
	item := j.itemOf(b, c.Ordinal)
	switch {
	case j.Phases[c.Ordinal] == sent:
		return fmt.Errorf("it is on a worker with its old values; try again when `sortie wait %d` returns", j.ID)
	case len(c.Values) != len(item.Values):
		return fmt.Errorf("it takes %s, not %d", task.Plural(len(item.Values), "value"), len(c.Values))
	case c.Needs == nil && b.NeedsOf != nil:
		return fmt.Errorf("the resources of job %d come from its items; repeat its command as `sortie run --resume-failed`", j.ID)
	case c.Needs != nil:
		if err := s.checkPool(c.Needs.Pool); err != nil {
			return err
		}
	}
	if err := c.Validate(); err != nil {
		return err
	}
	_, err := command.Expand(task.Item{Index: item.Index, Values: c.Values})
	return err
}

func (j *job) correct(c task.Correction) {
	put(&j.Corrected, c.Ordinal, c.Values)
	if c.Needs != nil {
		put(&j.Changed, c.Ordinal, *c.Needs)
	}
}
