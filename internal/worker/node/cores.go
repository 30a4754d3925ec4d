package node

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// byPlace orders CPU ids so that those of a NUMA node, and within it those of a core, stand together.
func byPlace(found *hardware.Node, ids []int) []int {
	return slices.SortedFunc(slices.Values(ids), func(a, b int) int {
		pa, pb := found.PlaceOf(a), found.PlaceOf(b)
		return cmp.Or(pa.NUMA-pb.NUMA, pa.Core-pb.Core, a-b)
	})
}

// withoutReserved lowers a scheduler's count of cores by the few that a site keeps for its system. Aurora's
// PBS grants 208, of which a job may use 204. A mask that is far smaller is a launcher's binding, and is no limit.
func withoutReserved(found *hardware.Node, granted int) int {
	allowed := len(found.Mask)
	if granted <= found.Online && allowed < granted && allowed > granted*3/4 {
		return allowed
	}
	return granted
}

// coresFor chooses count CPU ids for a worker, near its GPUs, or returns nil if the affinity mask has too few. When
// several workers divide a machine, each computes the others' choices too, so that no two overlap.
func coresFor(found *hardware.Node, request Request, count int) []int {
	sharing, free := max(request.Sharing, 1), byPlace(found, found.Mask)
	if sharing*count > len(free) || request.Place >= sharing && sharing > 1 {
		return nil
	}
	sameCore := func(a, b int) bool { return found.PlaceOf(a) == found.PlaceOf(b) }
	if cores := slices.CompactFunc(slices.Clone(free), sameCore); sharing*count <= len(cores) {
		free = cores // four of a laptop's eight threads should be its four cores
	}
	places := []int{request.Place}
	if sharing == 1 { // workers that take a few cores of a shared machine must not all take its first few
		start := rand.IntN(len(free)/count) * count
		free = slices.Concat(free[start:], free[:start])
	} else {
		places = make([]int, sharing)
		for i := range places {
			places[i] = i
		}
	}
	taken := map[int][]int{}
	take := func(place, upTo int, suits func(id int) bool) {
		free = slices.DeleteFunc(free, func(id int) bool {
			wanted := len(taken[place]) < upTo && suits(id)
			if wanted {
				taken[place] = append(taken[place], id)
			}
			return wanted
		})
	}
	for _, place := range places {
		gpus := gpusFor(found, request, place)
		for i, gpu := range gpus {
			numa := found.Device(gpu).NUMA
			take(place, count*(i+1)/len(gpus), func(id int) bool { return found.PlaceOf(id).NUMA == numa })
		}
	}
	for _, place := range places {
		take(place, count, func(int) bool { return true })
	}
	return byPlace(found, taken[request.Place])
}

// topology tells placement how the node's cores and GPUs lie.
func (n *Node) topology() (t placement.Topology) {
	spans := map[int]placement.Span{}
	for i, id := range n.cpus {
		place := n.hardware.PlaceOf(id)
		if i == 0 || place != n.hardware.PlaceOf(n.cpus[i-1]) {
			t.Threads = append(t.Threads, 0)
		}
		t.Threads[len(t.Threads)-1]++
		span, begun := spans[place.NUMA]
		if !begun {
			span.First = i
		}
		spans[place.NUMA] = placement.Span{First: span.First, End: i + 1}
	}
	if len(spans) > 1 {
		t.Domains = slices.SortedFunc(maps.Values(spans), func(a, b placement.Span) int { return a.First - b.First })
	}
	if len(t.Threads) == len(n.cpus) {
		t.Threads = nil
	}
	for i := 0; len(spans) > 1 && i < len(n.gpus); i++ {
		t.Near = append(t.Near, spans[n.hardware.Device(n.gpus[i]).NUMA])
	}
	return t
}

// SplitsARank reports whether any rank of a share may run on more than one NUMA domain.
func (n *Node) SplitsARank(share *placement.Share) bool {
	if !n.Binds() {
		return n.spansDomains(n.hardware.Mask)
	}
	for rank := range share.Ranks {
		cores, _ := share.OfRank(rank)
		if n.spansDomains(n.Bind(cores)) {
			return true
		}
	}
	return false
}

func (n *Node) spansDomains(ids []int) bool {
	domain := func(id int) int { return n.hardware.PlaceOf(id).NUMA }
	return slices.ContainsFunc(ids, func(id int) bool { return domain(id) != domain(ids[0]) })
}

// followAffinity lines the cores up in the groups that a pool's affinity makes, one for each task
// that a node runs at once, and pairs each group with a GPU.
func (n *Node) followAffinity(placing *site.Placing) error {
	groups, err := site.AffinityGroups(placing.Affinity)
	if err != nil {
		return err
	}
	if groups == nil && (n.cpus == nil || placing.Affinity == site.Unbound) {
		n.cpus = nil
		return nil
	}
	allowed := slices.Sorted(slices.Values(n.cpus))
	if groups == nil {
		groups = affinityGroups(placing.Affinity, allowed,
			min(cmp.Or(placing.TasksPerNode(), len(n.gpus), len(allowed)), len(allowed)))
	} else {
		allowed = n.hardware.Mask
	}
	n.cpus, n.listsCores = nil, true
	for _, group := range groups {
		first := len(n.cpus)
		for _, id := range group {
			if slices.Contains(allowed, id) && !slices.Contains(n.cpus, id) {
				n.cpus = append(n.cpus, id)
			}
		}
		if len(n.Size.Near) < len(n.gpus) {
			n.Size.Near = append(n.Size.Near, placement.Span{First: first, End: len(n.cpus)})
		}
	}
	n.Size.CPUs = len(n.cpus)
	if n.Size.CPUs == 0 {
		return fmt.Errorf("the pool's affinity %s names none of this worker's cores, which are %s; "+
			"change it, or ask for whole nodes",
			placing.Affinity, joinIDs(allowed))
	}
	return nil
}

// affinityGroups divides sorted ids as Parsl does. What is left over comes last, for tasks that ask for more.
func affinityGroups(affinity string, ids []int, count int) [][]int {
	each := len(ids) / count
	groups := make([][]int, count+1)
	for i, id := range ids {
		group := i / each
		switch {
		case group >= count:
			group = count
		case affinity == site.BlockReverse:
			group = count - 1 - group
		case affinity == site.Alternating:
			group = i % count
		}
		groups[group] = append(groups[group], id)
	}
	return groups
}

// ThreadVariables pin OpenMP's threads one to a core, where the pool states an affinity.
func (n *Node) ThreadVariables(cores []int) []string {
	if !n.listsCores {
		return nil
	}
	list := joinIDs(n.Bind(cores))
	return []string{"GOMP_CPU_AFFINITY=" + list, "KMP_AFFINITY=explicit,proclist=[" + list + "]"}
}

func joinIDs(ids []int) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.Itoa(id)
	}
	return strings.Join(texts, ",")
}
