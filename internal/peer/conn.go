package peer

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	heartbeat = time.Second
	// silentBeats is how many heartbeats may be missed in a row. They are counted, and not timed, so that a process
	// that was suspended does not blame its peers.
	silentBeats = 5

	// A frame is its length, in headerSize bytes, and then that many bytes of data. Two lengths are marks instead.
	headerSize    = 4
	heartbeatMark = 0
	endMark       = math.MaxUint32
	maxFrame      = 1 << 30
	// recordSize is the most that TLS puts into one record. A frame's header shares a record with its first data.
	recordSize = 16 << 10
)

var errSilent = fmt.Errorf("%w: it has fallen silent", ErrUnreachable)

// conn is a connection to a peer whose silence is noticed. Both ends send heartbeats between their data. So a read
// fails within seconds of a cut or a crash, also through the relay, and yet either end may take as long as it likes to
// answer or to read. TCP cannot tell those cases apart once it has bytes to send.
type conn struct {
	net.Conn
	onSilence func()
	closed    chan struct{}
	closing   sync.Once

	writing sync.Mutex
	wrote   atomic.Bool // since the last heartbeat was due
	record  []byte

	reading atomic.Bool
	missed  atomic.Int32
	header  [headerSize]byte
	have    int    // of the header, because a deadline may interrupt a read at any byte
	left    uint32 // of the frame's data, or endMark
}

func newConn(below net.Conn, onSilence func()) *conn {
	c := &conn{Conn: below, onSilence: onSilence, closed: make(chan struct{})}
	go c.watch(time.NewTicker(heartbeat))
	return c
}

func (c *conn) watch(ticker *time.Ticker) {
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-c.closed:
			return
		}
		if c.reading.Load() && c.missed.Add(1) > silentBeats {
			c.onSilence()
			_ = c.Close()
			return
		}
		if !c.wrote.Swap(false) && c.writing.TryLock() {
			go func() { // the write blocks for as long as the peer does not read
				defer c.writing.Unlock()
				_ = c.writeFrame(heartbeatMark, nil)
			}()
		}
	}
}

func (c *conn) Read(into []byte) (int, error) {
	for c.left == 0 {
		n, err := c.readBelow(c.header[c.have:])
		c.have += n
		if c.have == headerSize {
			c.have, c.left = 0, binary.BigEndian.Uint32(c.header[:])
		} else if err != nil {
			return 0, err
		}
	}
	if c.left == endMark {
		return 0, io.EOF
	}
	n, err := c.readBelow(into[:min(len(into), int(c.left))])
	c.left -= uint32(n)
	return n, err
}

func (c *conn) readBelow(into []byte) (int, error) {
	c.reading.Store(true)
	n, err := c.Conn.Read(into)
	c.reading.Store(false)
	if n > 0 {
		c.missed.Store(0)
	} else if err != nil && c.missed.Load() > silentBeats {
		err = errSilent
	}
	return n, err
}

func (c *conn) Write(data []byte) (written int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for written < len(data) {
		frame := data[written:min(len(data), written+maxFrame)]
		if err := c.writeFrame(uint32(len(frame)), frame); err != nil {
			return written, err
		}
		c.wrote.Store(true)
		written += len(frame)
	}
	return written, nil
}

// writeFrame needs the lock.
func (c *conn) writeFrame(header uint32, data []byte) error {
	first := min(len(data), recordSize-headerSize)
	c.record = append(binary.BigEndian.AppendUint32(c.record[:0], header), data[:first]...)
	if first < len(data) {
		return wire.WriteBatched(c.Conn, c.record, data[first:])
	}
	_, err := c.Conn.Write(c.record)
	return err
}

// end makes the peer read io.EOF after all that has been written. The peer then closes the connection. To close it from
// this end could lose the last data, because TCP answers the peer's next heartbeat with a reset.
func (c *conn) end() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.writeFrame(endMark, nil)
}

func (c *conn) Close() error {
	c.closing.Do(func() {
		close(c.closed)
		_ = c.SetDeadline(time.Now())
		go wire.Drop(c.Conn) // a stream through ssh cannot be closed while its link is silent
	})
	return nil
}

// Join copies bytes both ways between a local connection and a stream, until either ends, and then closes both. The
// stream comes from [Client.Stream] or [wire.AcceptUpgrade], and its other end must be in Join too. All that a local
// connection wrote before it was closed arrives.
func Join(local, stream net.Conn) {
	defer stream.Close()
	defer local.Close()
	go func() {
		_, _ = copyAll(stream, local)
		_ = stream.(*conn).end()
	}()
	if _, err := copyAll(local, stream); err != nil {
		// If it is the local connection that has gone, its last bytes may still be on their way to the peer.
		_, _ = io.Copy(io.Discard, stream)
	}
}

// copyAll is [io.Copy] with a buffer that holds several TLS records, whatever the two ends are.
func copyAll(to io.Writer, from io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 4*recordSize))
}
