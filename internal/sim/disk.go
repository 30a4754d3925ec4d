package sim

import (
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// disk is what outlives a server: the journal, and the history of attempts.
type disk struct {
	epoch    uint32
	snapshot []byte
	commits  [][]byte
	pasts    protocol.Ref
}

func (d *disk) Add(task.JobID, protocol.AttemptID, *core.Past) protocol.Ref {
	d.pasts++
	return d.pasts
}

func (d *disk) AddValue(job task.JobID, _ []byte) protocol.Ref { return d.Add(job, 0, nil) }

func (d *disk) load() (*core.State, error) {
	state := core.New(explain.Describe)
	if d.snapshot != nil {
		if err := state.Restore(d.snapshot); err != nil {
			return nil, err
		}
	}
	for _, commit := range d.commits {
		if err := state.Replay(commit); err != nil {
			return nil, err
		}
	}
	return state, nil
}
