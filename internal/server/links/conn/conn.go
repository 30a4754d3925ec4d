// Package conn runs the real connections to workers. Start with [Host.Serve].
//
// Each connection has a goroutine that reads and a goroutine that writes, so the server's loop never waits for a
// worker. Those goroutines also do the slow work on the disk: they store the large values that arrive, and read the
// arguments of the calls that leave. A worker that sends faster than the disk takes its data is held back.
package conn

import (
	"errors"
	"io"
	"log"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// blockedPoll is how often a goroutine that waits for the disk checks whether the server has given up on the disk.
	blockedPoll = 100 * time.Millisecond
	// sampleLifetime lets one sample of a worker's load stand in for two that are late.
	sampleLifetime = 3 * protocol.SampleInterval
)

// Host is what all of a server's connections share.
type Host struct {
	Greeting protocol.Greeting
	Files    *storage.Files
	// DiskBlocked reports whether the server has given up waiting for the disk.
	DiskBlocked func() bool
	Log         *log.Logger
	// Stopped is closed when the server's loop has ended.
	Stopped <-chan struct{}
}

// conn is a [links.Conn].
type conn struct {
	socket net.Conn // nil while saved results are read from a file
	wakeUp chan struct{}
	closed chan struct{}
	once   sync.Once

	// active is set by any bytes that arrive. Storing is set while a frame waits for the server's disk or loop,
	// which is not the worker's fault.
	active, storing atomic.Bool
	sample          atomic.Pointer[sample]

	writing sync.Mutex // held for each write to the socket

	mu    sync.Mutex
	queue *[]links.Message // nil when empty
	acks  []protocol.AttemptID
}

type sample struct {
	load *api.Load
	at   time.Time
}

func newConn(socket net.Conn) *conn {
	return &conn{socket: socket, wakeUp: make(chan struct{}, 1), closed: make(chan struct{})}
}

// Serve runs a connection until it closes. It passes each frame to arrive, and at last the connection's end.
func (h *Host) Serve(socket net.Conn, arrive func(links.Arrival)) {
	c := newConn(socket)
	defer c.Close()
	// The hello must come in time. After the hello, the core watches for silence.
	_ = socket.SetDeadline(time.Now().Add(protocol.SilenceTimeout))
	if err := wire.WriteFrame(socket, &h.Greeting); err != nil {
		return
	}
	go newSender(c, h).run()
	frames := wire.NotifyOnRead(socket, func() { c.active.Store(true) })
	_ = h.receive(c, links.New(c), frames, arrive) // the core hears of the end, whatever its cause
}

func (h *Host) receive(c *conn, l *links.Link, frames io.Reader, arrive func(links.Arrival)) error {
	defer arrive(links.Arrival{Link: l})
	values := valueWriter{files: h.Files, diskBlocked: h.DiskBlocked, drafts: drafts{}}
	defer values.abandon()
	for first := true; ; first = false {
		frame := &protocol.FromWorker{}
		if err := wire.ReadFrame(frames, frame); err != nil {
			return err
		}
		if first != (frame.Hello != nil) {
			return errors.New("a hello must come first, and once")
		}
		if frame.Load != nil { // the loop need not hear of a sample
			c.sample.Store(&sample{frame.Load, time.Now()})
			continue
		}
		c.storing.Store(true)
		if first && c.socket != nil {
			_ = c.socket.SetDeadline(time.Time{})
		}
		if len(frame.Chunks)+len(frame.Reports) > 0 {
			h.keepPaceWithDisk()
		}
		unstored := values.store(frame.Pieces)
		frame.Pieces = nil
		arrive(links.Arrival{Link: l, Frame: frame, Unstored: unstored})
		c.storing.Store(false)
	}
}

func (h *Host) keepPaceWithDisk() {
	for {
		backlog, progress := h.Files.History.Backlog()
		if backlog <= health.SlowBacklog || h.DiskBlocked() {
			return
		}
		select {
		case <-progress:
		case <-time.After(blockedPoll):
		case <-h.Stopped:
			return
		}
	}
}

func (c *conn) Send(message links.Message) {
	c.mu.Lock()
	first := c.queue == nil
	if first {
		c.queue = spareQueues.Get().(*[]links.Message)
	}
	*c.queue = append(*c.queue, message)
	c.mu.Unlock()
	if first {
		c.Flush()
	}
}

func (c *conn) Acknowledge(id protocol.AttemptID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acks = append(c.acks, id)
}

func (c *conn) Flush() {
	select {
	case c.wakeUp <- struct{}{}:
	default:
	}
}

func (c *conn) Close() {
	if c.socket != nil {
		c.once.Do(func() {
			close(c.closed)
			wire.Drop(c.socket)
		})
	}
}

func (c *conn) Active() bool { return c.active.Swap(false) || c.storing.Load() }

func (c *conn) Load() *api.Load {
	if latest := c.sample.Load(); latest != nil && time.Since(latest.at) < sampleLifetime {
		return latest.load
	}
	return nil
}

// Write sends one whole frame.
func (c *conn) Write(frame []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.socket.Write(frame)
}
