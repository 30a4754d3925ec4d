package self

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

// ChangeArgument makes this program apply a [Change] and become another. Go can do nothing of the kind
// between fork and exec, and a worker's own umask and limits are shared by all its tasks.
const ChangeArgument = "--change-and-become"

// Change is a umask and soft limits for a new process.
type Change struct {
	Umask  int
	Limits []Limit
}

// Limit is the soft limit on one resource.
type Limit struct {
	Resource int
	Soft     uint64
}

// Command says how to start a program with the change. If the program cannot be started, the number
// of the error is written to the descriptor report, which otherwise closes as the program starts.
func (c *Change) Command(path string, argv []string, report int) (string, []string, error) {
	numbers := []string{strconv.Itoa(report), strconv.Itoa(c.Umask)}
	for _, limit := range c.Limits {
		numbers = append(numbers, strconv.Itoa(limit.Resource), strconv.FormatUint(limit.Soft, 10))
	}
	own, argv, err := Command(append([]string{ChangeArgument, strings.Join(numbers, ","), path}, argv...)...)
	if Emulator() == "" {
		return "/proc/self/exe", argv, nil // this holds after an upgrade has replaced the file
	}
	return own, argv, err
}

// ChangeAndBecome is the other end of [Change.Command]. It returns only after a failure.
func ChangeAndBecome(list, path string, argv []string) {
	var numbers []uint64
	for word := range strings.SplitSeq(list, ",") {
		number, _ := strconv.ParseUint(word, 10, 64)
		numbers = append(numbers, number)
	}
	if len(numbers) < 2 {
		return
	}
	report, change := int(numbers[0]), Change{Umask: int(numbers[1])}
	for rest := numbers[2:]; len(rest) >= 2; rest = rest[2:] {
		change.Limits = append(change.Limits, Limit{int(rest[0]), rest[1]})
	}
	syscall.CloseOnExec(report)
	errno := []byte{0}
	errno[0] = byte(change.Become(path, argv, os.Environ()))
	_, _ = syscall.Write(report, errno)
}

// Become applies the change to this process, and replaces it by a program. It returns only after a failure.
func (c *Change) Become(path string, argv, env []string) syscall.Errno {
	// All is allocated first, as the limit on memory may be less than this program has already.
	file, badPath := syscall.BytePtrFromString(path)
	arguments, badArgument := syscall.SlicePtrFromStrings(argv)
	variables, badVariable := syscall.SlicePtrFromStrings(env)
	if badPath != nil || badArgument != nil || badVariable != nil {
		return syscall.EINVAL
	}
	syscall.Umask(c.Umask)
	var limit syscall.Rlimit
	for _, wanted := range c.Limits {
		_ = syscall.Getrlimit(wanted.Resource, &limit)
		limit.Cur = min(wanted.Soft, limit.Max)
		_ = syscall.Setrlimit(wanted.Resource, &limit) // any soft limit within the hard one is allowed
	}
	_, _, errno := syscall.RawSyscall(syscall.SYS_EXECVE,
		uintptr(unsafe.Pointer(file)), uintptr(unsafe.Pointer(&arguments[0])), uintptr(unsafe.Pointer(&variables[0])))
	return errno
}

// unblockSignals clears the calling thread's mask, which a child inherits. Slurm does so for its tasks.
func unblockSignals() {
	const setMask = 2 // SIG_SETMASK
	var none uint64
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK, setMask, uintptr(unsafe.Pointer(&none)), 0, 8, 0, 0)
}
