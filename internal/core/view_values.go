package core

import (
	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/task"
)

// valueNames gives the view of the large values the names that users know.
type valueNames struct {
	jobs    *jobTable
	workers *workerTable
}

func (n valueNames) Host(id placement.WorkerID) string { return n.workers.byID[id].Host }

func (n valueNames) TaskName(id task.ID) string { return n.jobs.byID[id.Job].taskName(id.Ordinal) }

// valuesOfTask says what large values mean for a call. It is an addition to what [causes.task] says.
func (cs *causes) valuesOfTask(j *job, o task.Ordinal) cause.Cause {
	switch id := (task.ID{Job: j.ID, Ordinal: o}); {
	case final(j.Phases[o]):
		return cause.Verbatim{Reason: cs.jobs.lineage.Fault(id)}
	case j.Phases[o] == sent && cs.values.Fetches(j.attempts.at(o).slot.Shares[0].Worker, id):
		return cause.FetchingInputs
	case cs.jobs.lineage.HasRun(id):
		return cause.ValueRemade
	case cs.values.AwaitsRemake(id):
		return cause.InputRemade
	}
	return nil
}

// valuesOfJob is an addition to what [causes.job] says.
func (cs *causes) valuesOfJob(j *job) cause.Cause {
	if calls := cs.values.Remakes(j.ID); calls > 0 {
		return cause.Remakes{Calls: calls}
	}
	return nil
}
