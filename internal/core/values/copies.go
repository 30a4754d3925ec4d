package values

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// copies knows which workers have which values, whether those are results, arguments or files.
type copies struct {
	values map[protocol.ValueID]*value
	nodes  map[placement.WorkerID]*node
}

// value is one name that a worker has or wants, or that the table is looking for.
type value struct {
	id      protocol.ValueID
	size    int64     // 0 until a worker has had the value
	holders []*holder // the oldest first
	wants   []*want

	// stored is set for a result that was stored before its attempt ended. Afterwards the [Part] says so.
	stored bool
	// storer is the worker that has been told to store the value. After a failure, no other is told until storeAfter.
	storer     *node
	storeAfter task.Instant
	neverFits  string // why it is no use to store the value
	moveFailed bool
	search     search
}

// search is how far the look into the cluster's directory has come, for a value that no worker has.
type search uint8

const (
	unsought search = iota
	sought
	notFound
)

// holder is one worker's copy of one value.
type holder struct {
	value         *value
	node          *node
	kept, spilled bool
	toldToKeep    bool
	awaitsMove    bool // the copy is in its node's [departure.backlog]
	sending       int  // counts the transfers from this copy
}

// node is one worker's values.
type node struct {
	id        placement.WorkerID
	holds     map[protocol.ValueID]*holder
	wants     map[protocol.ValueID]*want
	keptBytes int64
	sending   int
	departure departure
}

func (cs *copies) value(id protocol.ValueID) *value {
	if cs.values[id] == nil {
		cs.values[id] = &value{id: id}
	}
	return cs.values[id]
}

// prune forgets a value about which there is nothing to know.
func (cs *copies) prune(v *value) {
	if len(v.holders)+len(v.wants) == 0 && !v.stored && v.search == unsought {
		delete(cs.values, v.id)
	}
}

func (cs *copies) add(n *node, announced protocol.Copy) {
	v := cs.value(announced.ValueID)
	h := n.holds[v.id]
	if h == nil {
		h = &holder{value: v, node: n}
		n.holds[v.id], v.holders = h, append(v.holders, h)
	}
	if v.size == 0 {
		v.size = announced.Size
	}
	h.setKept(announced.Kept)
	h.spilled, v.search = announced.Spilled, unsought
}

func (h *holder) setKept(kept bool) {
	if kept && !h.kept {
		h.node.keptBytes += h.value.size
	} else if h.kept && !kept {
		h.node.keptBytes -= h.value.size
	}
	h.kept = kept
}

// remove leaves it to the caller to prune the value.
func (cs *copies) remove(h *holder) {
	v := h.value
	h.setKept(false)
	delete(h.node.holds, v.id)
	v.holders = slices.DeleteFunc(v.holders, func(other *holder) bool { return other == h })
	if v.storer == h.node {
		v.storer = nil
	}
}
