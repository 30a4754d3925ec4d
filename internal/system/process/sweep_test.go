package process

import (
	"os"
	"testing"

	"github.com/prometheus/procfs"
)

func TestMemoryThatCannotBeSummedStillCounts(t *testing.T) {
	large := procfs.ProcStat{PID: os.Getpid(), RSS: 1 << 20}
	file := procFile{large.PID, "smaps_rollup"}
	blockedReads.Store(file, true)
	defer blockedReads.Delete(file)
	var p Process
	p.measure([]procfs.ProcStat{large, large}, 1<<20)
	if want := int64(large.ResidentMemory()); p.PeakMem() != want {
		t.Errorf("the tree holds %d bytes, want %d", p.PeakMem(), want)
	}
}

func TestAnOrphanOfUnknownAgeIsSpared(t *testing.T) {
	leader := procfs.ProcStat{PID: -1, Starttime: 5}
	orphan := statFromStatus(os.Getpid())
	var s sweeper
	if _, doomed := s.ownerOf(*orphan, map[int]*Process{leader.PID: {}}, []procfs.ProcStat{leader}); doomed {
		t.Error("it would be killed, though it may belong to a task that runs")
	}
}
