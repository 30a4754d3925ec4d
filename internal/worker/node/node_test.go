package node

import (
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

func TestDivide(t *testing.T) {
	found := hardware.Node{
		CPUs: 4, Mask: []int{4, 5, 8, 9}, Mem: 800,
		Graphics: hardware.Graphics{GPUs: []string{"2", "3"}, Granted: true},
	}
	for _, c := range []struct {
		name    string
		grant   provider.Grant
		request Request
		cpus    int
		mem     int64
		bound   []int
		gpus    []string
	}{
		{name: "all that was found", cpus: 4, mem: 800, bound: found.Mask, gpus: found.GPUs},
		{
			name: "the second of two", request: Request{Place: 1, Sharing: 2}, cpus: 2, mem: 400, bound: []int{8, 9},
			gpus: []string{"3"},
		},
		{name: "more cores than there are", request: Request{CPUs: 5}, cpus: 5, mem: 800, gpus: found.GPUs},
		{name: "more cores together", request: Request{CPUs: 3, Sharing: 2}, cpus: 3, mem: 400, gpus: []string{"2"}},
		{name: "more workers than cores", request: Request{Place: 7, Sharing: 8}, cpus: 1, mem: 100},
		{
			name: "the grant wins", grant: provider.Grant{JobID: "7", CPUs: 8, Mem: 300}, cpus: 8, mem: 300,
			gpus: found.GPUs,
		},
		{
			name: "granted GPUs are shared", request: Request{GPUs: new(2), Place: 1, Sharing: 2}, cpus: 2, mem: 400,
			bound: []int{8, 9}, gpus: found.GPUs,
		},
		{
			name: "more GPUs than were granted", request: Request{GPUs: new(3)}, cpus: 4, mem: 800, bound: found.Mask,
			gpus: []string{"2", "3", "2"},
		},
		{name: "no GPUs", request: Request{GPUs: new(0)}, cpus: 4, mem: 800, bound: found.Mask},
	} {
		n, err := divide(found, c.grant, c.request)
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if n.Size.CPUs != c.cpus || n.Size.Mem != c.mem || !slices.Equal(n.cpus, c.bound) ||
			!slices.Equal(n.gpus, c.gpus) {
			t.Errorf("%s: got %+v, bound to %v, with GPUs %v", c.name, n.Size, n.cpus, n.gpus)
		}
	}
}

func TestSmallWorkersSpreadOverTheMachine(t *testing.T) {
	found := hardware.Node{CPUs: 5, Mask: []int{0, 1, 2, 3, 4}, Mem: 1}
	taken := map[[2]int]bool{}
	for range 200 {
		n, err := divide(found, provider.Grant{}, Request{CPUs: 2})
		if err != nil {
			t.Fatal(err)
		}
		taken[[2]int(n.Bind([]int{0, 1}))] = true
	}
	if len(taken) != 2 || !taken[[2]int{0, 1}] || !taken[[2]int{2, 3}] {
		t.Errorf("took %v", taken)
	}
}

func TestAnEmptyGrantTakesNoGPUOfOthers(t *testing.T) {
	found := hardware.Node{Graphics: hardware.Graphics{Granted: true, Devices: []hardware.Device{{ID: "0"}, {ID: "1"}}}}
	if ids := gpusFor(&found, Request{GPUs: new(2)}, 0); ids != nil {
		t.Error(ids)
	}
}
