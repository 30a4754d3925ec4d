package attempt

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
)

// NotStarted is the ending of an attempt that could not start. It has the exit code that a shell would give.
func (a *Attempt) NotStarted(err error) task.Ending {
	ending := task.Ending{Cause: task.NotStarted, ExitCode: program.CodeOtherFault}
	if failure, ok := errors.AsType[program.StartError](err); ok {
		ending.ExitCode = failure.Code
	}
	if errors.Is(err, syscall.EMFILE) {
		err = fmt.Errorf("%w in the worker; raise `ulimit -Hn`, or run fewer tasks at once", err)
	}
	if errors.Is(err, client.ErrNoServer) || a.Host.Scratch.Lost(err.Error()) {
		ending.Cause = task.Interrupted // the task is not at fault, so this costs it no retry
	}
	if errors.Is(err, valuestore.ErrMissing) {
		ending.Cause = task.InputLost
	}
	ending.Reason = fmt.Sprintf("%v (on %s)", err, a.Host.Name)
	return ending
}

// Exited is the ending for a process that has failed. Who names the process.
func Exited(who string, exit *process.Exit) task.Ending {
	reason := who + " " + exit.String()
	return task.Ending{Cause: task.Exited, ExitCode: exit.Code, Signal: int(exit.Signal), Reason: reason}
}

// DueEnding is nil unless the attempt has been asked to stop, or is past a time limit that counts from began.
func (a *Attempt) DueEnding(began time.Time) *task.Ending {
	if stop := a.StopRequest(); stop != nil || a.Time == 0 || time.Since(began) < a.Time {
		return stop
	}
	return new(timedOut(a.Time))
}

func timedOut(limit time.Duration) task.Ending {
	reason := fmt.Sprint("it ran past its time limit of ", limit)
	return task.Ending{Cause: task.TimedOut, ExitCode: program.CodeTimedOut, Reason: reason}
}

// WithUse adds the CPU time and the memory of another ending to an ending.
func WithUse(ending, other task.Ending) task.Ending {
	ending.CPUTime += other.CPUTime
	ending.PeakMem = max(ending.PeakMem, other.PeakMem)
	return ending
}

// At the end of a block, and at a shutdown, every process on the node gets SIGTERM. A task may react before the worker
// has seen its own signal. The two methods below keep such a reaction from counting as the task's own result.

// WorkerSignaled is the reason for which a worker leaves after such a signal.
const WorkerSignaled = "its worker was told to end"

// signalLag is how long the worker waits for its own signal.
const signalLag = 200 * time.Millisecond

// UnlessInterrupted turns a failure into an interruption, which costs no retry, if the worker is leaving.
func (a *Attempt) UnlessInterrupted(ending task.Ending) task.Ending {
	if ending.Cause != task.Exited {
		return ending
	}
	if ending.ExitCode == 128+int(syscall.SIGTERM) {
		Sleep(a.Context(), signalLag)
	}
	if stop := a.StopRequest(); stop != nil && stop.Cause == task.Interrupted {
		ending.Cause, ending.Reason = stop.Cause, stop.Reason
	}
	return ending
}

// UnlessCutShort turns a success into an interruption if the worker has had SIGTERM, because a program that catches
// the signal may stop early and exit with 0. Under a scheduler the worker waits for its signal, but for no more than
// a hundredth of the attempt's time.
func (a *Attempt) UnlessCutShort(ending task.Ending) task.Ending {
	if ending.Cause != task.Succeeded {
		return ending
	}
	if ran := time.Since(a.Began); ran >= time.Second && a.Host.Scheduled {
		Sleep(a.Host.Unsignaled, min(ran/100, signalLag))
	}
	if a.Host.Unsignaled.Err() != nil {
		return WithUse(a.Host.Slots.Leave(WorkerSignaled), ending)
	}
	return ending
}
