package bridge

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/sortie-hpc/sortie/internal/task"
)

// A frame is the length of its header in 4 bytes and that of its body in 8, both big-endian,
// then the header as JSON, then the body. The header gives the sizes of the body's parts.
const (
	prefixBytes = 12
	// The longest header is that of a cancel which lists every task of the largest job.
	maxHeader = 10 * task.MaxTasks
	// Python stops adding to a body once the body is large, so the last value added may be of any size.
	maxBody = task.MaxValue + task.MaxSubmission
)

// readFrame returns io.EOF only between frames.
func readFrame(in io.Reader) (*message, error) {
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(in, prefix[:]); err != nil {
		return nil, err
	}
	headerSize, bodySize := binary.BigEndian.Uint32(prefix[:]), binary.BigEndian.Uint64(prefix[4:])
	if headerSize > maxHeader || bodySize > maxBody {
		return nil, errors.New("the input is not frames; only the sortie Python package runs this command")
	}
	header := make([]byte, headerSize)
	m := &message{body: make([]byte, bodySize)}
	for _, part := range [][]byte{header, m.body} {
		if _, err := io.ReadFull(in, part); err != nil {
			return nil, io.ErrUnexpectedEOF
		}
	}
	if err := json.Unmarshal(header, m); err != nil {
		return nil, fmt.Errorf("read a frame's header: %w", err)
	}
	return m, nil
}

// parts cuts the body into pieces of the header's sizes.
func (m *message) parts() ([][]byte, error) {
	parts, rest := make([][]byte, len(m.Sizes)), m.body
	for i, size := range m.Sizes {
		if size < 0 || size > len(rest) {
			return nil, fmt.Errorf("the body of a %s frame is shorter than its parts", m.Type)
		}
		parts[i], rest = rest[:size:size], rest[size:]
	}
	return parts, nil
}

// frameWriter may be used from any goroutine.
type frameWriter struct {
	mu  sync.Mutex
	out *bufio.Writer
}

func newFrameWriter(out io.Writer) *frameWriter {
	return &frameWriter{out: bufio.NewWriterSize(out, 64<<10)}
}

// write ignores a broken pipe, because the bridge learns from its input that Python has gone.
func (w *frameWriter) write(header any, parts ...[]byte) {
	text, err := json.Marshal(header)
	if err != nil {
		panic(err)
	}
	var size uint64
	for _, part := range parts {
		size += uint64(len(part))
	}
	prefix := binary.BigEndian.AppendUint32(make([]byte, 0, prefixBytes), uint32(len(text)))

	w.mu.Lock()
	defer w.mu.Unlock()
	_, _ = w.out.Write(binary.BigEndian.AppendUint64(prefix, size))
	_, _ = w.out.Write(text)
	for _, part := range parts {
		_, _ = w.out.Write(part)
	}
	_ = w.out.Flush()
}

// Pollable opens an inherited pipe for Go's poller. A goroutine that waits for the pipe then blocks no thread, which
// saves a hand-off between threads for each frame.
func Pollable(fd int) *os.File {
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "pipe")
}
