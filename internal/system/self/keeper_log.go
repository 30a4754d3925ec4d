package self

import (
	"io"
	"os"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/logqueue"
)

// relay stands between a worker and a log file, which is often in the cluster's directory. Should that
// hang, it would hold up the worker's messages, and each child of the worker as it closed its copy.
type relay struct {
	io.Writer // the log, for the keeper's own words
	theirs    *os.File
	queue     *logqueue.Writer // nil if the worker has the stream itself
	drained   chan struct{}
}

func newRelay(stream *os.File) *relay {
	r := &relay{Writer: stream, theirs: stream}
	if info, err := stream.Stat(); err != nil || !info.Mode().IsRegular() {
		return r
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return r
	}
	r.theirs, r.queue, r.drained = theirs, logqueue.New(stream), make(chan struct{})
	r.Writer = r.queue
	go func() {
		defer close(r.drained)
		_, _ = io.Copy(r.queue, ours)
	}()
	return r
}

// drain takes the worker's last words. A worker that is stuck in its exit keeps the pipe open.
func (r *relay) drain() {
	if r.queue == nil {
		return
	}
	_ = r.theirs.Close()
	select {
	case <-r.drained:
	case <-time.After(time.Second):
	}
}

func (r *relay) close() {
	if r.queue != nil {
		_ = r.queue.Close() // there is no other place to say that the log is hung
	}
}

// DropStdin puts /dev/null in the place of a worker's input, for the same reason.
func DropStdin() {
	if null, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err == nil && null != 0 {
		_, _ = syscall.Dup3(null, 0, 0), syscall.Close(null)
	}
}
