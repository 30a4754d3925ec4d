package placement

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestObstacleNamesWhatIsMissing(t *testing.T) {
	withGPU := Size{CPUs: 2, Mem: 4 << 30, GPUs: 1, Labels: map[string]string{"kind": "gpu"}}
	mixed := ledgerOf(Size{CPUs: 8, Mem: 1 << 30}, withGPU)
	for _, c := range []struct {
		ledger *Ledger
		needs  task.Needs
		want   string
	}{
		{mixed, task.Needs{CPUs: 1, Ranks: 10}, ""},
		{ledgerOf(), task.Needs{CPUs: 1}, "there is no worker"},
		{ledgerOf(Size{CPUs: 1}), task.Needs{CPUs: 1, GPUs: 500}, "no worker has a GPU"},
		{mixed, task.Needs{CPUs: 1, Labels: "kind=big"}, "no worker has the labels kind=big"},
		{mixed, task.Needs{CPUs: 9}, "no worker has 9 cores (the most is 8)"},
		{mixed, task.Needs{CPUs: 3, Labels: "kind=gpu"}, "no worker has 3 cores (the most is 2)"},
		{mixed, task.Needs{CPUs: 1, Mem: 8 << 30}, "no worker has 8G of memory (the most is 4G)"},
		{mixed, task.Needs{CPUs: 1, GPUs: 2000}, "no worker has 2 GPUs (the most is 1)"},
		{mixed, task.Needs{CPUs: 4, GPUs: 1000}, "no worker has 4 cores, 1 GPU together"},
		{mixed, task.Needs{CPUs: 1, Ranks: 3, Nodes: 3}, "it needs 3 nodes, and only 2 can hold a rank"},
		{mixed, task.Needs{CPUs: 1, Ranks: 11}, "it needs 11 ranks of 1 core, and all workers together hold only 10"},
		{mixed, task.Needs{CPUs: 1, Ranks: 8, Nodes: 2}, ""},
		{
			mixed, task.Needs{CPUs: 1, Ranks: 9, Nodes: 1},
			"too few workers hold their part of 9 ranks of 1 core on 1 node (the largest holds 8)",
		},
	} {
		if got := c.ledger.Obstacle(c.needs); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.needs, got, c.want)
		}
	}
}

func TestShapeChangesWhenAWorkerIsAdded(t *testing.T) {
	l := NewLedger()
	before := l.Shape()
	l.Add(1, Size{CPUs: 1})
	if l.Shape() == before {
		t.Error("a remembered obstacle would outlive its cause")
	}
}
