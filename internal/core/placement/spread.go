package placement

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sortie-hpc/sortie/internal/task"
)

// candidate is a node with the ranks that it holds when idle, and now.
type candidate struct {
	node           *node
	capacity, room int
}

// spread lays ranks out over exactly needs.Nodes nodes, in proportion to what each holds when idle.
// Among equal nodes, or idle ones, it finds a layout if there is one. Among others it tries the likely ones.
func spread(needs *task.Needs, nodes iter.Seq[*node], room func(*node) int) []part {
	each, over := needs.Ranks/needs.Nodes, needs.Ranks%needs.Nodes
	evenly := func(nodes iter.Seq[*node]) []part {
		return fill(nodes, room, quota{over, each + 1}, quota{needs.Nodes - over, each})
	}
	even := evenly(nodes)
	if needs.Ranks == needs.Nodes ||
		(even != nil && !slices.ContainsFunc(even, func(p part) bool { return p.node.capacity(needs) != even[0].node.capacity(needs) })) {
		return even
	}
	var candidates []candidate
	var capacities []int
	equals := map[int][]*node{}
	for n := range nodes {
		if here := room(n); here > 0 {
			capacity := n.capacity(needs)
			candidates = append(candidates, candidate{n, capacity, here})
			if equals[capacity] = append(equals[capacity], n); len(equals[capacity]) == 1 {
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

// apportion gives each node one rank, and the rest as Sainte-Laguë's method gives seats.
func apportion(ranks int, nodes []candidate) []part {
	room := 0
	for _, c := range nodes {
		room += c.room
	}
	if room < ranks {
		return nil
	}
	type seat struct{ of, number int }
	var seats []seat
	parts := make([]part, len(nodes))
	for i, c := range nodes {
		parts[i] = part{c.node, 1}
		for number := 2; number <= min(c.room+1, c.capacity); number++ {
			seats = append(seats, seat{i, number})
		}
	}
	slices.SortStableFunc(seats, func(a, b seat) int {
		na, nb := nodes[a.of], nodes[b.of]
		return cmp.Or((2*a.number-1)*nb.capacity-(2*b.number-1)*na.capacity, (a.number-na.room)-(b.number-nb.room))
	})
	for _, s := range seats[:ranks-len(nodes)] {
		parts[s.of].ranks++
	}
	slices.SortStableFunc(parts, func(a, b part) int { return b.ranks - a.ranks })
	return parts
}
