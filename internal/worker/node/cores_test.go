package node

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// twoSockets has four cores of two threads, numbered as Linux does. GPU 2 is on the second socket, and GPU 3 on the
// first.
func twoSockets() hardware.Node {
	found := hardware.Node{CPUs: 8, Mem: 8, Places: map[int]hardware.Place{}, Graphics: hardware.Graphics{
		GPUs: []string{"2", "3"}, Granted: true, Devices: []hardware.Device{
			{ID: "2", Model: "a100", NUMA: 1}, {ID: "3", Model: "t4", NUMA: 0},
		},
	}}
	for cpu := range 8 {
		found.Mask, found.Places[cpu] = append(found.Mask, cpu), hardware.Place{NUMA: cpu % 4 / 2, Core: cpu % 4}
	}
	return found
}

func TestCoresAndGPUsOfAWorker(t *testing.T) {
	pool := func(affinity string, tasks int, accelerators ...string) Request {
		return Request{placing: site.Placing{Affinity: affinity, MaxTasksPerNode: tasks, Accelerators: accelerators}}
	}
	for _, c := range []struct {
		request Request
		want    string // CPU ids, GPU ids, label, and threads and spans
	}{
		{Request{}, "[0 4 1 5 2 6 3 7] [2 3] mixed {[2 2 2 2] [{4 8} {0 4}]}"},
		{Request{Sharing: 2}, "[2 6 3 7] [2] a100 {[2 2] []}"},
		{Request{Sharing: 2, Place: 1}, "[0 4 1 5] [3] t4 {[2 2] []}"},
		{Request{CPUs: 4}, "[0 1 2 3] [2 3] mixed {[] [{2 4} {0 2}]}"},
		{Request{CPUs: 2, GPUs: new(1), Labels: map[string]string{"gpu": "mine"}}, "[2 3] [2] mine {[] []}"},
		{pool("none", 0), "[] [2 3] mixed {[] []}"},
		{pool("block", 0), "[0 1 2 3 4 5 6 7] [2 3] mixed {[] [{0 4} {4 8}]}"},
		{pool("block-reverse", 3, "0", "1", "2"), "[4 5 2 3 0 1 6 7] [2 2 3] mixed {[] [{0 2} {2 4} {4 6}]}"},
		{pool("alternating", 4), "[0 4 1 5 2 6 3 7] [2 3] mixed {[] [{0 2} {2 4}]}"},
		{pool("list:6-7,99:1,5", 0, "3", "2"), "[6 7 1 5] [3 2] mixed {[] [{0 2} {2 4}]}"},
		{pool("none", 0, "0"), "[] [2] a100 {[] []}"},
		{pool("none", 0, "0", "1", "2", "3"), "[] [2 2 3 3] mixed {[] []}"},
	} {
		n, err := divide(twoSockets(), provider.Grant{}, c.request)
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprintf("%v %v %s {%v %v}", n.cpus, n.gpus, n.Size.Labels["gpu"], n.Size.Threads, n.Size.Near)
		if got != c.want {
			t.Errorf("%+v: got %s, want %s", c.request, got, c.want)
		}
	}
	if _, err := divide(twoSockets(), provider.Grant{}, pool("list:8-15", 0)); err == nil ||
		!strings.Contains(err.Error(), "names none of this worker's cores") {
		t.Errorf("got %v", err)
	}
}

func TestNUMADomains(t *testing.T) {
	n, _ := divide(twoSockets(), provider.Grant{}, Request{})
	if got := fmt.Sprint(n.Size.Domains); got != "[{0 4} {4 8}]" {
		t.Errorf("the domains are %s", got)
	}
	if n.SplitsARank(&placement.Share{Ranks: 2, Cores: []int{2, 3, 4, 5}}) {
		t.Error("two ranks, each in a domain of its own, count as split")
	}
	if !n.SplitsARank(&placement.Share{Ranks: 2, Cores: []int{0, 1, 3, 4}}) {
		t.Error("a rank on both domains does not count as split")
	}
}

func TestCoresThatASiteReservesAreNotOffered(t *testing.T) {
	aurora := hardware.Node{Online: 208, Mem: 1}
	for cpu := range 208 {
		if cpu%52 != 0 {
			aurora.Mask = append(aurora.Mask, cpu)
		}
	}
	for _, request := range []Request{{}, {CPUs: 208}} {
		n, _ := divide(aurora, provider.Grant{JobID: "1", CPUs: 208}, request)
		if n.Size.CPUs != 204 || !slices.Equal(n.cpus, aurora.Mask) {
			t.Errorf("%+v: it offers %d cores, bound to %v", request, n.Size.CPUs, n.cpus)
		}
	}
}
