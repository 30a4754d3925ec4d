package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/output"
)

// sink is where one of an attempt's streams goes.
type sink struct {
	file    *os.File        // the user's, or nil for the spool
	limiter *output.Limiter // made on first use
}

// openOutput opens the launch's output files, unless the attempt ends first.
func (w *worker) openOutput(l *launch) (*task.Ending, error) {
	if l.command.Stdout == "" && l.command.Stderr == "" {
		return nil, nil
	}
	// Work that is abandoned must share nothing that changes with the attempt.
	own := &launch{attempt: &attempt{Assignment: l.Assignment, job: l.job, step: l.step}, command: l.command, cwd: l.cwd}
	var err error
	ending := w.unlessStuck(l.attempt, "its output file", func(ctx context.Context) { err = own.openFiles(ctx) }, func() {
		_, _ = own.sinks[0].file.Close(), own.sinks[1].file.Close()
		for _, path := range own.litter {
			_ = os.Remove(path)
		}
	})
	if ending != nil {
		return ending, nil
	}
	l.sinks, l.crossed, l.litter = own.sinks, own.crossed, append(l.litter, own.litter...)
	return nil, err
}

// ownStreams are the paths that mean the task's streams. If opened, they would be the worker's.
var ownStreams = map[string]int{"/dev/stdout": 0, "/dev/stderr": 1}

func (l *launch) openFiles(ctx context.Context) (err error) {
	for i, path := range []string{l.command.Stdout, l.command.Stderr} {
		if stream, own := ownStreams[path]; own {
			l.crossed[i] = stream != i
			continue
		}
		if path == "" {
			continue
		}
		if i == 1 && l.command.Stdout != "" && program.Within(l.cwd, path) == program.Within(l.cwd, l.command.Stdout) {
			l.sinks[1].file = l.sinks[0].file
		} else if l.sinks[i].file, err = l.openFile(ctx, program.Within(l.cwd, path)); err != nil {
			return fmt.Errorf("cannot write the output: %w", err)
		}
	}
	return nil
}

func (l *launch) openFile(ctx context.Context, path string) (*os.File, error) {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if err := program.CheckDirectory(l.cwd); err != nil {
		return nil, err
	}
	if err := l.job.settings.MkdirAll(filepath.Dir(path)); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if ctx.Err() != nil { // the file may be a later attempt's by now
		return nil, ctx.Err()
	}
	regular := err == nil && info.Mode().IsRegular()
	switch {
	case l.Again && l.step.Resumes():
		return l.job.settings.OpenFile(path, flags)
	case l.Again && l.parts() == 1 && regular && !isSystemPath(path):
		return replaceFile(path, flags, info.Mode().Perm())
	case l.parts() == 1 || (err == nil && !regular):
		return l.job.settings.OpenFile(path, flags|os.O_TRUNC)
	}
	// No node may empty a file that another already writes. So all append to a file that is new
	// with this attempt, and the first gives it the wanted name as well.
	shared := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%s.%d.%s", filepath.Base(path), l.Task.Job, l.Attempt))
	file, err := l.job.settings.OpenFile(shared, flags)
	if l.litter = append(l.litter, shared); err == nil && l.MPI.Part == 0 {
		_ = os.Remove(path)
		if err := os.Link(shared, path); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return file, err
}

// closeFiles is where a network file system reports a failed write.
func (l *launch) closeFiles() (err error) {
	for i, s := range l.sinks {
		if s.file != nil && (i == 0 || s.file != l.sinks[0].file) {
			err = errors.Join(err, l.worker.tryFiles(l.attempt, s.file.Name(), s.file.Close))
		}
	}
	return err
}

// isSystemPath reports whether a path is like /dev/fd/3, which leads to a file that someone else has opened.
func isSystemPath(path string) bool {
	return strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/fd/")
}

// replaceFile puts a new file in the place of an earlier attempt's, which that attempt may still be writing to.
func replaceFile(path string, flags int, mode os.FileMode) (*os.File, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(target) // if its folder forbids that, it is emptied
	file, err := os.OpenFile(target, flags|os.O_TRUNC, mode)
	if err == nil {
		_ = file.Chmod(mode) // the worker's umask is not the job's; some file systems have no modes
	}
	return file, err
}

func (l *launch) sinkOf(stream int) int {
	if l.crossed[stream] {
		return 1 - stream
	}
	return stream
}

// direct returns the file to which a lone process can write a stream by itself, or nil.
// A user's file has no limit unless one was asked for.
func (l *launch) direct(stream int) *os.File {
	if l.MPI != nil || l.step.MaxOutput != 0 || l.step.Silence != 0 {
		return nil
	}
	return l.sinks[l.sinkOf(stream)].file
}

// print takes output of the attempt.
func (w *worker) print(l *launch, stream int, data []byte) {
	l.noteSound()
	stream = l.sinkOf(stream)
	s := &l.sinks[stream]
	if s.limiter == nil {
		s.limiter = l.newLimiter(stream)
	}
	_, _ = s.limiter.Write(data)
	if s.file == nil {
		w.printed(l.attempt, len(data))
	}
}

// newLimiter cuts only a log that nobody is reading, and a file for which the user has set a limit.
func (l *launch) newLimiter(stream int) *output.Limiter {
	const unlimited = math.MaxInt64
	file, spool := l.sinks[stream].file, &l.output[stream]
	switch {
	case file != nil && l.parts() > 1:
		return output.NewLimiter(userFile{l.worker, l.attempt, file.Name(), output.SharedAppender(file)}, cmp.Or(l.step.MaxOutput, unlimited))
	case file != nil:
		return output.NewLimiter(userFile{l.worker, l.attempt, file.Name(), file}, cmp.Or(l.step.MaxOutput, unlimited))
	case l.Reading == protocol.Unread:
		return output.NewLimiter(spool, l.step.OutputLimit())
	case l.Reading == protocol.ReadLive:
		spool.Live(l.step.OutputLimit())
	}
	return output.NewLimiter(spool, unlimited)
}

// printed arranges for new output to be sent. It waits a little, as most tasks end first, and
// longer as the attempt goes on, so that a chatty one does not make millions of chunks.
func (w *worker) printed(a *attempt, bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a.unstreamed += bytes; a.unstreamed >= frameBudget { // it fills a chunk, so waiting gains nothing
		a.unstreamed = 0
		w.outbox.stream(a)
	}
	if a.streamDue {
		return
	}
	a.streamDue = true
	a.streams++
	time.AfterFunc(min(50*time.Millisecond+time.Duration(a.streams)*time.Millisecond, 5*time.Second), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if a.streamDue = false; a.report == nil {
			w.outbox.stream(a)
		}
	})
}
