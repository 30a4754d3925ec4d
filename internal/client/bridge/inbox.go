package bridge

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

// errGone says that Python has died, or has asked for an abort.
var errGone = errors.New("its Python program was interrupted, or has gone")

// errAborted is the errGone of an abort.
var errAborted = fmt.Errorf("%w", errGone)

// inbox queues Python's messages. It has no bound, so that the end of the input is seen at once even while the server
// is away. Python bounds the queued bytes itself, with sync messages.
type inbox struct {
	mu       sync.Mutex
	messages []*message
	arrived  chan struct{}
}

func newInbox() *inbox { return &inbox{arrived: make(chan struct{}, 1)} }

func (b *inbox) put(m *message) {
	b.mu.Lock()
	b.messages = append(b.messages, m)
	b.mu.Unlock()
	select {
	case b.arrived <- struct{}{}:
	default:
	}
}

// poll returns nil if no message waits.
func (b *inbox) poll() *message {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.messages) == 0 {
		return nil
	}
	m := b.messages[0]
	b.messages[0], b.messages = nil, b.messages[1:]
	return m
}

// remove takes out the messages for which handled returns true. It sees them in order.
func (b *inbox) remove(handled func(*message) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.messages = slices.DeleteFunc(b.messages, handled)
}

func (b *inbox) wait(ctx context.Context) (*message, error) {
	for {
		if m := b.poll(); m != nil {
			return m, nil
		}
		select {
		case <-b.arrived:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// fill reads frames until Python has gone, and says why it stopped.
func (b *inbox) fill(in io.Reader, leaving *leaving, abort func()) error {
	buffered := bufio.NewReaderSize(in, 64<<10)
	for {
		m, err := readFrame(buffered)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return errGone
		case err != nil:
			return err
		case m.Type == "abort":
			abort()
		case m.Type == "leave":
			leaving.allow()
		case m.Type == "interrupt":
			leaving.interrupt()
		default:
			b.put(m)
		}
	}
}

// watchParent returns when Python dies. A child that it forked may keep the input open.
func watchParent(ctx context.Context, parent int) error {
	tick := time.NewTicker(500 * time.Millisecond)
	defer tick.Stop()
	for os.Getppid() == parent {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errGone
}
