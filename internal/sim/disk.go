package sim

import (
	"bytes"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// disk is what outlives a server: the journal, the history of attempts, and large values.
type disk struct {
	epoch    uint32
	snapshot []byte
	commits  [][]byte
	history  [][]byte // the entry with a [protocol.Ref] of 1 is the first
	blobs    map[protocol.ValueID]bool

	// Writes fail until fullUntil, and do not return until stalledUntil.
	fullUntil, stalledUntil task.Instant
}

func (d *disk) append(entry []byte) protocol.Ref {
	d.history = append(d.history, bytes.Clone(entry))
	return protocol.Ref(len(d.history))
}

func (d *disk) load() (state *core.State, err error) {
	state = core.New(explain.Describe)
	if d.snapshot != nil {
		err = state.Restore(d.snapshot)
	}
	for i := 0; err == nil && i < len(d.commits); i++ {
		err = state.Replay(d.commits[i])
	}
	return state, err
}

// noHistory is a [core.History] that keeps nothing, for a core that is driven with no server.
type noHistory struct{}

func (noHistory) Add(task.JobID, protocol.AttemptID, *core.Past) protocol.Ref { return 1 }

func (noHistory) AddValue(task.JobID, []byte) protocol.Ref { return 1 }
