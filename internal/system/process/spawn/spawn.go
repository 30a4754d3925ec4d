// Package spawn starts programs in such a way that a hung file system holds up only the child that uses it.
//
// [syscall.ForkExec] cannot do that, for two reasons. Its thread stays in vfork until the child has changed
// directory and opened its program, and Go's next garbage collection waits for that thread, which stops the whole
// process. And its child gets a copy of every descriptor. To close the copy of a file on a hung mount is to
// wait for that mount, so one task's output file would hold up the start of all others.
//
// Here the child shares the parent's memory as in vfork, but the parent goes on. The child runs no Go code,
// only a list of system calls. It takes no copy of the parent's descriptors, and gets its own through a socket.
package spawn

import (
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/self"
)

const (
	// Linux always copies this many descriptors for a child, however few the child asks for.
	alwaysCopied = 64
	// sockets is how many children can be fetching their descriptors at once.
	sockets = 8
	// MaxFiles is how many descriptors a child can be given. The sockets have higher numbers.
	MaxFiles = 40
	// leastLimit is the lowest limit on open files under which a [Spawner] is used.
	leastLimit = 1024
)

// Reserved is how many descriptors a [Spawner] takes under a limit on open files.
func Reserved(limit uint64) int {
	if limit < leastLimit {
		return 0
	}
	return alwaysCopied + sockets
}

// Spawner starts children. It is safe for concurrent use.
type Spawner struct {
	free chan socket
	// closesRanges says that the kernel has close_range, as it does from 5.9 on. Without that, children copy all
	// descriptors.
	closesRanges bool
	handled      func() []syscall.Signal
}

// socket carries descriptors to one child at a time.
type socket struct{ ours, theirs int }

// New returns nil where this way of starting does not work, as under an emulator. It must be called before
// the program opens files that may hang, and before anything else waits for its children.
func New() *Spawner {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || Reserved(limit.Cur) == 0 || self.Emulator() != "" {
		return nil
	}
	s := &Spawner{free: make(chan socket, sockets), handled: sync.OnceValue(handledSignals)}
	s.closesRanges = unix.CloseRange(math.MaxInt32, math.MaxInt32, 0) == nil
	if s.reserve() != nil || len(s.free) == 0 || !s.works() {
		return nil
	}
	s.handled = sync.OnceValue(handledSignals) // the program may set more handlers before its first child
	return s
}

// reserve occupies the low descriptors, which Linux always copies, with harmless files, so that none can be a file on a
// hung mount. It then replaces some of them with the sockets.
func (s *Spawner) reserve() error {
	var fillers []int
	for {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return err
		}
		if fd >= alwaysCopied {
			_ = unix.Close(fd)
			break
		}
		if fd >= MaxFiles {
			fillers = append(fillers, fd)
		}
	}
	for _, fd := range fillers[:min(len(fillers), sockets)] {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Dup3(pair[1], fd, unix.O_CLOEXEC), unix.Close(pair[1])); err != nil {
			return err
		}
		s.free <- socket{ours: pair[0], theirs: fd}
	}
	return nil
}

// works tests the spawner with a child that has no program. A sandbox may forbid any of the earlier system calls, so
// the child must fail exactly at its exec.
func (s *Spawner) works() bool {
	first := <-s.free
	s.free <- first
	child, err := s.Start(&Program{Path: "", Argv: []string{""}, Files: []uintptr{uintptr(first.ours)}})
	if err != nil {
		return false
	}
	_, _ = syscall.Wait4(child.PID, nil, 0, nil)
	return child.Wait(0) && errors.Is(child.Err(), syscall.ENOENT)
}

// Program describes a child. It leads a process group, and is killed if the thread that started it ends.
type Program struct {
	Path      string
	Argv, Env []string
	Dir       string
	Files     []uintptr    // become descriptors 0, 1, 2 and so on
	Change    *self.Change // nil for the umask and limits that this process was started with
}

// Child is a process that has not yet become its program. Until it has, it reads this process's memory. So call
// [Child.Wait] until that returns true, even after killing the child. It is not safe for concurrent use.
type Child struct {
	PID     int
	spawner *Spawner
	socket  *socket // until the child has read it
	script  *script
	// starting is set to 0 by the kernel when the child has become its program, or has died.
	starting atomic.Uint32
}

// Start makes a child, which has the calling thread's cores. It waits for no file system.
// It is never inlined, so that the Child is on the heap.
//
//go:noinline
func (s *Spawner) Start(p *Program) (*Child, error) {
	c := &Child{spawner: s, socket: new(<-s.free)}
	if err := c.start(p); err != nil {
		c.freeSocket()
		return nil, err
	}
	return c, nil
}

func (c *Child) start(p *Program) (err error) {
	c.script, err = c.spawner.newScript(p, c.socket.theirs)
	if err != nil {
		return err
	}
	files := make([]int, len(p.Files))
	for i, fd := range p.Files {
		files[i] = int(fd)
	}
	if err := unix.Sendmsg(c.socket.ours, []byte{0}, unix.UnixRights(files...), nil, 0); err != nil {
		return err
	}
	flags := uintptr(unix.CLONE_VM | unix.CLONE_CHILD_CLEARTID | unix.SIGCHLD)
	if c.spawner.closesRanges {
		flags |= unix.CLONE_FILES
	}
	c.starting.Store(1)

	// A handler of Go's must not run in the child, so it is born with all signals blocked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all := unix.Sigset_t{Val: [16]uint64{math.MaxUint64}}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &c.script.mask); err != nil {
		return err
	}
	result := clone(flags, &c.starting, &c.script.steps[0])
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &c.script.mask, nil) // the same call has just worked
	if result < 0 {
		return syscall.Errno(-result)
	}
	c.PID = result
	return nil
}

// BriefWait is the longest wait for which the thread keeps its place in Go's scheduler. Most starts take less, and
// giving the place up and getting it back would wake other threads.
const BriefWait = 2 * time.Millisecond

// Wait reports whether the child has become its program or has died, by the end of a timeout at the latest.
func (c *Child) Wait(timeout time.Duration) (over bool) {
	const futexWait = 0
	limit := unix.NsecToTimespec(int64(timeout))
	if timeout <= BriefWait {
		_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, address(&c.starting), futexWait, 1, uintptr(unsafe.Pointer(&limit)),
			0, 0)
	} else {
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, address(&c.starting), futexWait, 1, uintptr(unsafe.Pointer(&limit)), 0,
			0)
	}
	over = c.starting.Load() == 0
	if over || c.script.hasReceived() {
		c.freeSocket()
	}
	return over
}

// Err says why the child could not become its program, once [Child.Wait] has returned true. The child then exits.
func (c *Child) Err() error { return c.script.failure() }

func (c *Child) freeSocket() {
	if c.socket == nil {
		return
	}
	if c.script == nil || !c.script.hasReceived() { // or the next child would get these descriptors
		_, _, _ = unix.Recvfrom(c.socket.theirs, make([]byte, 1), unix.MSG_DONTWAIT)
	}
	c.spawner.free <- *c.socket
	c.socket = nil
}

// address is for memory that a [Child] refers to, which is therefore on the heap and does not move.
func address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }
