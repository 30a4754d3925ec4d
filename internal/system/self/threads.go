package self

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

const (
	// mostThreads bounds the threads that run Go code. Sites cap a user's threads on login nodes however many cores
	// those have, and one loop does most of the work anyway.
	mostThreads = 4
	// On a machine with manyCores or more, the runtime's own tables nearly fill its first heap. A garbage collection
	// then starts before this package can lower GOMAXPROCS. It starts a thread for every fourth core, and those threads
	// never exit.
	manyCores = 128
	// savedThreads carries the user's own GOMAXPROCS, for their tasks, across the exec.
	savedThreads = "SORTIE_SAVED_GOMAXPROCS"
)

// capThreads bounds this program's threads. On a large machine it starts the program over to do so.
func capThreads() {
	if saved, ok := os.LookupEnv(savedThreads); ok {
		_, _ = os.Unsetenv(savedThreads), os.Unsetenv("GOMAXPROCS")
		if saved != "" {
			_ = os.Setenv("GOMAXPROCS", saved)
		}
	} else if self, err := os.Executable(); err == nil && runtime.GOMAXPROCS(0) >= manyCores {
		env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
			return strings.HasPrefix(variable, "GOMAXPROCS=")
		})
		_ = syscall.Exec(self, os.Args, append(env, "GOMAXPROCS=1", savedThreads+"="+os.Getenv("GOMAXPROCS")))
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), mostThreads))
}
