package hardware

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Place is where a CPU id lies.
type Place struct {
	NUMA int
	Core int // the lowest id among its hyperthreads
}

// PlaceOf returns where a CPU lies. An unknown CPU counts as a core of its own on NUMA node 0.
func (n *Node) PlaceOf(cpu int) Place {
	if place, known := n.Places[cpu]; known {
		return place
	}
	return Place{Core: cpu}
}

const onlineFile = "sys/devices/system/cpu/online"

// online drops the cores that a Jetson's power mode has turned off. A container may renumber the CPUs, so a list with
// ids that are not in the mask is ignored.
func (h host) online(mask []int) []int {
	online := parseCPUList(h.read(onlineFile))
	foreign := func(cpu int) bool { _, found := slices.BinarySearch(mask, cpu); return !found }
	if len(online) == 0 || slices.ContainsFunc(online, foreign) {
		return mask
	}
	return online
}

// places reads a file for each NUMA node, and with hyperthreads one for each core.
func (h host) places(mask []int) map[int]Place {
	places := map[int]Place{}
	threaded := h.read("sys/devices/system/cpu/smt/active") != "0"
	for _, cpu := range mask {
		if _, known := places[cpu]; known {
			continue
		}
		places[cpu] = Place{Core: cpu}
		if threaded {
			siblings := parseCPUList(h.read(fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
				cpu)))
			for _, sibling := range siblings {
				places[sibling] = Place{Core: siblings[0]}
			}
		}
	}
	for _, dir := range h.glob("sys/devices/system/node/node[0-9]*") {
		numa := int(number(strings.TrimPrefix(path.Base(dir), "node")))
		for _, cpu := range parseCPUList(h.read(dir + "/cpulist")) {
			if place, known := places[cpu]; known {
				places[cpu] = Place{NUMA: numa, Core: place.Core}
			}
		}
	}
	return places
}

// parseCPUList reads a list such as 0-3,8.
func parseCPUList(list string) (ids []int) {
	for span := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.Atoi(from)
		if err != nil {
			return nil
		}
		for id := first; id <= min(max(first, int(number(to))), mostCPUs); id++ {
			ids = append(ids, id)
		}
	}
	return ids
}
