package process

import (
	"cmp"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Descendant is any process below this one.
type Descendant struct{ id identity }

// LargestDescendant finds the one with the most resident memory.
func LargestDescendant() (largest Descendant, found bool) {
	all := readChildren().appendTree(nil, procfs.ProcStat{PID: os.Getpid()})[1:]
	if len(all) == 0 {
		return largest, false
	}
	stat := slices.MaxFunc(all, func(a, b procfs.ProcStat) int { return cmp.Compare(a.RSS, b.RSS) })
	return Descendant{identity{stat.PID, stat.Starttime}}, true
}

// KillAndWait returns once the process has ended, and so has freed its memory, or after a timeout.
func (d Descendant) KillAndWait(timeout time.Duration) {
	_ = syscall.Kill(d.id.pid, syscall.SIGKILL) // it may have ended by itself
	for deadline := time.Now().Add(timeout); d.running() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func (d Descendant) running() bool {
	proc, err := procfs.NewProc(d.id.pid)
	if err != nil {
		return false
	}
	stat, err := proc.Stat()
	return err == nil && stat.Starttime == d.id.birth && isLive(stat)
}
