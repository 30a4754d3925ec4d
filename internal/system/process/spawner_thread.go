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
	// maxSpawnerThreads bounds the spawner threads. This many already start more processes than a server can record.
	maxSpawnerThreads = 16
	// orphanReaping is how often the reaper looks for exits while spawner threads handle all the tasks.
	orphanReaping = 100 * time.Millisecond
	// exitOnly is how long a spawner thread waits only for a new process's exit, and ignores its pipes. Each closing
	// pipe would wake the thread in the middle of that exit, and few processes fill a pipe so soon.
	exitOnly = 2 * time.Millisecond
)

// SpawnerThread is an OS thread that stays on some cores, starts one short process after another there, and reaps each
// itself. An exit then leads to the next start without waking another thread or moving between cores. Without it, a
// worker runs about a quarter fewer short commands a second. Only the goroutine that made it may use it, and that
// goroutine must close it.
type SpawnerThread struct {
	reaper *Reaper
	polled []unix.PollFd
	peak   inheritedPeak
}

// NewSpawnerThread locks the calling goroutine to a thread on the given CPUs. It returns nil if there are too many such
// threads, or if the kernel has no pidfd (before Linux 5.3).
func (r *Reaper) NewSpawnerThread(cpus []int) *SpawnerThread {
	if r.threads.Add(1) > r.threadLimit() {
		r.threads.Add(-1)
		return nil
	}
	s := &SpawnerThread{reaper: r}
	wake(r.childStarted)
	runtime.LockOSThread()
	if cpus != nil && BindThread(cpus) != nil {
		s.Close()
		return nil
	}
	return s
}

// addProcsForThreads raises GOMAXPROCS by one for each possible spawner thread, and returns their number. A spawner
// thread keeps its place in Go's scheduler while it waits, because giving the place up and getting it back would wake
// other threads.
func (r *Reaper) addProcsForThreads() int32 {
	fd, err := unix.PidfdOpen(unix.Getpid(), 0)
	if err != nil {
		return 0
	}
	Close(fd)
	count := min(r.mask.Count(), maxSpawnerThreads)
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + count)
	return int32(count)
}

// Close unbinds the thread and returns it to Go's scheduler.
func (s *SpawnerThread) Close() {
	_ = unix.SchedSetaffinity(0, &s.reaper.mask) // it was the thread's before
	runtime.UnlockOSThread()
	s.reaper.threads.Add(-1)
}

// Await passes descriptors to serve as they become ready, until the process has exited and serve has
// seen the end of each, or until the deadline. A process that outlasts the call is left to the reaper.
func (s *SpawnerThread) Await(
	p *Process, deadline time.Time, descriptors iter.Seq[int], serve func(fd int) (open bool),
) {
	defer func() {
		if p.Exit() == nil {
			s.reaper.watchExit(p)
		}
	}()
	exit, err := unix.PidfdOpen(p.PID, 0)
	if err == nil {
		defer Close(exit)
	} else if p.Exit() == nil {
		return
	} else {
		exit = -1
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

// poll waits without telling Go's scheduler. The scheduler can still interrupt it with a signal when it must stop the
// thread.
func poll(descriptors []unix.PollFd, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&descriptors[0])), uintptr(len(descriptors)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}
