package process

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// Pipe returns a pipe whose reading end, which is ours, never blocks.
func Pipe() (ours, theirs int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, -1, err
	}
	if _, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK); err != nil {
		return -1, -1, errors.Join(err, unix.Close(ends[0]), unix.Close(ends[1]))
	}
	return ends[0], ends[1], nil
}

// Terminal is like [Pipe], but the writer sees a terminal, and so flushes each line. Bytes pass unchanged. When the
// node has no pseudo-terminal left, it returns a pipe.
func Terminal() (ours, theirs int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	ours, err = unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return Pipe()
	}
	number, err := unix.IoctlGetUint32(ours, unix.TIOCGPTN)
	unlockErr := unix.IoctlSetPointerInt(ours, unix.TIOCSPTLCK, 0)
	rawErr := unix.IoctlSetTermios(ours, unix.TCSETS, &unix.Termios{Cflag: unix.CS8 | unix.B38400})
	if errors.Join(err, unlockErr, rawErr) == nil {
		theirs, err = unix.Open(fmt.Sprint("/dev/pts/", number), flags, 0)
		if err == nil {
			return ours, theirs, nil
		}
	}
	Close(ours)
	return Pipe()
}

// Null is /dev/null, for a child's standard input.
var Null = sync.OnceValue(func() uintptr {
	fd, _ := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0) // -1 leaves the child's input closed
	return uintptr(fd)
})

// Close closes pipes and sockets, which have no failed write to report.
func Close(descriptors ...int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

// PipeSize is what a pipe holds, unless its user enlarges it.
const PipeSize = 64 << 10

// terminalRead is the most that one read of a terminal gives, though it may hold more.
const terminalRead = 4095

var readBuffers = sync.Pool{New: func() any { return new([PipeSize]byte) }}

// ReadSome passes what one read gives to take, which must not keep it. It reports whether more may come.
func ReadSome(fd int, take func([]byte)) (open bool) {
	buffer := readBuffers.Get().(*[PipeSize]byte)
	defer readBuffers.Put(buffer)
	n, err := unix.Read(fd, buffer[:])
	for more := n; more >= terminalRead && n < PipeSize; n += max(more, 0) {
		more, _ = unix.Read(fd, buffer[n:])
	}
	if n > 0 {
		take(buffer[:n])
	}
	return n > 0 || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
}
