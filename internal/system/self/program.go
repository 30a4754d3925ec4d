// Package self is about this program's own process: its threads, the keeper above a worker, and the
// role that gives a task its umask and limits.
//
// It imports little, so Go initialises it before the large libraries. Two things depend on that, and so happen in
// init. Go's threads must be capped before the first garbage collection, which those libraries may start. And the
// keeper must not wait for them: they take about 4 ms, a tenth of `sortie run -- true`, and threads that the user's
// limit on processes may not allow.
package self

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
)

// ShimArgument makes this program a shim. Its rank follows.
const ShimArgument = "--shim-for-rank"

func init() {
	capThreads()
	// A launcher's agent and $SORTIE_MPIEXEC have other names, and may be given a host or a program called worker.
	if len(os.Args) > 1 && os.Args[1] == "worker" && baseName(os.Args[0]) == "sortie" && Scratch() == "" {
		os.Exit(Keep())
	}
	// A keeper sees that its worker has exited by the state of the first thread. So that thread is kept for the main
	// goroutine, or any goroutine could leave it stuck on a file system.
	if Scratch() != "" {
		runtime.LockOSThread()
	}
	// These roles need no more threads, and a node may run hundreds of them at once.
	if len(os.Args) > 1 && (os.Args[1] == ShimArgument || os.Args[1] == ChangeArgument) {
		return
	}
	err := errors.Join(checkFileLimit(), holdThreads())
	if err != nil {
		_, _ = os.Stderr.WriteString("sortie: " + err.Error() + "\n")
		os.Exit(1)
	}
}

// baseName stands in for filepath.Base, whose package Go initialises late.
func baseName(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// Emulator is the path of the qemu-user that runs this program, or "".
var Emulator = sync.OnceValue(func() string {
	// It answers for /proc/self/exe with the program that it runs, but not for this name.
	path, _ := os.Readlink("/proc/thread-self/exe")
	self, _ := os.Executable()
	if _, err := os.Stat(path); err != nil || path == self || !strings.HasPrefix(baseName(path), "qemu-") {
		return ""
	}
	return path
})

// Command says how to run this program again with some arguments. An emulator is named, as the
// kernel may not know to start one.
func Command(args ...string) (path string, argv []string, err error) {
	path, err = os.Executable()
	if err == nil && Emulator() != "" {
		return Emulator(), append([]string{Emulator(), path}, args...), nil
	}
	return path, append([]string{os.Args[0]}, args...), err
}
