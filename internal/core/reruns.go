package core

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// rulingPool is the pool that says whether a slot's tasks run again, or nil if they say so themselves.
func (s *State) rulingPool(step *task.Step, sl *slot) *site.Pool {
	if b := s.Blocks[sl.Block]; b != nil && !step.OwnLostRetries {
		return b.Pool
	}
	return nil
}

func (s *State) lostRetries(step *task.Step, sl *slot) int {
	if p := s.rulingPool(step, sl); p != nil && p.LostRetries != nil {
		return *p.LostRetries
	}
	return step.LostRetries
}

// runsOnce reports whether a task must not start again even when it is interrupted.
func (s *State) runsOnce(step *task.Step, sl *slot) bool {
	p := s.rulingPool(step, sl)
	return step.LostRetries == 0 || (p != nil && p.FailInterrupted)
}

// explainRerun tells the user what they could not guess: that the pool keeps an attempt's task
// from running again, or that it starts over after its checkpoint signal.
func (s *State) explainRerun(a *attempt, ending *task.Ending) {
	step := a.slot.job.Steps[a.slot.Step]
	switch p := s.rulingPool(step, a.slot); {
	case a.Stopped:
	case ending.Cause == task.CheckpointFailed || ending.Cause == task.Checkpointed:
		s.explainRestart(a, ending)
	case p == nil:
	case ending.Cause == task.Interrupted && p.FailInterrupted, ending.Cause == task.Lost && s.lostRetries(step, a.slot) == 0:
		ending.Reason += fmt.Sprintf("; pool %s does not run such a task again, unless it has --lost-retries", p.Name)
	}
}
