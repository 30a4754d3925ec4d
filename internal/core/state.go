// Package core is the state of a cluster's jobs, tasks and workers: events in, records and orders
// out. It has no socket, goroutine, clock or random source.
//
// To start, [Restore] a snapshot or make a [New] state, [State.Apply] each later record, and call
// [State.Begin]. Then, for each batch of events:
//
//  1. [State.Advance] the time, and call the events' methods.
//  2. [State.Place].
//  3. Take the [State.Effects]. Send Orders at once, commit Records, then send Promises.
//  4. Call [State.Committed].
//
// Exported fields of the unexported types are what the journal keeps, and only Apply changes them.
// The rest is derived from those, or may be forgotten at a restart.
package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// State is one cluster.
type State struct {
	kept
	history History
	now     task.Instant
	effects Effects
	past    Past // the last that went into the history, for its lists
	live    bool // replay is over

	ledger   *placement.Ledger
	attempts index[protocol.AttemptID]
	byClient map[string]*job
	byToken  map[string]*worker
	attached map[task.JobID]*job // unfinished jobs that end with their client
	serving  map[task.JobID]*job // unfinished jobs that have services
	// withArguments are jobs that have ended, and still have arguments.
	withArguments map[task.JobID]*job
	freed         []freedSegment
	toReview      []stretch
	reviving      bool // the review is that of a retry, which alone may take an outcome back

	scheduler
	supply
	census    census
	waits     waits
	deadlocks deadlocks
	storage   Storage
	recorded  uint64 // how many records this server has made
	committed uint64 // and how many of them are safe
	awaited   int    // workers of earlier epochs that have not reported
	// inherited is the last job of the earlier epochs.
	inherited       task.JobID
	begun, lastTick task.Instant
	lastReturn      task.Instant // of an awaited worker
	// lastEpochEnd is the time of the last record before this server's.
	lastEpochEnd task.Instant
	fixed        bool
	draining     bool
}

// kept is the part of the state that a snapshot holds.
type kept struct {
	Epoch       uint32                         `cbor:"Epoch"`
	Embedded    bool                           `cbor:"Embedded"`
	Clock       task.Instant                   `cbor:"Clock"` // of the last record
	LastJob     task.JobID                     `cbor:"LastJob"`
	LastWorker  placement.WorkerID             `cbor:"LastWorker"`
	Submissions uint64                         `cbor:"Submissions"`
	Jobs        map[task.JobID]*job            `cbor:"Jobs"`
	Workers     map[placement.WorkerID]*worker `cbor:"Workers"`
	Slots       map[protocol.AttemptID]*slot   `cbor:"Slots"`

	LastSegment protocol.Segment `cbor:"LastSegment,omitempty"`
	// Unheard is the last job of which a worker may hold attempts that count as no loss: it was given up at a stop or a restart.
	Unheard task.JobID `cbor:"Unheard,omitempty"`

	LastBlock BlockID            `cbor:"LastBlock,omitempty"`
	Blocks    map[BlockID]*block `cbor:"Blocks,omitempty"`
	Pools     map[string]*pool   `cbor:"Pools,omitempty"`
	// Budget is the site's, in node-hours, so that it can be shown with no server.
	Budget float64 `cbor:"Budget,omitempty"`
	// Used and Paid are each pool's node-seconds: in tasks, and in blocks that have ended.
	Used map[string]float64 `cbor:"Used,omitempty"`
	Paid map[string]float64 `cbor:"Paid,omitempty"`
}

// Effects is what the caller must do after a batch of events.
type Effects struct {
	Records []Record
	// Orders may go before Records are safe. Promises go only afterwards.
	Orders, Promises []Addressed
	// Ended lists the jobs that came to their end.
	Ended []task.JobID
	// Freed says that some segments may no longer be used.
	Freed bool
	Activity
	// Mark is for [State.Committed].
	Mark uint64

	// These hold the commonest records' bodies, which would otherwise be allocated one by one.
	starts []started
	ends   []ended
}

// Addressed is an order with its worker.
type Addressed struct {
	Worker placement.WorkerID
	Order  protocol.Order
}

// New returns an empty cluster.
func New() *State {
	return &State{
		kept: kept{
			Jobs:    map[task.JobID]*job{},
			Workers: map[placement.WorkerID]*worker{},
			Slots:   map[protocol.AttemptID]*slot{},
		},
		ledger:    placement.NewLedger(),
		byClient:  map[string]*job{},
		byToken:   map[string]*worker{},
		attached:  map[task.JobID]*job{},
		scheduler: scheduler{classes: map[classKey]*class{}},
	}
}

// Advance sets the time of the events that follow.
func (s *State) Advance(now task.Instant) {
	s.now = now
	s.ledger.Advance(now)
}

// Effects hands over all that has built up since the last call.
func (s *State) Effects() Effects {
	effects := s.effects
	effects.Mark = s.recorded
	s.effects = Effects{}
	return effects
}

// Mark counts the records so far, as that of [Effects] does.
func (s *State) Mark() uint64 { return s.recorded }

// HasJustEnded reports whether a job's end is among the [Effects] that have yet to be taken.
func (s *State) HasJustEnded(id task.JobID) bool { return slices.Contains(s.effects.Ended, id) }

// maxReused keeps one huge batch from holding its lists for good.
const maxReused = 8 * maxPerPass

// Reuse hands back the lists of the last [Effects], once the caller has done with them and before any other event.
func (s *State) Reuse(e *Effects) {
	s.effects.Records, s.effects.Orders, s.effects.Promises = emptied(e.Records), emptied(e.Orders), emptied(e.Promises)
	s.effects.Spans, s.effects.starts, s.effects.ends = emptied(e.Spans), emptied(e.starts), emptied(e.ends)
}

// stow adds a value to a list, and returns where it lies.
func stow[T any](list *[]T, value T) *T {
	*list = append(*list, value)
	return &(*list)[len(*list)-1]
}

func emptied[T any](list []T) []T {
	if clear(list); cap(list) > maxReused {
		return nil
	}
	return list[:0]
}

// record makes a change, by the same Apply that will replay it.
func (s *State) record(r Record) {
	if s.now != s.Clock {
		r.At = s.now
	}
	s.annotate(&r)
	s.recorded++
	s.effects.Records = append(s.effects.Records, r)
	s.Apply(&r)
}

func (s *State) order(to placement.WorkerID, o protocol.Order) {
	s.effects.Orders = append(s.effects.Orders, Addressed{to, o})
}

func (s *State) promise(to placement.WorkerID, o protocol.Order) {
	s.effects.Promises = append(s.effects.Promises, Addressed{to, o})
}

// inOrder lists a map's values by key, so that nothing depends on Go's order of iteration.
func inOrder[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// someInOrder is inOrder for the few values that matter, without the cost of sorting the rest.
func someInOrder[K cmp.Ordered, V any](m map[K]V, matters func(V) bool) []V {
	var some map[K]V
	for key, value := range m {
		if matters(value) {
			put(&some, key, value)
		}
	}
	return inOrder(some)
}
