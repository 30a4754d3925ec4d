package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/launch/stdin"
)

// withStdin runs a launch with its job's standard input open, if it has one and this is its first node.
func (w *worker) withStdin(l *launch, run func() task.Ending) task.Ending {
	described := l.job.Stdin
	if described == nil || !l.onFirstNode() {
		return run()
	}
	if described.File != nil {
		var found *stdin.Feed
		ending := w.unlessStuck(l.attempt, described.File.Path, func(context.Context) {
			found = stdin.OpenFile(described.File)
		}, func() {
			if found != nil {
				_, _ = found.Close()
			}
		})
		if ending != nil {
			return *ending
		}
		l.feed = found
	}
	if l.feed == nil {
		var err error
		l.feed, err = stdin.OpenPipe(w.client, l.Task.Job, described.Withheld, func(fault error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.stop(l.attempt, withoutStdin(task.Ending{}, fault)).wake()
		})
		if err != nil {
			return w.cannotStart(err)
		}
	}
	ending := run()
	read, fault := w.closeStdin(l)
	ending.StdinRead = read
	if fault != nil && (ending.Cause == task.Succeeded || ending.Cause == task.Exited || ending.Cause == task.NoStdin) {
		return withoutStdin(ending, fault)
	}
	return ending
}

// closeStdin leaves it to [worker.explainHang] to speak of a file that is hung.
func (w *worker) closeStdin(l *launch) (read int64, fault error) {
	feed := l.feed
	if l.job.Stdin.File == nil {
		return feed.Close()
	}
	read, fault = unlessHung(w, l.attempt, l.job.Stdin.File.Path, feed.Close)
	if errors.Is(fault, errHung) {
		return 0, nil
	}
	return read, fault
}

func withoutStdin(ending task.Ending, fault error) task.Ending {
	ending.Cause, ending.ExitCode, ending.Signal = task.NoStdin, program.CodeOtherFault, 0
	ending.Reason = fmt.Sprint("it read its standard input, but ", fault)
	return ending
}
