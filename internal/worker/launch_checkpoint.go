package worker

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// warn sends an attempt its checkpoint signal once that is due, and until then returns when it will be.
func (w *worker) warn(l *launch, processes ...*process.Process) (due time.Time) {
	checkpoint := l.step.Checkpoint
	if checkpoint.Signal == 0 || w.End.IsZero() || l.warned {
		return time.Time{}
	}
	if due = w.End.Add(-checkpoint.Before); time.Now().Before(due) {
		return due
	}
	l.warned = true
	l.results.noteWarning()
	for _, p := range processes {
		p.Signal(syscall.Signal(checkpoint.Signal))
	}
	return time.Time{}
}

// afterWarning says how an attempt that has had its checkpoint signal ended. A program that saves
// and exits with 0 looks like one that has finished, so only --creates or a call's value proves that it has.
func (l *launch) afterWarning(ending task.Ending) task.Ending {
	switch ending.Cause {
	case task.Succeeded:
		if l.step.Source == task.Calls || l.results.provesFinished() {
			return ending
		}
	case task.Exited:
		// An exit code of 128+N proves nothing, as a shell's `trap 'save; exit'` passes that on from its child.
		if ending.Signal == l.step.Checkpoint.Signal && !l.step.Service {
			name := unix.SignalName(syscall.Signal(ending.Signal))
			ending.Cause, ending.Reason = task.Unsaved, fmt.Sprintf("its checkpoint signal %s killed it, so it has saved nothing "+
				"(a script, or shell text of several commands, must begin with `trap exit %s`)", name, strings.TrimPrefix(name, "SIG"))
			return ending
		}
	case task.Raised, task.Aborted, task.Interrupted:
	default:
		return ending
	}
	ending.Cause, ending.Reason = task.Checkpointed, "it was told to checkpoint, as its block was about to end"
	return ending
}
