package pmi1

import "fmt"

// Layout counts the ranks on each worker, which has at least one.
// The first worker has the lowest ranks, and so on.
type Layout []int

// Size counts all ranks.
func (l Layout) Size() int { return l.First(len(l)) }

// First returns the lowest rank of a part.
func (l Layout) First(part int) int {
	first := 0
	for _, ranks := range l[:part] {
		first += ranks
	}
	return first
}

// PartOf finds the part that has a rank.
func (l Layout) PartOf(rank int) int {
	part := 0
	for ; part+1 < len(l) && rank >= l[part]; part++ {
		rank -= l[part]
	}
	return part
}

// Prefix returns the layout of only the given number of lowest ranks.
func (l Layout) Prefix(ranks int) Layout {
	last := l.PartOf(ranks - 1)
	return append(l[:last:last], ranks-l.First(last))
}

// mapping is the value of PMI_process_mapping: runs of (first node, nodes, ranks on each).
func (l Layout) mapping() string {
	text := []byte("(vector")
	start := 0
	for node, ranks := range l {
		if next := node + 1; next == len(l) || l[next] != ranks {
			text = fmt.Appendf(text, ",(%d,%d,%d)", start, next-start, ranks)
			start = next
		}
	}
	return string(text) + ")"
}
