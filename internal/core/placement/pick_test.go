package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

// expectPick takes room for a task on one node, and compares each rank's cores and GPUs.
func expectPick(t *testing.T, l *Ledger, needs task.Needs, want string) {
	t.Helper()
	shares := l.Fit(&Request{Needs: needs}, 0)
	l.Take(shares)
	var ranks []string
	for rank := 0; shares != nil && rank < shares[0].Ranks; rank++ {
		cores, gpus := shares[0].OfRank(rank)
		ranks = append(ranks, strings.TrimSuffix(fmt.Sprint(cores, gpus), " []"))
	}
	if got := strings.Join(ranks, "; "); got != want {
		t.Fatalf("%s: got %q, want %q", needs, got, want)
	}
}

func TestCoresAreNearTheirGPU(t *testing.T) {
	reversed := Size{CPUs: 8, GPUs: 2, Topology: Topology{Near: []Span{{4, 8}, {0, 4}}}}
	expectPick(t, ledgerOf(reversed), task.Needs{CPUs: 2, GPUs: 1000, Ranks: 2}, "[4 5] [0]; [0 1] [1]")
	wholeNode := task.Needs{CPUs: 1, GPUs: 1000, Ranks: 2, Exclusive: true}
	expectPick(t, ledgerOf(reversed), wholeNode, "[4 5 6 7] [0]; [0 1 2 3] [1]")
	expectPick(t, ledgerOf(reversed), task.Needs{CPUs: 4, GPUs: 2000}, "[0 1 4 5] [0 1]")

	l := ledgerOf(reversed)
	expectPick(t, l, task.Needs{CPUs: 3, GPUs: 500}, "[4 5 6] [0]")
	expectPick(t, l, task.Needs{CPUs: 2, GPUs: 500}, "[0 7] [0]")

	// The GPU whose cores are free goes first, and a rank that must reach far leaves its peer's cores alone.
	l = ledgerOf(Size{CPUs: 9, GPUs: 2, Topology: Topology{Near: []Span{{0, 3}, {3, 5}}}})
	expectPick(t, l, task.Needs{CPUs: 2}, "[0 1]")
	expectPick(t, l, task.Needs{CPUs: 2, GPUs: 1000, Ranks: 2}, "[3 4] [1]; [2 5] [0]")
}

func TestHyperthreadsStayTogether(t *testing.T) {
	l := ledgerOf(Size{CPUs: 12, Topology: Topology{Threads: slices.Repeat([]uint8{2}, 6)}})
	expectPick(t, l, task.Needs{CPUs: 1, Ranks: 2}, "[0]; [2]")
	expectPick(t, l, task.Needs{CPUs: 2, Ranks: 2}, "[4 5]; [6 7]")
	expectPick(t, l, task.Needs{CPUs: 3}, "[1 8 9]")
	expectPick(t, l, task.Needs{CPUs: 2}, "[10 11]")
	expectPick(t, l, task.Needs{CPUs: 1}, "[3]")
}

func TestGPUEachGivesPlainTasksADeviceAndItsCores(t *testing.T) {
	l := ledgerOf(Size{CPUs: 5, GPUs: 2, GPUEach: true})
	expectPick(t, l, task.Needs{CPUs: 1}, "[0 1] [0]")
	expectPick(t, l, task.Needs{CPUs: 1}, "[2 3] [1]")
	expectPick(t, l, task.Needs{CPUs: 1}, "")
	expectPick(t, l, task.Needs{CPUs: 1, Ranks: 1}, "[4]")
	oneGPUEach := Size{CPUs: 3, GPUs: 2, GPUEach: true}
	expectPick(t, ledgerOf(oneGPUEach), task.Needs{CPUs: 1, Exclusive: true}, "[0 1 2] [0 1]")
}

func TestARankStaysInOneNUMADomainWhereItFits(t *testing.T) {
	domains := []Span{{0, 5}, {5, 10}}
	l := ledgerOf(Size{CPUs: 10, Topology: Topology{Domains: domains}})
	expectPick(t, l, task.Needs{CPUs: 2, Ranks: 3}, "[0 1]; [2 3]; [5 6]")
	expectPick(t, l, task.Needs{CPUs: 4, Ranks: 1}, "[4 7 8 9]")

	// A domain that has room wins over the GPU's own, which has too little.
	l = ledgerOf(Size{CPUs: 10, GPUs: 1, Topology: Topology{Domains: domains, Near: domains[:1]}})
	expectPick(t, l, task.Needs{CPUs: 3}, "[0 1 2]")
	expectPick(t, l, task.Needs{CPUs: 3, GPUs: 1000, Ranks: 1}, "[5 6 7] [0]")

	l = ledgerOf(Size{CPUs: 10, GPUs: 2, Topology: Topology{Domains: domains, Near: []Span{domains[1], domains[0]}}})
	expectPick(t, l, task.Needs{CPUs: 4, GPUs: 2000, Ranks: 1}, "[5 6 7 8] [0 1]")
}
