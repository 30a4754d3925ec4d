package process

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Watch lets one goroutine wait for several descriptors, and see which were ready at one moment.
// It is an epoll set inside Go's own poller, so a waiter holds no thread.
type Watch struct {
	fd     int
	file   *os.File
	raw    syscall.RawConn
	woken  atomic.Bool
	events [16]unix.EpollEvent
	ready  []int
}

// NewWatch returns a watch with no descriptors.
func NewWatch() (*Watch, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // which makes os.NewFile hand it to the poller
	w := &Watch{fd: fd, file: os.NewFile(uintptr(fd), "watch")}
	w.raw, err = w.file.SyscallConn()
	return w, err
}

// Add watches a descriptor for reading.
func (w *Watch) Add(fd int) error {
	return unix.EpollCtl(w.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

// Remove stops watching a descriptor. Closing it is not enough while a child has a copy.
func (w *Watch) Remove(fd int) { _ = unix.EpollCtl(w.fd, unix.EPOLL_CTL_DEL, fd, nil) }

// Wait returns the descriptors that are ready. It returns without any at the deadline, if that is
// not zero, and after a [Watch.Wake]. The result is valid until the next call.
func (w *Watch) Wait(deadline time.Time) []int {
	w.ready = w.ready[:0]
	_ = w.file.SetReadDeadline(deadline)
	_ = w.raw.Read(func(uintptr) bool {
		n, err := unix.EpollWait(w.fd, w.events[:], 0)
		for _, event := range w.events[:max(n, 0)] {
			w.ready = append(w.ready, int(event.Fd))
		}
		return n > 0 || err != nil || w.woken.Load()
	})
	w.woken.Store(false)
	return w.ready
}

// Wake ends the current or the next Wait. Any goroutine may call it.
func (w *Watch) Wake() {
	if !w.woken.Swap(true) {
		_ = w.file.SetReadDeadline(time.Unix(1, 0))
	}
}

// Close frees the watch, but not its descriptors.
func (w *Watch) Close() { _ = w.file.Close() }
