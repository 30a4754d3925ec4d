package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Effects is what the caller must do after a batch of events.
type Effects struct {
	Records []Record
	// Orders may be sent before the Records are safe. Promises may be sent only afterwards.
	Orders, Promises []Addressed
	// Ended lists the jobs that came to their end.
	Ended []task.JobID
	// Freed says that some segments of the history may no longer be in use.
	Freed bool
	Activity
	// Mark counts the records so far. Hand it to [State.Committed] once the Records are safe.
	Mark uint64

	// These hold the bodies of the two records that every task makes. See [State.Reuse].
	starts []started
	ends   []ended
}

// Addressed is an order with the worker that it is for.
type Addressed struct {
	Worker placement.WorkerID
	Order  protocol.Order
}

// recorder gathers the effects of a batch. A part that has no recorder can neither journal a change nor tell anyone.
type recorder struct {
	server  *conditions.Server
	effects Effects
	apply   func(*Record)
}

// record makes a change, by the same Apply that will replay the change after a restart.
func (o *recorder) record(r Record) {
	if o.server.Now != o.server.Clock {
		r.At = o.server.Now
	}
	o.server.Recorded++
	o.apply(appendRef(&o.effects.Records, r))
}

// order tells a worker something at once.
func (o *recorder) order(to placement.WorkerID, order protocol.Order) {
	o.effects.Orders = append(o.effects.Orders, Addressed{to, order})
}

// promise tells a worker something once the records so far are safe.
func (o *recorder) promise(to placement.WorkerID, order protocol.Order) {
	o.effects.Promises = append(o.effects.Promises, Addressed{to, order})
}

// Effects hands over all that has built up since the last call.
func (s *State) Effects() Effects {
	effects := s.out.effects
	effects.Mark = s.server.Recorded
	s.out.effects = Effects{}
	return effects
}

// Mark counts the records so far, as the Mark of [Effects] does.
func (s *State) Mark() uint64 { return s.server.Recorded }

// HasJustEnded reports whether a job's end is among the [Effects] that have yet to be taken.
func (s *State) HasJustEnded(id task.JobID) bool { return slices.Contains(s.out.effects.Ended, id) }

// maxReused keeps one huge batch from holding on to its lists for good.
const maxReused = 8 * maxPerPass

// Reuse hands back the lists of the last [Effects], once the caller has done with them and before any other event.
// If each batch allocated its lists and its records' bodies anew, the server would handle 30% fewer tasks.
func (s *State) Reuse(e *Effects) {
	next := &s.out.effects
	next.Records, next.Orders, next.Promises = emptied(e.Records), emptied(e.Orders), emptied(e.Promises)
	next.Intervals, next.starts, next.ends = emptied(e.Intervals), emptied(e.starts), emptied(e.ends)
}

// appendRef appends a value to a list, and returns a pointer to it there. That spares the value an allocation.
func appendRef[T any](list *[]T, value T) *T {
	*list = append(*list, value)
	return &(*list)[len(*list)-1]
}

// emptied returns an empty list that reuses the memory of a list, unless that list is huge.
func emptied[T any](list []T) []T {
	if cap(list) > maxReused {
		return nil
	}
	clear(list)
	return list[:0]
}
