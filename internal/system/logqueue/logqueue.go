// Package logqueue keeps a log on a slow, hung or full disk from holding up the
// program that writes it. It imports little, as package self uses it.
package logqueue

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// limit is how many bytes may wait, besides those that are being written.
	limit = 256 << 10
	// closeWait is how long Close waits for the log.
	closeWait = time.Second
)

// A Writer queues lines, and writes them in the background. It drops the lines
// that do not fit in the queue or that the log refuses, and says how many in the
// log once that works again. It is safe for concurrent use.
type Writer struct {
	to   io.Writer
	done chan struct{} // closed when the background writer has ended

	mu      sync.Mutex
	changed sync.Cond
	queue   []byte
	dropped int // lines that came after those in the queue
	closed  bool
}

// New returns a Writer that writes to the given log.
func New(to io.Writer) *Writer {
	w := &Writer{to: to, done: make(chan struct{})}
	w.changed.L = &w.mu
	go w.drain()
	return w
}

// Write queues p, which should be whole lines. It never blocks and never fails.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dropped > 0 || len(w.queue)+len(p) > limit {
		w.dropped += countLines(p)
	} else {
		w.queue = append(w.queue, p...)
	}
	w.changed.Signal()
	return len(p), nil
}

// Close waits for at most a second until the queue is written. It leaves the
// underlying log open.
func (w *Writer) Close() error {
	w.mu.Lock()
	w.closed = true
	w.changed.Signal()
	w.mu.Unlock()
	select {
	case <-w.done:
		return nil
	case <-time.After(closeWait):
		return errors.New("the log has not answered for " + closeWait.String())
	}
}

// drain writes the queue until the Writer is closed.
func (w *Writer) drain() {
	defer close(w.done)
	lost := 0 // lines that were dropped, of which the log has not been told
	reportLost := func() {
		if lost == 0 {
			return
		}
		notice := "sortie: dropped " + strconv.Itoa(lost) + " log lines, because the log was slow or full\n"
		if _, err := w.to.Write([]byte(notice)); err == nil {
			lost = 0
		}
	}
	for {
		lines, dropped, closed := w.take()
		reportLost()
		if len(lines) > 0 {
			if n, err := w.to.Write(lines); err != nil {
				lost += countLines(lines[n:])
			}
		}
		if dropped > 0 {
			lost += dropped
			reportLost()
		}
		if closed {
			return
		}
	}
}

// take waits until there is something to do, and empties the queue.
func (w *Writer) take() (lines []byte, dropped int, closed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) == 0 && w.dropped == 0 && !w.closed {
		w.changed.Wait()
	}
	lines, dropped = w.queue, w.dropped
	w.queue, w.dropped = nil, 0
	return lines, dropped, w.closed
}

func countLines(p []byte) int { return max(strings.Count(string(p), "\n"), 1) }
