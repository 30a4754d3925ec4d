package process

import (
	"errors"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// forkChanged is [syscall.ForkExec] for a program whose umask or limits differ from this process's.
func forkChanged(spec *Spec, attributes syscall.ProcAttr) (int, error) {
	if !spec.Change.OnlyUmask {
		return forkThroughSelf(spec, attributes)
	}
	// A thread can have a umask of its own. Go makes no thread from a locked one, so none comes to share it meanwhile.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := unix.Unshare(unix.CLONE_FS)
	if err != nil { // Docker's filter of system calls forbids it
		return forkThroughSelf(spec, attributes)
	}
	usual := unix.Umask(spec.Change.Umask)
	defer unix.Umask(usual)
	return syscall.ForkExec(spec.Path, spec.Argv, &attributes)
}

// forkThroughSelf starts this binary, which makes the change and becomes the program.
// It returns once the program has started, or with the reason why it cannot.
func forkThroughSelf(spec *Spec, attributes syscall.ProcAttr) (int, error) {
	path, argv, err := spec.Change.Command(spec.Path, spec.Argv, len(spec.Files))
	if err != nil {
		return 0, err
	}
	var report [2]int
	if err := unix.Pipe2(report[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer Close(report[0])
	attributes.Files = append(slices.Clip(spec.Files), uintptr(report[1]))
	pid, err := syscall.ForkExec(path, argv, &attributes)
	Close(report[1])
	if err != nil {
		return 0, err
	}
	var errno [1]byte
	n, err := unix.Read(report[0], errno[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(report[0], errno[:])
	}
	if n > 0 {
		return 0, syscall.Errno(errno[0]) // the reaper takes its exit for an orphan's
	}
	return pid, nil
}
