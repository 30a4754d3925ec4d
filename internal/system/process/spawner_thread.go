package process

import (
	"iter"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxSpawnerThreads bounds the threads that seats add. So many start more processes than a server records.
	maxSpawnerThreads = 16
	// orphanReaping is how often the reaper looks for exits while seats see all that matter.
	orphanReaping = 100 * time.Millisecond
	// exitOnly is how long a new process's pipes are not looked at. The closing of each would
	// interrupt its exit, and few fill one so soon.
	exitOnly = 2 * time.Millisecond
)

// SpawnerThread is a thread that stays on some cores, starts one brief process after another there, and
// reaps each by itself. An exit then leads to the next start with no other thread to wake, and no
// move between cores. Only the goroutine that took a seat may use it, and it must leave it.
type SpawnerThread struct {
	reaper *Reaper
	polled []unix.PollFd
	peak   inheritedPeak
}

// NewSpawnerThread returns nil if all are taken, or if the kernel has no descriptors for processes (before 5.3).
func (r *Reaper) NewSpawnerThread(cpus []int) *SpawnerThread {
	if r.threads.Add(1) > r.threadLimit() {
		r.threads.Add(-1)
		return nil
	}
	s := &SpawnerThread{reaper: r}
	wake(r.childStarted)
	if runtime.LockOSThread(); cpus != nil && bindThread(cpus) != nil {
		s.Close()
		return nil
	}
	return s
}

// addProcsForThreads returns how many there can be. A seat keeps its place in Go's scheduler while
// it waits, as to give that up and get it back would wake other threads. So each adds a place.
func (r *Reaper) addProcsForThreads() int32 {
	fd, err := unix.PidfdOpen(unix.Getpid(), 0)
	if err != nil {
		return 0
	}
	Close(fd)
	seats := min(r.mask.Count(), maxSpawnerThreads)
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + seats)
	return int32(seats)
}

// Close frees the thread.
func (s *SpawnerThread) Close() {
	_ = unix.SchedSetaffinity(0, &s.reaper.mask) // it was the thread's before
	runtime.UnlockOSThread()
	s.reaper.threads.Add(-1)
}

// Await passes descriptors to serve as they become ready, until the process has exited and serve has
// seen the end of each, or until the deadline. A process that outlasts the call is left to the reaper.
func (s *SpawnerThread) Await(p *Process, deadline time.Time, descriptors iter.Seq[int], serve func(fd int) (open bool)) {
	defer func() {
		if p.Exit() == nil {
			s.reaper.watchExit(p)
		}
	}()
	exit, err := unix.PidfdOpen(p.PID, 0)
	if err == nil {
		defer Close(exit)
	} else if exit = -1; p.Exit() == nil {
		return
	}
	s.polled = append(s.polled[:0], unix.PollFd{Fd: int32(exit), Events: unix.POLLIN})
	for fd := range descriptors {
		s.polled = append(s.polled, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	if exit >= 0 {
		poll(s.polled[:1], exitOnly)
	}
	for {
		for i, polled := range s.polled {
			switch {
			case polled.Revents == 0:
			case i == 0:
				_, _ = s.reaper.reapOne(p.PID, unix.WNOHANG, &s.peak) // or the reaper was first
				s.polled[i] = unix.PollFd{Fd: -1}
			case !serve(int(polled.Fd)):
				s.polled[i] = unix.PollFd{Fd: -1}
			}
		}
		left := time.Until(deadline)
		if left <= 0 || !slices.ContainsFunc(s.polled, func(polled unix.PollFd) bool { return polled.Fd >= 0 }) {
			return
		}
		poll(s.polled, left)
	}
}

// poll does not tell Go's scheduler, which interrupts it with a signal when the thread must stop.
func poll(descriptors []unix.PollFd, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&descriptors[0])), uintptr(len(descriptors)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}
