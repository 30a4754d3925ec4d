package core

import (
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This is all that the state of format 1 needs to become today's.

// format1Job is how a job said where its attempts were: between two places in the history.
type format1Job struct {
	FirstRef protocol.Ref `cbor:"FirstRef,omitempty"`
	LastRef  protocol.Ref `cbor:"LastRef,omitempty"`
}

// format1Setup is the failure of a pool's setup, which no longer lets a worker start.
type format1Setup struct {
	SetupFailure string `cbor:"SetupFailure,omitempty"`
}

// Migrate converts what format 1 has left, between replay and [State.Begin].
func (s *State) Migrate() {
	for _, j := range inOrder(s.Jobs) {
		if j.FirstRef != 0 {
			last := j.LastRef.Segment()
			if n := len(j.Segments); n > 0 {
				last = max(last, j.Segments[n-1])
			}
			for segment := j.FirstRef.Segment(); segment <= last; segment++ {
				s.addSegment(j, segment)
			}
			j.format1Job = format1Job{}
		}
	}
	for _, w := range s.Workers {
		w.SetupFailure = ""
	}
	for _, p := range s.Pools {
		p.format1Setup = format1Setup{}
	}
}

// MigrateValues moves the larger values of format 1 to the history, after [State.Migrate]. It makes no record,
// so the history must be synced, and a snapshot written, before any commit.
func (s *State) MigrateValues(history History) {
	for _, j := range inOrder(s.Jobs) {
		move := func(value *task.Value) {
			if storeValue(history, j.ID, value) {
				s.countValue(j, value, 1)
			}
		}
		for _, step := range j.Steps {
			move(&step.Setup)
			move(&step.Function)
		}
		for _, call := range inOrder(j.Calls) {
			move(&call.Args)
		}
	}
}
