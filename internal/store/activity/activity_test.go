package activity

import (
	"encoding/hex"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

func at(hours float64) task.Instant { return task.Instant((1000 + hours) * float64(time.Hour)) }

func interval(worker, first, cores int, from, to float64) core.Interval {
	return core.Interval{
		Worker: placement.WorkerID(worker), Core: uint16(first), Cores: uint16(cores), Width: uint32(cores),
		From: at(from), To: at(to), Noted: at(to), Job: 1, Attempts: 1,
	}
}

func uptime(worker int, host string, from, to float64) core.Uptime {
	return core.Uptime{Worker: placement.WorkerID(worker), Host: host, Cores: 8, From: at(from), To: at(to)}
}

func recorded(t *testing.T, past, ongoing core.Activity, now float64) *Record {
	l := Open(filepath.Join(t.TempDir(), "activity"), 1)
	l.Add(past)
	if l.Close() != nil {
		t.Fatal("the log was not written")
	}
	return l.Read(t.Context(), ongoing, at(now))
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-3 }

func TestASpansBytesAreThoseOfTheFormat(t *testing.T) {
	s := core.Interval{
		From: 1, To: 2, Noted: 3, Job: 4, Ordinal: 5, Step: 6, Worker: 7, Width: 8, Ranks: 9,
		CPU: 1, Mem: 2, PeakMem: 4, Core: 10, Cores: 11, Attempts: 12, Outcome: core.IntervalCutOff, GPUs: 0.5,
	}
	const want = "010000000000000002000000000000000300000000000000" +
		"040000000500000006000000070000000800000009000000" +
		"0000803f0000004000008040" + "0a000b000c00" + "03" + "00" + "0000003f"
	if got := hex.EncodeToString(bytesOf([]core.Interval{s})); got != want {
		t.Error(got)
	}
}

func TestPaidTimeIsSplit(t *testing.T) {
	// Of a block's three nodes, one works, one never gets a task, and one never joins.
	past := core.Activity{
		Uptimes: []core.Uptime{
			uptime(1, "a", 1, 9), uptime(2, "b", 2, 9), {Block: 1, Nodes: 3, From: at(0), To: at(10)},
		},
		Intervals: []core.Interval{interval(1, 0, 8, 1, 3), interval(1, 0, 4, 4, 6)},
	}
	for i := range past.Uptimes {
		past.Uptimes[i].Block, past.Uptimes[i].Pool = 1, "cpu"
	}
	pools, _ := recorded(t, past, core.Activity{}, 11).Costs()
	want := api.PoolCosts{
		Pool: "cpu", Blocks: 1, Split: api.Split{Paid: 30, Used: 3, StartUp: 1 + 2 + 10, Gaps: 2, IdleTail: 4 + 8},
	}
	if len(pools) != 1 || pools[0] != want {
		t.Errorf("%+v", pools)
	}
}

func TestLentCoresCountOnce(t *testing.T) {
	outer, inner := interval(1, 0, 1, 0, 1), interval(1, 0, 1, 0, 1)
	inner.Job, inner.Borrowed = outer.Job+1, true
	uptimes := []core.Uptime{uptime(1, "a", 0, 1)}
	alone, _ := recorded(t, core.Activity{Intervals: []core.Interval{outer}, Uptimes: uptimes}, core.Activity{},
		1).Costs()
	record := recorded(t, core.Activity{Intervals: []core.Interval{outer, inner}, Uptimes: uptimes}, core.Activity{}, 1)
	if pools, _ := record.Costs(); !near(pools[0].Used, alone[0].Used) {
		t.Errorf("%f node-hours were used, and %f without the inner task", pools[0].Used, alone[0].Used)
	}
	if used := record.Timeline(View{From: at(0), To: at(1)}).Used[1]; used != 1 {
		t.Errorf("the timeline shows %f cores in use", used)
	}
}

func TestWhatEndsAfterTheMomentOfARecordCountsOnce(t *testing.T) {
	past := core.Activity{
		Intervals: []core.Interval{interval(1, 0, 8, 0, 3)}, Uptimes: []core.Uptime{uptime(1, "a", 0, 3)},
	}
	ongoing := core.Activity{
		Intervals: []core.Interval{interval(1, 0, 8, 0, 2)}, Uptimes: []core.Uptime{uptime(1, "a", 0, 2)},
	}
	if _, steps := recorded(t, past, ongoing, 2).Costs(); steps[0].NodeHours != 2 {
		t.Errorf("%+v", steps)
	}
}

func TestEachFindingHasItsAdvice(t *testing.T) {
	const gib = 1 << 30
	for want, change := range map[string]func(*api.PoolCosts, *api.StepCosts){
		"": func(*api.PoolCosts, *api.StepCosts) {},
		"reserved 8 cores and used 1.1. Try --cpus 2": func(_ *api.PoolCosts, s *api.StepCosts) { s.BusyCores = 1.1 },
		"Try --cpus-per-rank 1": func(_ *api.PoolCosts, s *api.StepCosts) {
			s.BusyCores, s.Ranks = 2, 2
		},
		"They mostly wait": func(_ *api.PoolCosts, s *api.StepCosts) {
			s.BusyCores, s.Ranks = 2, 8
		},
		"at most 4G. With --mem 5G": func(_ *api.PoolCosts, s *api.StepCosts) {
			s.Mem, s.PeakMem = 64*gib, 4*gib
		},
		"50% of the time went on attempts that failed": func(_ *api.PoolCosts, s *api.StepCosts) { s.Failed = 2 },
		"--checkpoint":               func(_ *api.PoolCosts, s *api.StepCosts) { s.CutOff = 2 },
		"before a worker had joined": func(p *api.PoolCosts, _ *api.StepCosts) { p.StartUp = 3 },
		"fewer or smaller blocks":    func(p *api.PoolCosts, _ *api.StepCosts) { p.Gaps = 3 },
		"Lower the pool's idle":      func(p *api.PoolCosts, _ *api.StepCosts) { p.IdleTail = 3 },
	} {
		report := &api.Report{
			Total: api.Split{Paid: 10}, Pools: []api.PoolCosts{{Pool: "cpu", Blocks: 1, Split: api.Split{Paid: 10}}},
			Steps: []api.StepCosts{
				{Measured: 1, NodeHours: 4, Seconds: 60, Cores: 8, BusyCores: 7.5, Mem: 6 * gib, PeakMem: 4 * gib},
			},
		}
		change(&report.Pools[0], &report.Steps[0])
		advice := Advise(report)
		if len(advice) != min(len(want), 1) ||
			(want != "" && !strings.Contains(advice[0].Finding+" "+advice[0].Remedy, want)) {
			t.Errorf("want %q, got %+v", want, advice)
		}
	}
}

func TestAHostKeepsItsLaneUnlessItsWorkersOverlap(t *testing.T) {
	past := core.Activity{
		Uptimes: []core.Uptime{
			uptime(1, "node10", 0, 4), uptime(2, "node9", 0, 2), uptime(3, "node9", 1, 4), uptime(4, "node9", 2, 4),
			uptime(5, "gone", -3, -2),
		},
		Intervals: []core.Interval{interval(1, 2, 4, 0, 1), interval(4, 0, 1, 2, 3)},
	}
	timeline := recorded(t, past, core.Activity{}, 4).Timeline(View{From: at(0), To: at(4), MaxBars: 10})
	var hosts []string
	for _, lane := range timeline.Lanes {
		hosts = append(hosts, lane.Host)
	}
	bars := timeline.Bars
	if !slices.Equal(hosts, []string{"node9", "node9", "node10"}) || len(bars) != 2 || bars[0].Lane != 2 ||
		bars[0].Core != 2 || bars[1].Lane != 0 {
		t.Errorf("%+v", timeline)
	}
	if timeline.Paid[0] != 16 || timeline.Paid[columns-1] != 24 || timeline.Used[0] != 4 ||
		timeline.Used[columns/4] != 0 {
		t.Error(timeline.Paid, timeline.Used)
	}
}

func TestTooManySpansAreSummedIntoCells(t *testing.T) {
	past := core.Activity{Intervals: []core.Interval{interval(1, 0, 4, 0, 1), interval(2, 0, 8, 1, 1.5)}}
	past.Intervals[1].Outcome = core.IntervalFailed
	for worker := range 4 * maxRows {
		past.Uptimes = append(past.Uptimes, uptime(worker+1, "node", 0, 2))
	}
	grid := recorded(t, past, core.Activity{}, 3).Timeline(View{From: at(0), To: at(3), MaxBars: 10}).Grid
	if len(grid.Cells) != maxRows*columns || grid.LanesPerRow != 4 {
		t.Fatal(len(grid.Cells), grid.LanesPerRow)
	}
	for column, want := range map[int]byte{0: 1 + 13, columns / 3: 1 + 25, columns / 2: 1 | api.FailedCell,
		columns - 1: 0} {
		if got := grid.Cells[column]; got != want {
			t.Errorf("column %d: %d, want %d", column, got, want)
		}
	}
}

func TestBriefAttemptsAreJoinedAndStillCounted(t *testing.T) {
	const count, millisecond = 20_000, 1.0 / 3_600_000
	past := core.Activity{Uptimes: []core.Uptime{uptime(1, "a", 0, 1)}}
	for i := range count {
		past.Intervals = append(past.Intervals, interval(1, 0, 8, float64(i)*millisecond, float64(i+1)*millisecond))
	}
	r := recorded(t, past, core.Activity{}, 1)
	_, steps := r.Costs()
	bars := r.Timeline(View{From: at(0), To: at(1), MaxBars: count}).Bars
	if steps[0].Attempts != count || !near(steps[0].Seconds*1000, 1) || len(bars) > unjoined+count/90 {
		t.Errorf("%d bars of %+v", len(bars), steps)
	}
	if late := r.Timeline(View{From: at(19_999.5 * millisecond), To: at(1), MaxBars: count}).Bars; len(late) != 1 {
		t.Errorf("%+v", late)
	}
}

func TestWhatACrashLeavesIsPassedOver(t *testing.T) {
	r := recorded(t, core.Activity{
		Uptimes: []core.Uptime{uptime(1, "a", 0, 2)}, Intervals: []core.Interval{interval(1, 0, 8, 0, 1)},
	},
		core.Activity{}, 2)
	for _, path := range append(disk.List(r.log.dir, intervalsFile), disk.List(r.log.dir, uptimesFile)...) {
		whole, _ := os.ReadFile(path)
		if err := os.WriteFile(path, slices.Concat(whole, make([]byte, 4096), whole[:20]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if pools, _ := r.log.Read(t.Context(), core.Activity{}, at(2)).Costs(); pools[0].Paid != 2 || pools[0].Used != 1 {
		t.Errorf("%+v", pools)
	}
}

func TestAWorkerThatComesBackAddsNoNode(t *testing.T) {
	for _, second := range []string{"a", "renamed"} {
		past := core.Activity{
			Uptimes: []core.Uptime{
				uptime(1, "a", 0, 1), uptime(2, second, 2, 10), uptime(3, "b", 3, 10),
				{Nodes: 2, From: at(0), To: at(10)},
			},
		}
		for i := range past.Uptimes {
			past.Uptimes[i].Block = 1
		}
		if pools, _ := recorded(t, past, core.Activity{}, 10).Costs(); pools[0].Paid != 20 {
			t.Errorf("%s: %+v", second, pools)
		}
	}
}

func TestManySmallJobsAreSummed(t *testing.T) {
	past := core.Activity{Uptimes: []core.Uptime{uptime(1, "a", 0, 500)}}
	for job := range 500 {
		past.Intervals = append(past.Intervals, interval(1, 0, 8, float64(job), float64(job+1)))
		past.Intervals[job].Job = task.JobID(job + 1)
	}
	_, steps := recorded(t, past, core.Activity{}, 500).Costs()
	if len(steps) != maxSeparateSteps+1 || steps[0].Others != 500-maxSeparateSteps-1 ||
		steps[0].NodeHours != 500-maxSeparateSteps || steps[0].Cores != 8 {
		t.Errorf("%d steps: %+v", len(steps), steps[0])
	}
}
