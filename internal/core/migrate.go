package core

import (
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// This file holds all that is needed to bring a state of format 1 up to date.

// format1Job is how a job of format 1 said where its attempts were: between two places in the history.
type format1Job struct {
	FirstRef protocol.Ref `cbor:"FirstRef,omitempty"`
	LastRef  protocol.Ref `cbor:"LastRef,omitempty"`
}

// Migrate converts what format 1 has left. Call it between the replay and [State.Begin].
func (s *State) Migrate() {
	for _, j := range sorted.Where(s.jobs.byID, func(j *job) bool { return j.FirstRef != 0 }) {
		last := j.LastRef.Segment()
		if n := len(j.Segments); n > 0 {
			last = max(last, j.Segments[n-1])
		}
		for segment := j.FirstRef.Segment(); segment <= last; segment++ {
			s.segments.add(j, segment)
		}
		j.format1Job = format1Job{}
		if j.Spec.Python != nil {
			s.jobs.lineage.Open(j.ID, j.Spec.Name != "")
			j.eachTask(nil, func(b *batch, o task.Ordinal) {
				if !final(j.Phases[o]) {
					s.jobs.addToLineage(j, j.Steps[b.Step], o)
				}
			})
		}
	}
	for _, w := range s.workers.byID {
		w.SetupFailure = ""
	}
	s.Supply.Migrate()
}

// MigrateValues moves the larger values of format 1 to the history. Call it after [State.Migrate]. It makes no record,
// so the history must be synced, and a snapshot written, before any commit.
func (s *State) MigrateValues(history History) {
	for _, j := range sorted.Values(s.jobs.byID) {
		move := func(value *task.Value) {
			if storeValue(history, j.ID, value) {
				s.segments.countValue(j, value, 1)
			}
		}
		for _, step := range j.Steps {
			move(&step.Setup)
			move(&step.Function)
		}
		for _, call := range sorted.Values(j.Calls) {
			move(&call.Args)
		}
	}
}
