package core

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Validate checks what is derived against what is kept. It costs a pass over every task.
func (s *State) Validate() error {
	var shares []placement.Share
	attempts := 0
	for _, sl := range s.Slots {
		shares = append(shares, sl.Shares...)
		attempts += len(sl.Attempts)
		if len(sl.Attempts) == 0 {
			return fmt.Errorf("slot %s holds cores for nothing", sl.ID)
		}
	}
	if attempts != s.attempts.count {
		return fmt.Errorf("slots hold %d attempts, but %d are known", attempts, s.attempts.count)
	}
	for _, j := range s.Jobs {
		if err := j.validate(); err != nil {
			return fmt.Errorf("job %d: %w", j.ID, err)
		}
	}
	return s.ledger.Validate(shares)
}

func (j *job) validate() error {
	var counts [phases]int
	for o, p := range j.Phases {
		counts[p]++
		if (p == sent) != (j.attempts.at(task.Ordinal(o)) != nil) {
			return fmt.Errorf("task %d is in phase %d, which does not match its attempts", o, p)
		}
		if v := j.Services[task.Ordinal(o)]; v != nil && v.Endpoint != nil && p != sent {
			return fmt.Errorf("service %d is ready in phase %d", o, p)
		}
	}
	if counts != j.counts {
		return fmt.Errorf("tasks are counted as %v, but are %v", j.counts, counts)
	}
	if j.over() != (j.Ended != 0) {
		return fmt.Errorf("it has %d unfinished tasks, and its end is %d", j.unfinished(), j.Ended)
	}
	return nil
}
