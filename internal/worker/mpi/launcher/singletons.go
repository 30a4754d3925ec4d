package launcher

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
)

// SingletonCheck looks among the ranks' processes for a singleton: a process that has loaded an MPI library but cannot
// find its peers. The zero value is ready, and it is safe for concurrent use.
type SingletonCheck struct {
	reason    atomic.Pointer[string]
	connected atomic.Bool // a process with such a library had what it needs
}

// LeadsToPeers reports whether an environment has any of the variables by which an MPI finds its launcher.
func LeadsToPeers(env []string) bool {
	return slices.ContainsFunc(env, func(variable string) bool {
		return environ.HasAnyPrefix(variable, []string{"PMI", "PALS_"}) && !IsSetting(variable)
	})
}

// Look looks once at some process groups, which a launcher has started.
func (s *SingletonCheck) Look(groups []int, launcher task.Launcher) {
	lookAt(groups, func(proc procfs.ProcStat, maps []*procfs.ProcMap) {
		paths := make([]string, len(maps))
		for i, m := range maps {
			paths[i] = m.Pathname
		}
		library := classify(slices.Compact(paths))
		if library.Family == "" {
			return
		}
		env, readable := startingEnv(proc.PID)
		switch {
		case !readable:
		case !LeadsToPeers(env):
			s.reason.Store(new(proc.Comm + " ran without the launcher's variables, and so as separate one-rank jobs; " +
				wrapperAdvice))
		case launcher == task.PMI && !library.SpeaksPMI():
			s.reason.Store(new(proc.Comm + " has an MPI that needs its own launcher, " +
				"and so ran as separate one-rank jobs; " +
				"name one with --mpi, such as srun or pals, or for ranks that use no MPI --mpi none"))
		default:
			s.connected.Store(true)
		}
	})
}

// startingEnv is unreadable if the process has ended, or has written its title over it.
func startingEnv(pid int) (env []string, readable bool) {
	text, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/environ"))
	// That of a process that is exiting reads as empty, and its command line then does too.
	command, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/cmdline"))
	overwritten := strings.Contains(string(text), "\x00\x00")
	return strings.Split(string(text), "\x00"), err == nil && len(command) > 0 && !overwritten
}

// Settled reports whether further looks can change nothing.
func (s *SingletonCheck) Settled() bool { return s.connected.Load() }

// Reason is "" unless the only MPI processes that were seen could not find their peers.
func (s *SingletonCheck) Reason() string {
	if reason := s.reason.Load(); reason != nil && !s.Settled() {
		return *reason
	}
	return ""
}
