package core

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// maxUnsaved is how many attempts in a row may fail to heed their checkpoint signal, beyond the task's
	// retries. Once proves little, as the task may have started too late to have set its handler.
	maxUnsaved = 3
	// manyAttempts is when a task that checkpoints again and again is worth a look. It is no limit,
	// as only the user can tell a long run from one that starts over in each block.
	manyAttempts = 10
)

// mayGoUnsaved reports whether a task starts again after so many attempts in a row that saved nothing.
func mayGoUnsaved(step *task.Step, attempts int) bool { return attempts < maxUnsaved+step.Retries }

// judgeCheckpoint finds an attempt that had its checkpoint signal, and yet ran until its block's end.
// Left alone, it would do so in block after block.
func judgeCheckpoint(a *attempt, ending *task.Ending) {
	sl := a.slot
	checkpoint := sl.job.Steps[sl.Step].Checkpoint
	if checkpoint.Signal == 0 || a.service() != nil || ending.Cause != task.Interrupted {
		return
	}
	if sl.End != 0 && ending.Ended >= sl.End.Add(-protocol.LeaveMargin) && ending.Ended <= sl.End.Add(protocol.LeaveMargin+protocol.SilenceTimeout) {
		ending.Cause = task.CheckpointFailed
		ending.Reason = fmt.Sprintf("it was still running at its block's end, %s after its checkpoint signal", task.FormatDuration(checkpoint.Before))
	}
}

// explainRestart tells whoever follows the job that a task starts again after its checkpoint signal,
// or else adds to the ending why it does not.
func (s *State) explainRestart(a *attempt, ending *task.Ending) {
	j, unsaved := a.slot.job, 1
	if earlier := j.Setbacks[a.Ordinal]; earlier != nil {
		unsaved += earlier.Unsaved
	}
	if ending.Cause == task.CheckpointFailed && !mayGoUnsaved(j.Steps[a.slot.Step], unsaved) {
		ending.Reason += fmt.Sprintf("; %d attempts in a row have not saved and exited in time. Have it do so at that signal, "+
			"or send the signal earlier, or if it saves on its own, give it --retries", unsaved)
		return
	}
	_, earlier := j.pastOf(a.Ordinal)
	j.restarted = fmt.Sprintf("task %s starts again, after attempt %d: %s", s.TaskName(task.ID{Job: j.ID, Ordinal: a.Ordinal}), earlier+1, ending.Reason)
	if earlier+1 >= manyAttempts {
		j.restarted += fmt.Sprintf("; sortie cannot tell whether it makes progress, so see `sortie logs %s`", s.argumentsFor(j, a.Ordinal))
	}
}
