// Package wire is how sortie's processes reach each other, through ports under mutually authenticated TLS. A server's
// port speaks HTTP to clients, and length-prefixed CBOR frames to workers. Package peer speaks on a worker's port.
package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// MaxFrame bounds one frame. Batches are far smaller, but one call may have very many inputs.
const MaxFrame = 1 << 30

// maxSpare is the longest buffer that is kept for another frame.
const maxSpare = 2 << 20

// spares holds frame buffers for all connections, so that ten thousand idle connections hold none.
var spares = sync.Pool{New: func() any { return new([]byte) }}

func putBack(spare *[]byte) {
	if cap(*spare) <= maxSpare {
		spares.Put(spare)
	}
}

// AppendFrame encodes a message, with its length.
func AppendFrame(to []byte, message any) []byte {
	frame := codec.Append(append(to, 0, 0, 0, 0), message)
	binary.BigEndian.PutUint32(frame[len(to):], uint32(len(frame)-len(to)-4))
	return frame
}

// WriteFrame sends one message. Only one goroutine may write at a time.
func WriteFrame(w io.Writer, message any) error {
	frame := spares.Get().(*[]byte)
	defer putBack(frame)
	*frame = AppendFrame((*frame)[:0], message)
	if size := len(*frame) - 4; size > MaxFrame {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrame)
	}
	_, err := w.Write(*frame)
	return err
}

// ReadFrame receives one message. Memory grows with the bytes that arrive, not with the length claimed.
func ReadFrame(r io.Reader, message any) error {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(prefix[:]))
	if size > MaxFrame {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrame)
	}
	body := spares.Get().(*[]byte)
	defer putBack(body)
	for have := 0; have < size; have = len(*body) {
		more := min(size-have, max(have, 1<<20))
		*body = slices.Grow((*body)[:have], more)[:have+more]
		if _, err := io.ReadFull(r, (*body)[have:]); err != nil {
			//nolint:errorlint // only a clean end may be io.EOF
			return fmt.Errorf("a frame is cut short (%v): %w", err, io.ErrUnexpectedEOF)
		}
	}
	return codec.Decode((*body)[:size], message)
}

// NotifyOnRead calls heard whenever bytes arrive, so that a long frame on a slow link is not taken for silence.
func NotifyOnRead(r io.Reader, heard func()) io.Reader { return notifyingReader{r, heard} }

type notifyingReader struct {
	io.Reader
	heard func()
}

func (h notifyingReader) Read(into []byte) (int, error) {
	n, err := h.Reader.Read(into)
	if n > 0 {
		h.heard()
	}
	return n, err
}
