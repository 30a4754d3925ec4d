package stdin

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// keptSize is how much of a stream is kept for a later attempt.
const keptSize = 16 << 20

var errShared = errors.New("another process has read from the same pipe; give the task an input of its own")

// stream is a pipe, a socket or a device, which can be read only once.
type stream struct {
	taken int64
	kept  []byte // everything that was consumed, until that exceeds keptSize
	// peeked holds the bytes after the consumed ones. They are still in the stream, unless the stream is a device.
	peeked   []byte
	isDevice bool
}

func (s *stream) peek(offset int64) ([]byte, error) {
	if offset < int64(len(s.kept)) {
		return s.kept[offset:min(offset+pieceSize, s.taken)], nil
	}
	if offset < s.taken {
		return nil, fmt.Errorf("an earlier attempt has used the input up, as `sortie run` keeps only %s of a pipe; "+
			"redirect the input from a file instead, with <", task.FormatBytes(keptSize))
	}
	if offset > s.taken+int64(len(s.peeked)) {
		return nil, api.ErrStdinGone
	}
	if err := s.advance(offset); err != nil {
		return nil, err
	}
	if len(s.peeked) > 0 {
		return s.peeked, nil
	}
	if !readable(unix.Stdin, 0) {
		return nil, errIdle
	}
	data, err := s.look()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return nil, errIdle
	}
	if err != nil {
		return nil, fmt.Errorf("`sortie run` cannot read the input: %w", err)
	}
	s.peeked = data
	return data, nil
}

// look returns what waits in the stream, and leaves it there if it can.
func (s *stream) look() ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(unix.Stdin, &stat); err != nil {
		return nil, err
	}
	data := make([]byte, pieceSize)
	var n int
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFIFO:
		n, err = peekPipe(data)
	case unix.S_IFSOCK:
		n, _, err = unix.Recvfrom(unix.Stdin, data, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	default:
		s.isDevice = true
		n, err = unix.Read(unix.Stdin, data)
	}
	return data[:max(n, 0)], err
}

// peekPipe copies the waiting bytes through a second pipe, because only tee(2) reads a pipe without consuming it.
func peekPipe(data []byte) (int, error) {
	copied, into, err := process.Pipe()
	if err != nil {
		return 0, err
	}
	defer process.Close(copied, into)
	enlarge(into)
	n, err := unix.Tee(unix.Stdin, into, len(data), unix.SPLICE_F_NONBLOCK)
	if n <= 0 {
		return 0, err
	}
	return unix.Read(copied, data)
}

// enlarge lets a pipe hold a whole piece. A failure only makes the pieces smaller.
func enlarge(pipe int) { _, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, pieceSize) }

func (s *stream) advance(offset int64) error {
	count := min(offset-s.taken, int64(len(s.peeked)))
	if count <= 0 {
		return nil
	}
	if !s.isDevice {
		if err := discard(s.peeked[:count]); err != nil {
			return err
		}
	}
	if s.taken < process.PipeSize && s.taken+count >= process.PipeSize { // the input is large
		enlarge(unix.Stdin)
	}
	s.taken += count
	if s.taken <= keptSize {
		s.kept = append(s.kept, s.peeked[:count]...)
	} else {
		s.kept = nil
	}
	s.peeked = s.peeked[count:]
	return nil
}

// discard consumes the bytes that were peeked at, and fails if the stream now holds other bytes.
func discard(expected []byte) error {
	buffer := make([]byte, len(expected))
	for len(expected) > 0 {
		if unread(unix.Stdin) == 0 {
			return errShared
		}
		n, err := unix.Read(unix.Stdin, buffer[:len(expected)])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 || !bytes.Equal(buffer[:n], expected[:n]) {
			return errShared
		}
		expected = expected[n:]
	}
	return nil
}
