package stacks

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
)

func rankAt(rank int, functions ...string) api.ProcessTree {
	var frames []api.Frame
	for _, function := range functions {
		frames = append(frames, api.Frame{Function: function})
	}
	return api.ProcessTree{Task: "3", Rank: &rank, Host: fmt.Sprint("n", rank/100), Processes: []api.Process{{
		PID: 100 + rank, Name: "solve", Command: []string{"./solve", fmt.Sprint(rank)}, State: api.ProcessRunning,
		CPUPercent: 98 + rank%3, Native: []api.Stack{{Threads: 1, Frames: frames}},
	}}}
}

func printed(trees []api.ProcessTree, all bool) string {
	var text strings.Builder
	Print(&text, &api.Stacks{Groups: Group(trees)}, all)
	return text.String()
}

func TestAThousandRanksReadInAScreen(t *testing.T) {
	var trees []api.ProcessTree
	for rank := range 1000 {
		trees = append(trees, rankAt(rank, fmt.Sprint("poll", rank%7), "PMPI_Wait", "PMPI_Barrier", "main", "_start"))
	}
	trees[17] = rankAt(17, "refine", "main", "_start")
	want := `ranks 0-16,18-999 of task 3 on n0, n1, n2 and 7 more hosts (999 ranks; the first is shown)
  pid 100  ./solve 0
    running, 98-100% CPU
    native:
      MPI_Barrier
      main

rank 17 of task 3 on n0
  pid 117  ./solve 17
    running, 100% CPU
    native:
      refine
      main

`
	if got := printed(trees, false); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestRanksThatAllDifferAreCutShortUnlessAllIsAsked(t *testing.T) {
	var trees []api.ProcessTree
	for rank := range 1000 {
		trees = append(trees, rankAt(rank, fmt.Sprint("step", rank), "main"))
	}
	if short := printed(trees, false); strings.Count(short, "\n") > 70 || !strings.Contains(short, "974 more groups") {
		t.Errorf("got\n%s", short)
	}
	if got := strings.Count(printed(trees, true), "step"); got != 1000 {
		t.Errorf("--all shows %d ranks", got)
	}
}

func TestDebuggersAreReadWithCxxNamesAndWithoutSymbols(t *testing.T) {
	want := [][]api.Frame{{
		{Function: "Grid<int, 3>::solve(double)", File: "/my code/grid.cc", Line: 12},
		{Function: "poll", File: "/lib/libc.so.6"},
		{Function: unnamed, File: "/lib/libx.so"},
	}}
	for name, got := range map[string][][]api.Frame{
		"eu-stack": parseEuStack(`PID 7 - process
TID 7:
#0  0x00005621a6d0a4af Grid<int, 3>::solve(double) - /my code/a.out
    /my code/grid.cc:12:5
#1  0x00007fa9ac3e4503 poll@@GLIBC_2.2.5 - /lib/libc.so.6
#2  0x00007fa9ac3e4504 - /lib/libx.so
`),
		"gdb": parseGDB(`0x00007fa9ac3e4503 in poll () from /lib/libc.so.6

Thread 1 (Thread 0x7f (LWP 7) "a.out"):
#0  Grid<int, 3>::solve(double) (this=..., step=...) at /my code/grid.cc:12
#1  0x00007fa9ac3e4503 in poll () from /lib/libc.so.6
#2  0x00007fa9ac3e4504 in ?? () from /lib/libx.so
[Inferior 1 (process 7) detached]
`),
	} {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
