package site

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// The values of [Placing.Affinity], apart from a list of CPUs. They are the values of Parsl's cpu_affinity.
const (
	Unbound      = "none"
	Block        = "block"
	BlockReverse = "block-reverse"
	Alternating  = "alternating"
)

// maxCPUID is higher than any kernel's CPU ids. It keeps a typing error from listing billions of CPUs.
const maxCPUID = 1 << 16

// AffinityGroups reads the CPU ids of an affinity such as list:0-3,8:4-7,9. For a named affinity it returns nil.
func AffinityGroups(affinity string) ([][]int, error) {
	switch affinity {
	case "", Unbound, Block, BlockReverse, Alternating:
		return nil, nil
	}
	list, valid := strings.CutPrefix(affinity, "list:")
	var groups [][]int
	for text := range strings.SplitSeq(list, ":") {
		var group []int
		for item := range strings.SplitSeq(text, ",") {
			from, to, isRange := strings.Cut(item, "-")
			if !isRange {
				to = from
			}
			first, badFirst := strconv.Atoi(from)
			last, badLast := strconv.Atoi(to)
			valid = valid && badFirst == nil && badLast == nil && first <= last && last < maxCPUID
			for id := first; valid && id <= last; id++ {
				group = append(group, id)
			}
		}
		groups = append(groups, group)
	}
	if !valid {
		return nil, fmt.Errorf("%q is not an affinity; "+
			"use none, block, block-reverse, alternating, or groups as in list:0-7:8-15", affinity)
	}
	return groups, nil
}

// TasksPerNode is how many plain tasks share out a node among them, or 0 if the pool does not say.
func (p *Placing) TasksPerNode() int {
	if gpus := len(p.Accelerators); gpus > 0 {
		return min(gpus, cmp.Or(p.MaxTasksPerNode, gpus))
	}
	groups, _ := AffinityGroups(p.Affinity) // a bad affinity was refused when the file was read
	return cmp.Or(p.MaxTasksPerNode, len(groups))
}
