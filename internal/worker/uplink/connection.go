package uplink

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

const (
	// redialAfter is the silence after which the worker looks for the server elsewhere. The worker keeps the
	// old connection meanwhile, because the server takes a closed connection for a dead worker.
	redialAfter = 2*protocol.Heartbeat + time.Second
	redialPause = 250 * time.Millisecond
)

// connection is one TCP connection to the server, with a goroutine that reads it and another that writes to it.
type connection struct {
	conn    net.Conn
	address string       // see [Link.Address]
	heard   atomic.Int64 // when the server last sent a byte, in Unix nanoseconds
	broken  chan struct{}
	refusal error // set before broken is closed
	running sync.WaitGroup
}

func (c *connection) silence() time.Duration { return time.Since(time.Unix(0, c.heard.Load())) }

func (c *connection) isBroken() bool {
	select {
	case <-c.broken:
		return true
	default:
		return false
	}
}

func (c *connection) healthy() bool { return c != nil && !c.isBroken() && c.silence() < redialAfter }

func (c *connection) lapsed() bool {
	return c != nil && c.silence() >= protocol.SilenceTimeout-protocol.Heartbeat
}

// hear notes a sign of life. A connection that has lapsed stays so, because the bytes may be old ones that waited
// while the worker was suspended.
func (c *connection) hear() {
	if !c.lapsed() {
		c.heard.Store(time.Now().UnixNano())
	}
}

// awaitTrouble waits for a while, and reports whether the connection is broken or has been silent for too long.
func (c *connection) awaitTrouble(ctx context.Context) bool {
	select {
	case <-c.broken:
		return true
	case <-ctx.Done():
		return false
	case <-time.After(redialAfter - c.silence()):
		return c.silence() >= redialAfter
	}
}

func (c *connection) close() {
	if c != nil {
		wire.Drop(c.conn)
		c.running.Wait()
	}
}

// Run keeps the worker connected. It returns nil after [Link.Leave], or else the reason why the worker must exit.
func (l *Link) Run(handler Handler) error {
	ctx := l.staying
	var current *connection
	defer func() { current.close() }()
	lastContact := time.Now()
	var lastLogged string
	for failures := 0; ctx.Err() == nil; {
		if current != nil {
			if !current.awaitTrouble(ctx) {
				continue
			}
			lastContact = time.Now().Add(-current.silence())
			if current.isBroken() {
				current.close()
				if current.refusal != nil {
					return current.refusal
				}
				current = nil
				lastContact = time.Now()
			}
		}
		conn, access, err := l.dialer.dial(ctx)
		if err == nil {
			l.Blobs.Use(clusterdir.BlobsHere(access))
			current.close()
			current = l.open(conn, handler)
			failures, lastLogged = 0, ""
			continue
		}
		if ctx.Err() != nil {
			break
		}
		if err := l.dialer.giveUp(err, lastContact, current != nil, handler); err != nil {
			return err
		}
		if err.Error() != lastLogged {
			lastLogged = err.Error()
			log.Printf("worker on %s: %s; trying again", l.dialer.host, lastLogged)
		}
		failures++
		pause := redialPause * time.Duration(min(1+failures/20, 8))
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
		}
	}
	return nil
}

func (l *Link) open(conn net.Conn, handler Handler) *connection {
	c := &connection{conn: conn, address: l.Address(), broken: make(chan struct{})}
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok && !local.IP.IsLoopback() {
		c.address = local.IP.String()
	}
	c.heard.Store(time.Now().UnixNano())
	l.latest.Store(c)
	messages := l.connect(handler)
	c.running.Go(func() {
		c.refusal = c.read(handler)
		l.Update((*mailbox.Mailbox).Disconnect)
		l.Records.Disconnect()
		handler.Disconnected()
		close(c.broken)
	})
	c.running.Go(func() {
		l.write(conn, messages, c.broken)
		wire.Drop(conn)
	})
	return c
}

// read passes on the server's batches until the connection fails, or until the server refuses the worker.
func (c *connection) read(handler Handler) (refusal error) {
	reader := bufio.NewReaderSize(wire.NotifyOnRead(c.conn, c.hear), 32<<10)
	for {
		var batch protocol.ToWorker
		if wire.ReadFrame(reader, &batch) != nil {
			return nil //nolint:nilerr // a broken connection is no refusal
		}
		if batch.Refusal != "" {
			return errors.New("the server has refused this worker: " + batch.Refusal)
		}
		if !c.lapsed() {
			handler.Obey(&batch)
		}
	}
}

// write sends frames until the connection fails or done is closed.
func (l *Link) write(conn io.Writer, messages *mailbox.Connection, done <-chan struct{}) {
	heartbeat := time.NewTicker(protocol.Heartbeat)
	defer heartbeat.Stop()
	var err error
	for err == nil && l.flush(conn, messages) == nil {
		select {
		case <-l.wakeUp:
		case <-heartbeat.C:
			err = wire.WriteFrame(conn, &protocol.FromWorker{})
		case load := <-l.loads:
			heartbeat.Reset(protocol.Heartbeat)
			err = wire.WriteFrame(conn, &protocol.FromWorker{Load: load})
		case <-done:
			return
		}
	}
}
