package placement

import "iter"

// openNodes holds the nodes that take tasks, sorted by their free cores so that a search skips the full nodes.
type openNodes struct {
	byFree           [][]*node
	count, freeCores int
}

// makeRoomFor prepares for a node with so many cores.
func (o *openNodes) makeRoomFor(cores int) {
	o.byFree = append(o.byFree, make([][]*node, max(cores+1-len(o.byFree), 0))...)
}

// update makes a change to a node, and then puts the node where it belongs.
func (o *openNodes) update(n *node, change func()) {
	if n.open {
		bucket := o.byFree[n.freeCores]
		last := bucket[len(bucket)-1]
		bucket[n.position], last.position = last, n.position
		o.byFree[n.freeCores] = bucket[:len(bucket)-1]
		o.freeCores -= n.freeCores
		o.count--
	}
	change()
	if n.open {
		n.position = len(o.byFree[n.freeCores])
		o.byFree[n.freeCores] = append(o.byFree[n.freeCores], n)
		o.freeCores += n.freeCores
		o.count++
	}
}

// fullestFirst yields the nodes that have at least so many free cores.
func (o *openNodes) fullestFirst(cores int) iter.Seq[*node] { return o.walk(cores, cores, 1) }

// emptiestFirst yields the same nodes as fullestFirst, the other way round.
func (o *openNodes) emptiestFirst(cores int) iter.Seq[*node] {
	return o.walk(cores, len(o.byFree)-1, -1)
}

// walk goes through the buckets from a first one in some direction, but never below the least.
func (o *openNodes) walk(least, first, direction int) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for free := first; free >= least && free < len(o.byFree); free += direction {
			for _, n := range o.byFree[free] {
				if !yield(n) {
					return
				}
			}
		}
	}
}
