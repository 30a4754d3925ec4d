package placement

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestSpread(t *testing.T) {
	for _, c := range []struct {
		cores, busy  []int
		ranks, nodes int
		want         []int // by worker
	}{
		{[]int{6, 6, 4}, nil, 16, 3, []int{6, 6, 4}},
		{[]int{6, 6, 4}, nil, 8, 3, []int{3, 3, 2}},
		{[]int{16, 32, 64}, nil, 14, 3, []int{2, 4, 8}},
		{[]int{1, 1, 64}, nil, 4, 3, []int{1, 1, 2}},
		{[]int{8, 4, 2}, nil, 12, 2, []int{8, 4, 0}},
		{[]int{8, 4, 4}, nil, 8, 2, []int{0, 4, 4}},
		{[]int{8, 8}, []int{4, 0}, 8, 2, []int{4, 4}},
		{[]int{8, 8}, []int{5, 0}, 8, 2, []int{0, 0}},
		{[]int{8, 4}, []int{5, 0}, 6, 2, []int{0, 0}},
		{[]int{8, 4}, []int{4, 2}, 6, 2, []int{4, 2}},
		{[]int{64, 4, 2}, []int{60, 0, 0}, 6, 2, []int{0, 4, 2}},
	} {
		l := NewLedger()
		for i, cores := range c.cores {
			id := WorkerID(i + 1)
			l.Add(id, Size{CPUs: cores})
			l.SetOpen(id, true)
			for core := 0; c.busy != nil && core < c.busy[i]; core++ {
				l.Take([]Share{{Worker: id, Ranks: 1, Cores: []int{core}}})
			}
		}
		got := make([]int, len(c.cores))
		for _, share := range l.Fit(&Request{Needs: task.Needs{CPUs: 1, Ranks: c.ranks, Nodes: c.nodes}}, 0) {
			got[share.Worker-1] = share.Ranks
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// A reserved task must start once the tasks that were in its way have ended, however many others come.
func TestReservedTaskStartsUnderAnyCaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(anySize, 1, 5).Draw(t, "sizes")
		perNode, perGroup := rapid.IntRange(0, 2).Draw(t, "per node"), rapid.IntRange(0, 3).Draw(t, "per group")
		for i := range sizes {
			sizes[i].MaxMPITasks, sizes[i].MaxGroupMPITasks = perNode, perGroup
		}
		l := ledgerOf(sizes...)
		var requests []*Request
		for _, needs := range rapid.SliceOfN(anyNeeds, 2, 5).Draw(t, "needs") {
			requests = append(requests, &Request{Needs: needs})
		}
		var out [][]Share
		flood := func(requests []*Request) {
			for _, r := range requests {
				for shares := l.Fit(r, 0); shares != nil && !r.Reservation.Active(); shares = l.Fit(r, 0) {
					l.Take(shares)
					out = append(out, shares)
				}
			}
			inGroup, onNode := 0, map[WorkerID]int{}
			for _, share := range slices.Concat(out...) {
				if share.Leads {
					inGroup++
				}
				if share.MPI {
					onNode[share.Worker]++
				}
				if (perGroup > 0 && inGroup > perGroup) || (perNode > 0 && onNode[share.Worker] > perNode) {
					t.Fatalf("too many MPI tasks: %+v", out)
				}
			}
			if err := l.Validate(slices.Concat(out...)); err != nil {
				t.Fatal(err)
			}
		}
		flood(requests[1:])
		if !l.Reserve(requests[0]) {
			return
		}
		l.Reserve(requests[1])
		for range len(out) {
			if l.Fit(requests[0], 0) != nil {
				return
			}
			l.Release(out[0])
			out = out[1:]
			flood(requests[1:])
		}
		if l.Fit(requests[0], 0) == nil {
			t.Fatalf("%+v is starved by %+v", requests[0].Needs, out)
		}
	})
}

func TestAPlaceInAGroupIsRoomOnAllItsWorkers(t *testing.T) {
	l := ledgerOf(Size{CPUs: 1, MaxGroupMPITasks: 1}, Size{CPUs: 2, MaxGroupMPITasks: 1})
	first := l.Fit(&Request{Needs: task.Needs{CPUs: 1, Ranks: 1}}, 0)
	wide := &Request{Needs: task.Needs{CPUs: 2, Ranks: 1}}
	l.Take(first)
	if first[0].Worker != 1 || l.Fit(wide, 0) != nil {
		t.Fatal("the group's one place must be taken, on its small worker")
	}
	l.Release(first)
	if l.Fit(wide, 0) == nil {
		t.Fatal("the large worker is still thought full")
	}
}
