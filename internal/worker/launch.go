package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
)

// launch is an attempt with its placeholders filled in and its output files open.
type launch struct {
	*attempt
	worker  *worker
	command template.Command
	cwd     string
	image   string // of the container that its processes start in, if any
	sinks   [2]sink
	crossed [2]bool  // that stream goes to the other's sink
	pinned  []string // in the job's value cache
	warned  bool     // it has had its checkpoint signal
	results *results // nil unless it holds --creates paths
	savers  savers
}

// with returns a launch of another program for the same attempt.
func (l *launch) with(argv []string) *launch {
	other := &launch{attempt: l.attempt, worker: l.worker, command: l.command, cwd: l.cwd, image: l.image}
	other.command.Argv, other.command.Shell = argv, ""
	return other
}

func (l *launch) isCall() bool { return l.step.Source == task.Calls && l.command.Argv == nil }

// wholeShare stands for a local rank where a process has all that the node gives to the attempt.
const wholeShare = -1

func (l *launch) shareOf(local int) (cores, gpus []int) {
	if local == wholeShare {
		return l.Share.Cores, l.Share.GPUs
	}
	return l.Share.OfRank(local)
}

// prepare returns a launch, or the ending of an attempt that needs none or cannot have one.
func (w *worker) prepare(a *attempt) (*launch, *task.Ending) {
	if stop := w.stopRequest(a); stop != nil {
		return nil, stop
	}
	if a.Fault != "" {
		return nil, new(w.notStarted(program.CodeOtherFault, errors.New(a.Fault)))
	}
	l := &launch{attempt: a, worker: w}
	err := a.step.prepare()
	if err == nil {
		l.command, err = a.step.template.Expand(task.Item{Index: a.Index, Values: a.Values})
	}
	l.cwd, l.image = program.Within(a.step.jobCwd, l.command.Cwd), cmp.Or(l.command.Container, w.Placing.Container)
	if err == nil && w.OwnEnv {
		err = w.checkLasting(l)
	}
	if a.Services != nil {
		l.command.Env = slices.Concat(a.Services, l.command.Env)
	}
	if err == nil {
		ending := w.reach(l)
		if ending == nil && a.step.Service {
			ending = w.openService(l)
		}
		if ending == nil {
			ending = w.claimResults(l)
		}
		if ending == nil {
			ending, err = w.openOutput(l)
		}
		if ending != nil {
			return nil, new(l.results.conclude(*ending))
		}
	}
	if err != nil {
		return nil, new(l.close(w.notStarted(program.CodeOtherFault, err)))
	}
	return l, nil
}

// reach waits until a new directory's file system answers, as on some nodes a fork that hangs there cannot be abandoned.
func (w *worker) reach(l *launch) *task.Ending {
	if last := l.job.reached.Load(); last != nil && *last == l.cwd {
		return nil
	}
	return w.unlessStuck(l.attempt, l.cwd, func(context.Context) {
		_ = program.CheckDirectory(l.cwd) // what uses the directory says that it is missing
		l.job.reached.Store(new(l.cwd))
	}, func() {})
}

// close finishes the output, and returns the ending with what that and --creates add to it.
func (l *launch) close(ending task.Ending) task.Ending {
	if l.warned {
		ending = l.afterWarning(ending)
	}
	var failure error
	notes := []string{ending.Reason}
	for i, s := range l.sinks {
		if s.limiter == nil {
			continue
		}
		omitted, err := s.limiter.Close()
		if s.file == nil {
			l.omitted[i] = omitted
		}
		if failure = errors.Join(failure, err); omitted > 0 {
			notes = append(notes, fmt.Sprintf("%s of %s was left out", task.FormatBytes(omitted), [2]string{"stdout", "stderr"}[i]))
		}
	}
	failure = errors.Join(failure, l.closeFiles())
	if l.pinned != nil {
		l.job.values.Unpin(l.pinned...)
	}
	switch {
	case ending.Cause == task.Exited && l.sinks[1].file != nil:
		notes = append(notes, "its stderr is in "+l.command.Stderr)
	case ending.Cause != task.Succeeded && ending.Cause != task.Checkpointed:
	case errors.Is(failure, errHung):
		ending = withUse(l.hungOn.Load().ending, ending)
		notes[0] = ending.Reason
	case failure != nil:
		ending.Cause, ending.ExitCode, notes[0] = task.Exited, program.CodeOtherFault, "its output could not be written: "+failure.Error()
	}
	ending.Reason = strings.TrimPrefix(strings.Join(notes, "; "), "; ")
	return l.results.conclude(ending)
}
