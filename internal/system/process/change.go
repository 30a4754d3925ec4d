package process

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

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
