package core

import "github.com/sortie-hpc/sortie/internal/task"

// withLauncher adds to a task's needs what follows from how its step starts ranks.
func withLauncher(needs task.Needs, step *task.Step) task.Needs {
	needs.WithoutSrun = needs.Ranks > 0 && step.Launcher.Explicit() && step.Launcher != task.Srun && step.Launcher != task.Script
	return needs
}

// takesStep reports whether an attempt is of the kind that is kept off workers with no steps left.
func (a *attempt) takesStep() bool {
	j := a.slot.job
	return a.slot.Shares[0].MPI && withLauncher(j.needsOf(j.batchOf(a.Ordinal), a.Ordinal), j.Steps[a.slot.Step]).UsesSlurmStep()
}

// noteStep learns from an attempt's end whether its Slurm job has reached MaxStepCount.
// A worker that joins the job later finds that out again, at no cost to any task.
func (s *State) noteStep(a *attempt, cause task.Cause) {
	if !a.takesStep() {
		return
	}
	refused := cause == task.OutOfSteps
	if b := s.Blocks[a.slot.Block]; b != nil {
		b.OutOfSteps, b.Stepped = b.OutOfSteps || refused, b.Stepped || !refused
	}
	if !refused {
		return
	}
	for _, share := range a.slot.Shares {
		used := s.Workers[share.Worker]
		if used == nil || used.OutOfSteps {
			continue
		}
		// Workers that were joined by hand are all of one group, whichever jobs they are in.
		sameJob := func(w *worker) bool { return w.Size.Group == used.Size.Group && w.Allocation == used.Allocation }
		for _, w := range someInOrder(s.Workers, sameJob) {
			w.OutOfSteps = true
			s.ledger.RunOutOfSteps(w.ID)
		}
	}
}
