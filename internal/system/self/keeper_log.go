package self

import (
	"io"
	"os"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/logqueue"
)

// relay passes a worker's output to its log file through a pipe. The log is often in the cluster's directory, which can
// hang. A hung log would block the worker's messages, and also each child of the worker when it closed its copy of the
// descriptor.
type relay struct {
	io.Writer // the log, for the keeper's own messages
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

// drain waits up to a second for the worker's last output. A worker that is stuck in its exit keeps the pipe open.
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

// DropStdin replaces a worker's standard input with /dev/null, because the input too may be a file on a mount that
// hangs.
func DropStdin() {
	if null, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err == nil && null != 0 {
		_, _ = syscall.Dup3(null, 0, 0), syscall.Close(null)
	}
}
