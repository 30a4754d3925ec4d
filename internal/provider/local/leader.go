package local

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// leader is the process that runs a block's script. Its start time tells it from a later process with the same pid.
type leader struct {
	host  string
	pid   int
	start string
}

func (l leader) String() string { return fmt.Sprintf("%s:%d:%s", l.host, l.pid, l.start) }

// leaderAt describes a process of this host, and reports whether the process is alive and leads a session.
func leaderAt(pid int) (leader, bool) {
	host, _ := os.Hostname()
	process, err := procfs.NewProc(pid)
	if err != nil {
		return leader{host: host, pid: pid}, false
	}
	stat, err := process.Stat()
	return leader{host, pid, fmt.Sprint(stat.Starttime)}, err == nil && stat.State != "Z" && stat.Session == pid
}

// leaderOf reads a block's id. If the block has no id, leaderOf looks for the process that runs its script.
func leaderOf(block *provider.Block) (leader, bool) {
	if parts := strings.Split(block.SchedulerID, ":"); len(parts) == 3 {
		pid, err := strconv.Atoi(parts[1])
		return leader{parts[0], pid, parts[2]}, err == nil
	}
	wanted := []string{"bash", block.Path(provider.ScriptFile)}
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if argv, _ := process.CmdLine(); slices.Equal(argv, wanted) {
			if l, leads := leaderAt(process.PID); leads {
				return l, true
			}
		}
	}
	return leader{}, false
}

func (l leader) here() bool {
	host, _ := os.Hostname()
	return l.host == host
}

func (l leader) alive() bool {
	now, leads := leaderAt(l.pid)
	return leads && now == l
}

// signal reaches the script and its workers.
func (l leader) signal(signal syscall.Signal) {
	if l.alive() {
		_ = syscall.Kill(-l.pid, signal)
	}
}
