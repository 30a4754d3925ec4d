package worker

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

func (w *worker) notStarted(code int, err error) task.Ending {
	if errors.Is(err, syscall.EMFILE) {
		err = fmt.Errorf("%w in the worker; raise `ulimit -Hn`, or run fewer tasks at once", err)
	}
	cause := task.NotStarted
	if errors.Is(err, client.ErrNoServer) || w.Scratch.Lost(err.Error()) {
		cause = task.Interrupted // not the task's fault, so it costs no retry
	}
	return task.Ending{Cause: cause, ExitCode: code, Reason: fmt.Sprintf("%v (on %s)", err, w.identity.Host)}
}

// cannotStart is notStarted with the code that a shell would give.
func (w *worker) cannotStart(err error) task.Ending {
	if failure, ok := errors.AsType[program.StartError](err); ok {
		return w.notStarted(failure.Code, err)
	}
	return w.notStarted(program.CodeOtherFault, err)
}

func exited(who string, exit *process.Exit) task.Ending {
	return task.Ending{Cause: task.Exited, ExitCode: exit.Code, Signal: int(exit.Signal), Reason: who + " " + exit.String()}
}

func timedOut(limit time.Duration) task.Ending {
	return task.Ending{Cause: task.TimedOut, ExitCode: program.CodeTimedOut, Reason: fmt.Sprintf("it ran past its time limit of %s", limit)}
}

func outOfMemory(who string, used, limit int64) task.Ending {
	return task.Ending{Cause: task.OutOfMemory, Reason: fmt.Sprintf("%s used %s of memory, over its limit of %s",
		who, task.FormatBytes(used), task.FormatBytes(limit))}
}

func (w *worker) interruption() task.Ending {
	return task.Ending{Cause: task.Interrupted, Reason: w.leaving}
}

const toldToEnd = "its worker was told to end"

// sharedSignal is how long after a task dies of SIGTERM the worker looks for one of its own.
const sharedSignal = 200 * time.Millisecond

// excuse blames the worker's leaving for a death by SIGTERM. At the end of a block or at a shutdown
// every process gets that signal, and a task may die of it before the worker has seen its own.
func (w *worker) excuse(a *attempt, ending task.Ending) task.Ending {
	if ending.Cause != task.Exited {
		return ending
	}
	if ending.ExitCode == 128+int(syscall.SIGTERM) {
		w.await(time.Now().Add(sharedSignal), func() bool { return a.stop != nil })
	}
	if stop := w.stopRequest(a); stop != nil && stop.Cause == task.Interrupted {
		ending.Cause, ending.Reason = stop.Cause, stop.Reason
	}
	return ending
}

// unlessCutShort takes back a success if the worker has had SIGTERM. A scheduler sends that to every process, and a
// program that catches it may stop early and exit with 0, before the worker has seen its own. Under a
// scheduler the worker therefore waits for its signal, for a hundredth of the attempt's time at most.
func (w *worker) unlessCutShort(a *attempt, ending task.Ending) task.Ending {
	if ending.Cause != task.Succeeded {
		return ending
	}
	ran := time.Since(a.began)
	if ran >= time.Second && (w.Tag != "" || w.node.Allocation != "") {
		select {
		case <-w.signaled:
		case <-time.After(min(ran/100, sharedSignal)):
		}
	}
	select {
	case <-w.signaled:
		w.leave(toldToEnd)
		return withUse(w.interruption(), ending)
	default:
		return ending
	}
}

// withUse adds to an ending what another has used.
func withUse(ending, other task.Ending) task.Ending {
	ending.CPUTime, ending.PeakMem = ending.CPUTime+other.CPUTime, max(ending.PeakMem, other.PeakMem)
	return ending
}

func stamped(ending task.Ending) task.Ending {
	ending.Ended = task.At(time.Now())
	return ending
}
