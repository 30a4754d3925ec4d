package teardown

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

// exitTimeout is how long a worker has to end its tasks after SIGTERM, and to go after SIGKILL.
const exitTimeout = 10 * time.Second

// endWorker ends a worker, and describes it if it was still alive. If it must be killed, its keeper ends its tasks.
func endWorker(w protocol.Identity) (ended []string, err error) {
	if host, _ := os.Hostname(); w.Host != host {
		return nil, fmt.Errorf("the worker on %s (pid %d) cannot be ended from here; "+
			"end it there, unless that host has restarted", w.Host, w.PID)
	}
	if !isAlive(w) {
		return nil, nil
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		_ = syscall.Kill(w.PID, signal)
		for deadline := time.Now().Add(exitTimeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
			if !isAlive(w) {
				return []string{fmt.Sprintf("ended the worker on this host with pid %d", w.PID)}, nil
			}
		}
	}
	return nil, fmt.Errorf(
		"the worker on this host with pid %d cannot be killed; it may be waiting for a file system", w.PID)
}

func isAlive(w protocol.Identity) bool {
	birth, alive := process.Birth(w.PID)
	return alive && birth == w.Birth
}

// workersHere finds the workers that a server of the directory has started on this host.
func workersHere(dir clusterdir.Dir) (workers []protocol.Identity) {
	host, _ := os.Hostname()
	if path, err := filepath.EvalSymlinks(string(dir)); err == nil {
		dir = clusterdir.Dir(path)
	}
	all, _ := procfs.AllProcs()
	keepers := map[int]bool{}
	for _, proc := range all {
		if !isWorkerOf(proc, dir) {
			continue
		}
		if stat, err := proc.Stat(); err == nil {
			keepers[stat.PPID] = true
			workers = append(workers, protocol.Identity{Host: host, PID: proc.PID, Birth: stat.Starttime})
		}
	}
	return slices.DeleteFunc(workers, func(w protocol.Identity) bool { return keepers[w.PID] })
}

// isWorkerOf needs a directory without symbolic links. It does not resolve the worker's own --dir, which may
// belong to another cluster and hang. It asks the kernel for the true path of the worker's log instead.
func isWorkerOf(proc procfs.Proc, dir clusterdir.Dir) bool {
	argv, _ := proc.CmdLine()
	if len(argv) < 4 || !slices.Equal(argv[1:3], []string{"worker", "--dir"}) {
		return false
	}
	log, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", proc.PID))
	return argv[3] == string(dir) || strings.TrimSuffix(log, " (deleted)") == dir.Log()
}
