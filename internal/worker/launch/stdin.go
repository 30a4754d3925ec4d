package launch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch/stdin"
)

// WithStdin calls run with the job's standard input open, if the job has one and this is the attempt's first part.
func (l *Launch) WithStdin(run func() task.Ending) task.Ending {
	described := l.Step.Job.Stdin
	if described == nil || !l.Attempt.IsLead() {
		return run()
	}
	if ending := l.openStdin(described); ending != nil {
		return *ending
	}
	ending := run()
	read, fault := l.closeStdin(described)
	ending.StdinRead = read
	if fault != nil && (ending.Cause == task.Succeeded || ending.Cause == task.Exited || ending.Cause == task.NoStdin) {
		return withoutStdin(ending, fault)
	}
	return ending
}

// Stdin is the descriptor that the attempt's command, or its rank 0, reads.
func (l *Launch) Stdin() uintptr {
	if l.stdin == nil {
		return process.Null()
	}
	return l.stdin.Fd()
}

// openStdin opens the submitter's file if this node sees it. Otherwise the input comes through the server.
func (l *Launch) openStdin(described *task.Stdin) *task.Ending {
	a := l.Attempt
	if described.File != nil {
		var found *stdin.Feed
		open := func(context.Context) { found = stdin.OpenFile(described.File) }
		ending := a.UnlessStopped(described.File.Path, open, func() {
			if found != nil {
				_, _ = found.Close()
			}
		})
		if ending != nil {
			return ending
		}
		if found != nil {
			l.stdin = found
			return nil
		}
	}
	var err error
	fail := func(fault error) { a.Stop(withoutStdin(task.Ending{}, fault)) }
	l.stdin, err = stdin.OpenPipe(a.Host.Link.Client, a.Task.Job, described.Withheld, fail)
	if err != nil {
		return new(a.NotStarted(err))
	}
	return nil
}

func (l *Launch) closeStdin(described *task.Stdin) (read int64, fault error) {
	if described.File == nil {
		return l.stdin.Close()
	}
	read, fault = attempt.UnlessHung(l.Attempt, described.File.Path, l.stdin.Close)
	if errors.Is(fault, attempt.ErrHung) {
		return 0, nil // the attempt's report names the hung file
	}
	return read, fault
}

func withoutStdin(ending task.Ending, fault error) task.Ending {
	ending.Cause, ending.Reason = task.NoStdin, fmt.Sprint("it read its standard input, but ", fault)
	ending.ExitCode, ending.Signal = program.CodeOtherFault, 0
	return ending
}
