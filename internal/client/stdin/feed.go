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
	"github.com/sortie-hpc/sortie/internal/task"
)

// Linux tells nobody when a pipe has become empty, so it is looked at ever less often.
const (
	shortestPause = 100 * time.Microsecond
	longestPause  = 50 * time.Millisecond
)

var errWithheld = errors.New("only a lone task of `sortie run` gets that; redirect it within --shell text, " +
	"or if the task needs none, start a new job with < /dev/null after the sortie command")

// Feed is the standard input of one attempt.
type Feed struct {
	theirs int
	start  int64 // of a file

	// The rest is for a pipe. The task sees its end only when the whole input has passed.
	ours    *os.File
	ctx     context.Context
	cancel  context.CancelFunc
	done    chan struct{}
	written int64
	// fault is why there is no more input. A byte that is none then waits in the pipe, to show whether the task reads.
	fault error
}

// OpenFile returns nil unless this node has the very file, unchanged. It can block, on a hung mount.
func OpenFile(wanted *task.StdinFile) *Feed {
	// Without O_NONBLOCK, a FIFO of that name would be waited for.
	fd, err := unix.Open(wanted.Path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	_, err = unix.Seek(fd, wanted.Offset, io.SeekStart)
	err = errors.Join(err, unix.Fstat(fd, &stat), unix.SetNonblock(fd, false))
	found := identify(&stat)
	found.Path, found.Offset = wanted.Path, wanted.Offset
	if err != nil || found != *wanted {
		_ = unix.Close(fd)
		return nil
	}
	return &Feed{theirs: fd, start: wanted.Offset}
}

// OpenPipe starts to fetch a job's input. If the task reads what cannot be had, stop is called with
// the reason, while the task still waits.
func OpenPipe(c *client.Client, job task.JobID, withheld bool, stop func(error)) (*Feed, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(ends[1], true) // so that a write can be given up
	f := &Feed{theirs: ends[0], ours: os.NewFile(uintptr(ends[1]), "stdin"), done: make(chan struct{})}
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
func (f *Feed) Fd() uintptr { return uintptr(f.theirs) }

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
			err = ErrGone
		case len(piece.Data) == 0:
			_ = f.ours.Close()
			return
		}
		if err != nil {
			f.refuse(err)
			return
		}
		n, _ := f.ours.Write(piece.Data) // only Close cuts it short
		f.written, source = f.written+int64(n), piece.Source
	}
}

// refuse needs an empty pipe. A task that has read some of its input must get all, so that fails at once.
func (f *Feed) refuse(fault error) {
	f.fault = fault
	if f.written == 0 {
		_, err := f.ours.WriteString("\n")
		if err != nil { // the task has ended, with nothing read
			f.fault = nil
		}
	}
}

// awaitEmpty reports whether the task has read all that was written, and false once the feed is closed.
func (f *Feed) awaitEmpty(pause time.Duration) bool {
	for ; unread(f.theirs) > 0; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-f.ctx.Done():
			return false
		}
	}
	return f.ctx.Err() == nil
}

// Close follows the task's end. It returns how much the task has read, and why it lacked input, if it did.
func (f *Feed) Close() (read int64, fault error) {
	defer unix.Close(f.theirs) //nolint:errcheck // it was only read
	if f.ours == nil {
		offset, _ := unix.Seek(f.theirs, 0, io.SeekCurrent)
		return offset - f.start, nil
	}
	f.cancel()
	_ = f.ours.SetWriteDeadline(time.Now())
	<-f.done
	_ = f.ours.Close()
	left := int64(unread(f.theirs))
	if f.fault == nil {
		return f.written - left, nil
	}
	if left > 0 {
		return 0, nil
	}
	return f.written, f.fault
}
