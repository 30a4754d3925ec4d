package placement

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
)

// candidate is a node with the number of ranks that it can hold when idle, and the number that it can hold now.
type candidate struct {
	node           *node
	capacity, room int
}

// spread lays ranks out over exactly needs.Nodes nodes, in proportion to what each holds when idle.
// Among equal or idle nodes, it finds a layout if there is any. Otherwise it tries only the most likely layouts.
func spread(needs *task.Needs, nodes iter.Seq[*node], room func(*node) int) []part {
	each, over := needs.Ranks/needs.Nodes, needs.Ranks%needs.Nodes
	evenly := func(nodes iter.Seq[*node]) []part {
		return fill(nodes, room, quota{over, each + 1}, quota{needs.Nodes - over, each})
	}
	even := evenly(nodes)
	differs := func(p part) bool { return p.node.capacity(needs) != even[0].node.capacity(needs) }
	if needs.Ranks == needs.Nodes || (even != nil && !slices.ContainsFunc(even, differs)) {
		return even
	}
	var candidates []candidate
	var capacities []int
	equals := map[int][]*node{}
	for n := range nodes {
		if here := room(n); here > 0 {
			capacity := n.capacity(needs)
			candidates = append(candidates, candidate{n, capacity, here})
			equals[capacity] = append(equals[capacity], n)
			if len(equals[capacity]) == 1 {
				capacities = append(capacities, capacity)
			}
		}
	}
	if len(capacities) < 2 || len(candidates) < needs.Nodes {
		return nil
	}
	for _, capacity := range capacities {
		if parts := evenly(slices.Values(equals[capacity])); parts != nil {
			return parts
		}
	}
	roomiest := func(a, b candidate) int { return cmp.Or(b.room-a.room, a.capacity-b.capacity) }
	idlest := func(a, b candidate) int { return cmp.Or(b.room*a.capacity-a.room*b.capacity, b.capacity-a.capacity) }
	for _, order := range []func(a, b candidate) int{roomiest, idlest} {
		slices.SortStableFunc(candidates, order)
		if parts := apportion(needs.Ranks, candidates[:needs.Nodes]); parts != nil && haveRoom(parts, room) {
			return parts
		}
	}
	return nil
}

// apportion gives each node one rank, and shares out the rest in proportion to capacity, by Sainte-Laguë's method.
func apportion(ranks int, nodes []candidate) []part {
	room := 0
	for _, c := range nodes {
		room += c.room
	}
	if room < ranks {
		return nil
	}
	type claim struct{ of, number int } // a node's claim to its rank of some number
	var claims []claim
	parts := make([]part, len(nodes))
	for i, c := range nodes {
		parts[i] = part{c.node, 1}
		for number := 2; number <= min(c.room+1, c.capacity); number++ {
			claims = append(claims, claim{i, number})
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int {
		na, nb := nodes[a.of], nodes[b.of]
		return cmp.Or((2*a.number-1)*nb.capacity-(2*b.number-1)*na.capacity, (a.number-na.room)-(b.number-nb.room))
	})
	for _, s := range claims[:ranks-len(nodes)] {
		parts[s.of].ranks++
	}
	slices.SortStableFunc(parts, func(a, b part) int { return b.ranks - a.ranks })
	return parts
}
