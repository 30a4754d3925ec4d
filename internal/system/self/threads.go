package self

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

const (
	// mostThreads run Go code. Sites cap a user's threads on login nodes whatever the count of
	// cores, and one loop does most of the work anyway.
	mostThreads = 4
	// From manyCores on, the runtime's own tables nearly fill its first heap. A collection then starts
	// before this package can lower the count, with a thread for every fourth core, and those threads stay.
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
		env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GOMAXPROCS=") })
		_ = syscall.Exec(self, os.Args, append(env, "GOMAXPROCS=1", savedThreads+"="+os.Getenv("GOMAXPROCS")))
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), mostThreads))
}
