package spawn

import (
	"cmp"
	"math"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/inherit/openfiles"
	"github.com/sortie-hpc/sortie/internal/system/self"
)

// step is one system call of a child. The assembly knows this layout.
type step struct {
	number   uintptr
	args     [4]uintptr
	optional uintptr // is 1 if the child goes on after a failure
	result   atomic.Int64
}

// script is a child's steps, with all that they point to.
type script struct {
	steps     []step
	receiving int // the step that takes the descriptors

	path, dir *byte
	argv, env []*byte
	limits    []unix.Rlimit
	mask      unix.Sigset_t
	byDefault sigaction
	message   unix.Msghdr
	vector    unix.Iovec
	body      byte
	rights    []byte
}

// sigaction is the kernel's. The zero value gives a signal its default action.
type sigaction struct{ handler, flags, restorer, mask uintptr }

const (
	maskSize   = 8
	lastSignal = 64
)

// handledSignals leaves out those that are ignored, which a child inherits.
func handledSignals() (signals []syscall.Signal) {
	const ignore = 1
	for signal := range syscall.Signal(lastSignal + 1) {
		var action sigaction
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)),
			maskSize, 0, 0)
		if errno == 0 && action.handler > ignore {
			signals = append(signals, signal)
		}
	}
	return signals
}

func (s *Spawner) newScript(p *Program, socket int) (*script, error) {
	const otherSteps = 24
	signals := s.handled()
	c := &script{steps: make([]step, 0, len(signals)+len(p.Files)+otherSteps)}
	var badPath, badDir, badArgument, badVariable error
	c.path, badPath = syscall.BytePtrFromString(p.Path)
	c.dir, badDir = syscall.BytePtrFromString(p.Dir)
	c.argv, badArgument = syscall.SlicePtrFromStrings(p.Argv)
	c.env, badVariable = syscall.SlicePtrFromStrings(p.Env)
	if err := cmp.Or(badPath, badDir, badArgument, badVariable); err != nil {
		return nil, err
	}

	c.takeFiles(socket, len(p.Files), s.closesRanges)
	c.must(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	c.must(unix.SYS_SETPGID, 0, 0)
	c.change(p.Change)
	for _, signal := range signals {
		c.must(unix.SYS_RT_SIGACTION, uintptr(signal), address(&c.byDefault), 0, maskSize)
	}
	c.must(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, address(&c.mask), 0, maskSize)
	if p.Dir != "" {
		c.must(unix.SYS_CHDIR, address(c.dir))
	}
	c.must(unix.SYS_EXECVE, address(c.path), address(&c.argv[0]), address(&c.env[0]))
	return c, nil
}

// takeFiles frees the lowest descriptors, which those from the socket then take in their order.
func (c *script) takeFiles(socket, count int, closesRanges bool) {
	if closesRanges {
		c.must(unix.SYS_CLOSE_RANGE, alwaysCopied, math.MaxUint32, unix.CLOSE_RANGE_UNSHARE)
		c.must(unix.SYS_CLOSE_RANGE, 0, uintptr(socket-1))
	} else {
		for fd := range uintptr(max(count, 3)) {
			c.try(unix.SYS_CLOSE, fd)
		}
	}
	c.rights = make([]byte, unix.CmsgSpace(count*4))
	c.vector = unix.Iovec{Base: &c.body, Len: 1}
	c.message = unix.Msghdr{Iov: &c.vector, Iovlen: 1, Control: &c.rights[0]}
	c.message.SetControllen(len(c.rights))
	c.receiving = len(c.steps)
	c.must(unix.SYS_RECVMSG, uintptr(socket), address(&c.message), unix.MSG_DONTWAIT)
	if count > 0 { // a security module may drop some without an error
		c.must(unix.SYS_FCNTL, uintptr(count-1), unix.F_GETFD)
	}
	if closesRanges {
		c.must(unix.SYS_CLOSE_RANGE, uintptr(count), math.MaxUint32)
	}
}

func (c *script) change(change *self.Change) {
	// Go has raised this process's limit on open files, and a program that uses select needs the old one.
	wanted := []self.Limit{{Resource: unix.RLIMIT_NOFILE, Soft: openfiles.Soft}}
	if change != nil {
		c.must(unix.SYS_UMASK, uintptr(change.Umask))
		wanted = append(wanted, change.Limits...)
	}
	c.limits = make([]unix.Rlimit, len(wanted))
	for i, limit := range wanted {
		_ = unix.Getrlimit(limit.Resource, &c.limits[i]) // it fails only for an unknown resource
		c.limits[i].Cur = min(limit.Soft, c.limits[i].Max)
		c.try(unix.SYS_PRLIMIT64, 0, uintptr(limit.Resource), address(&c.limits[i]), 0)
	}
}

func (c *script) must(number uintptr, args ...uintptr) {
	c.steps = append(c.steps, step{number: number})
	copy(c.steps[len(c.steps)-1].args[:], args)
}

func (c *script) try(number uintptr, args ...uintptr) {
	c.must(number, args...)
	c.steps[len(c.steps)-1].optional = 1
}

func (c *script) hasReceived() bool { return c.steps[c.receiving].result.Load() > 0 }

func (c *script) failure() error {
	for i := range c.steps {
		if result := c.steps[i].result.Load(); result < 0 && c.steps[i].optional == 0 {
			return syscall.Errno(-result)
		}
	}
	return nil
}
