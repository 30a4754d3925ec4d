// Package self is about this program's own process: its threads, the keeper above a worker, and the
// step that gives a task its umask and limits.
//
// It imports little, so Go initialises it before the large libraries. What it does in init is then
// spared their start-up, which is most of the program's.
package self

import (
	"errors"
	"os"
	"strings"
	"sync"
)

// ShimArgument makes this program a shim. Its rank follows.
const ShimArgument = "--shim-for-rank"

func init() {
	if len(os.Args) > 4 && os.Args[1] == changeArgument {
		changeAndBecome(os.Args[2], os.Args[3], os.Args[4:])
		os.Exit(1)
	}
	capThreads()
	// A launcher's agent and $SORTIE_MPIEXEC have other names, and may be given a host or a program called worker.
	if len(os.Args) > 1 && os.Args[1] == "worker" && baseName(os.Args[0]) == "sortie" && Scratch() == "" {
		os.Exit(Keep())
	}
	if len(os.Args) > 1 && os.Args[1] == ShimArgument { // it needs no more threads, and a node may have hundreds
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
	if path, err = os.Executable(); err == nil && Emulator() != "" {
		return Emulator(), append([]string{Emulator(), path}, args...), nil
	}
	return path, append([]string{os.Args[0]}, args...), err
}
