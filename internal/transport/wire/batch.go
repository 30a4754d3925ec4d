package wire

import (
	"cmp"
	"crypto/tls"
	"net"
	"sync"
)

// batchSize is how much [WriteBatched] gathers for one system call. It fits a core's own cache.
const batchSize = 256 << 10

var spareBatches = sync.Pool{New: func() any { return new(make([]byte, 0, batchSize)) }}

// batching is the connection below TLS, which can gather what TLS writes.
type batching struct {
	net.Conn
	mu    sync.Mutex
	batch *[]byte // nil unless it is gathering
}

// WriteBatched writes some pieces. TLS makes one system call for each 16 KB by itself, and this makes far fewer.
// Only one goroutine may write at a time.
func WriteBatched(conn net.Conn, pieces ...[]byte) (err error) {
	if secure, ok := conn.(*tls.Conn); ok {
		if below, ok := secure.NetConn().(*batching); ok {
			below.begin()
			defer func() { err = cmp.Or(err, below.end()) }()
		}
	}
	for _, piece := range pieces {
		if _, err := conn.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (b *batching) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batch = spareBatches.Get().(*[]byte)
}

func (b *batching) end() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.flush()
	spareBatches.Put(b.batch)
	b.batch = nil
	return err
}

func (b *batching) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.batch == nil {
		return b.Conn.Write(data)
	}
	if len(*b.batch)+len(data) > batchSize {
		if err := b.flush(); err != nil {
			return 0, err
		}
	}
	*b.batch = append(*b.batch, data...)
	return len(data), nil
}

func (b *batching) flush() error {
	_, err := b.Conn.Write(*b.batch)
	*b.batch = (*b.batch)[:0]
	return err
}
