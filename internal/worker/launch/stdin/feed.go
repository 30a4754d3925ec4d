// Package stdin is the worker's part in bringing the standard input of `sortie run` to a task. Start with [OpenFile]
// or [OpenPipe]. Package client/stdin describes the whole protocol.
package stdin

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

// Linux sends no event when a pipe becomes empty, so the pipe is polled, with a pause that grows between these two.
const (
	shortestPause = 100 * time.Microsecond
	longestPause  = 50 * time.Millisecond
)

var errWithheld = errors.New("only the single task of a `sortie run` gets that input; " +
	"redirect the input inside --shell text, " +
	"or if the task needs none, start a new job with < /dev/null after the sortie command")

// Feed is the standard input of one attempt.
type Feed struct {
	taskEnd int
	start   int64 // of a file

	// The other fields are for a pipe. The task sees the end of the pipe only when the whole input has passed.
	feedEnd *os.File
	ctx     context.Context
	cancel  context.CancelFunc
	done    chan struct{}
	written int64
	// fault is why no more input can be had. A dummy byte then waits in the pipe, to show whether the task reads at
	// all.
	fault error
}

// OpenFile returns nil unless this node sees the same file as the submitter, unchanged. It can block on a hung mount.
func OpenFile(wanted *task.StdinFile) *Feed {
	// Without O_NONBLOCK, a FIFO of that name would be waited for.
	fd, err := unix.Open(wanted.Path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	_, err = unix.Seek(fd, wanted.Offset, io.SeekStart)
	err = errors.Join(err, unix.Fstat(fd, &stat), unix.SetNonblock(fd, false))
	same := stat.Ino == wanted.Inode && stat.Size == wanted.Size && task.Instant(stat.Mtim.Nano()) == wanted.Modified
	if err != nil || !same {
		process.Close(fd)
		return nil
	}
	return &Feed{taskEnd: fd, start: wanted.Offset}
}

// OpenPipe starts to fetch a job's input. If the task reads what cannot be had, stop is called with
// the reason, while the task still waits.
func OpenPipe(c *client.Client, job task.JobID, withheld bool, stop func(error)) (*Feed, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(ends[1], true) // so that a write can be given up
	f := &Feed{taskEnd: ends[0], feedEnd: os.NewFile(uintptr(ends[1]), "stdin"), done: make(chan struct{})}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	if withheld {
		f.refuse(errWithheld) // before the task can look
	}
	go func() {
		defer close(f.done)
		if !withheld {
			f.fetch(c, job)
		}
		if f.fault != nil && f.awaitEmpty(longestPause) {
			stop(f.fault)
		}
	}()
	return f, nil
}

// Fd is the descriptor to give to the task.
func (f *Feed) Fd() uintptr { return uintptr(f.taskEnd) }

func (f *Feed) fetch(c *client.Client, job task.JobID) {
	var source string
	for f.awaitEmpty(shortestPause) {
		piece, err := c.AskStdin(f.ctx, job, api.StdinRequest{Offset: f.written})
		switch {
		case f.ctx.Err() != nil, errors.Is(err, client.ErrNoServer), err == nil && piece == nil:
			continue
		case err != nil:
		case piece.Fault != "":
			err = errors.New(piece.Fault)
		case f.written > 0 && piece.Source != source:
			err = api.ErrStdinGone
		case len(piece.Data) == 0:
			_ = f.feedEnd.Close()
			return
		}
		if err != nil {
			f.refuse(err)
			return
		}
		n, _ := f.feedEnd.Write(piece.Data) // only Close cuts it short
		f.written, source = f.written+int64(n), piece.Source
	}
}

// refuse must be called with an empty pipe. A task that has read part of its input fails at once. Any other task gets
// the dummy byte, and fails only if it reads.
func (f *Feed) refuse(fault error) {
	f.fault = fault
	if f.written == 0 {
		_, err := f.feedEnd.WriteString("\n")
		if err != nil { // the task has ended, with nothing read
			f.fault = nil
		}
	}
}

// awaitEmpty reports whether the task has read all that was written, and false once the feed is closed.
func (f *Feed) awaitEmpty(pause time.Duration) bool {
	for unread(f.taskEnd) > 0 && attempt.Sleep(f.ctx, pause) {
		pause = min(2*pause, longestPause)
	}
	return f.ctx.Err() == nil
}

// Close is called after the task has ended. It returns how much the task read, and why the task lacked input, if it
// did.
func (f *Feed) Close() (read int64, fault error) {
	defer process.Close(f.taskEnd)
	if f.feedEnd == nil {
		offset, _ := unix.Seek(f.taskEnd, 0, io.SeekCurrent)
		return offset - f.start, nil
	}
	f.cancel()
	_ = f.feedEnd.SetWriteDeadline(time.Now())
	<-f.done
	_ = f.feedEnd.Close()
	left := int64(unread(f.taskEnd))
	if f.fault == nil {
		return f.written - left, nil
	}
	if left > 0 {
		return 0, nil
	}
	return f.written, f.fault
}

// unread counts the bytes that wait in a pipe.
func unread(fd int) int {
	count, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	return int(count)
}
