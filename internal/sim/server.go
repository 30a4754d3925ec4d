package sim

import (
	"bytes"
	"errors"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// server is one epoch's loop around the core.
type server struct {
	*world
	state *core.State
	links map[placement.WorkerID]*link

	flushing   bool
	replies    []func() // of the batch that is being gathered
	pending    []*commit
	lastCommit task.Instant
	questions  []question
	draining   bool
}

type commit struct {
	records  codec.List
	snapshot []byte
	replies  []func()
	mark     uint64
}

func (w *world) startServer() {
	state, err := w.disk.load()
	w.require(err == nil, "the journal does not load: %v", err)
	s := &server{world: w, state: state, links: map[placement.WorkerID]*link{}}
	w.server = s
	w.checkAcknowledged()
	w.disk.epoch++
	s.handle(func(*core.State) { state.Begin(w.disk.epoch, false, &w.disk) })
	s.tick()
}

// later plans an event that a crash calls off.
func (s *server) later(delay time.Duration, happen func()) {
	s.after(delay, func() {
		if s.server == s {
			happen()
		}
	})
}

// handle gives the core one event. Events that come close together share a batch.
func (s *server) handle(event func(*core.State)) {
	s.state.Advance(s.now)
	event(s.state)
	s.observeOutcomes()
	s.answerQuestions()
	if !s.flushing {
		s.flushing = true
		s.later(pick(s.world, 0, 0, latency), s.flush)
	}
}

// onceSafe tells somebody something when the records so far are committed.
func (s *server) onceSafe(reply func()) { s.replies = append(s.replies, reply) }

func (s *server) flush() {
	s.flushing = false
	for s.state.Place() {
		s.tally["long passes"]++
	}
	s.observeOutcomes() // services end as they outlive their jobs
	effects := s.state.Effects()
	for _, o := range effects.Orders {
		s.bind(o)()
	}
	c := &commit{replies: s.replies, mark: effects.Mark}
	s.replies = nil
	for _, o := range effects.Promises {
		c.replies = append(c.replies, s.bind(o))
	}
	for i := range effects.Records {
		c.records.Add(&effects.Records[i])
	}
	s.state.Reuse(&effects)
	if c.records.Bytes() == nil && len(c.replies) == 0 {
		return
	}
	err := s.state.Validate()
	s.require(err == nil, "the core is not valid: %v", err)
	s.pending = append(s.pending, c)
	if s.chance(0.01) {
		c.snapshot = s.checkReplay()
	}
	s.inTurn(&s.lastCommit, s.lag(5*time.Millisecond), s.commit)
}

// bind ties an order to its worker's present connection, and returns what sends it.
func (s *server) bind(o core.Addressed) (send func()) {
	s.observeOrder(o)
	l := s.links[o.Worker]
	return func() {
		switch {
		case l == nil || l.serverClosed:
		case o.Order.Dismiss:
			l.serverClosed = true
			delete(s.links, o.Worker)
			l.cut()
		default:
			l.toWorker(o.Order)
		}
	}
}

func (s *server) commit() {
	if s.server != s {
		return
	}
	c := s.pending[0]
	s.pending = s.pending[1:]
	if c.snapshot != nil {
		s.tally["snapshots"]++
		s.disk.snapshot, s.disk.commits = c.snapshot, nil
	} else if encoded := c.records.Bytes(); encoded != nil {
		s.disk.commits = append(s.disk.commits, encoded)
	}
	for _, reply := range c.replies {
		reply()
	}
	s.state.Advance(s.now)
	if s.state.Committed(c.mark) {
		s.handle(func(*core.State) {})
	}
}

func (s *server) uncommitted() []core.Record {
	var records []core.Record
	for _, c := range s.pending {
		var some []core.Record
		if encoded := c.records.Bytes(); encoded != nil {
			err := codec.Decode(encoded, &some)
			s.require(err == nil, "the records do not decode: %v", err)
		}
		records = append(records, some...)
	}
	return records
}

// checkReplay compares the live state with what the journal will hold, and returns its snapshot.
func (s *server) checkReplay() []byte {
	replayed, err := s.disk.load()
	s.require(err == nil, "the journal does not load: %v", err)
	err = replayed.Replay(codec.Encode(s.uncommitted()))
	s.require(err == nil, "the records do not replay: %v", err)
	err = replayed.Validate()
	s.require(err == nil, "the replayed core is not valid: %v", err)
	snapshot := s.state.Snapshot()
	// A snapshot holds the order in which tasks finished, so clients' cursors are compared too.
	s.require(bytes.Equal(snapshot, replayed.Snapshot()), "replay differs from the live state")
	return snapshot
}

func (s *server) quiet() bool { return !s.flushing && len(s.pending) == 0 && !s.draining }

func (s *server) tick() {
	s.handle(func(state *core.State) {
		responsive := 0
		for _, k := range s.workers {
			if l := k.link; l != nil && !k.frozen && s.links[l.id] == l {
				state.Workers.Heard(l.id)
				responsive++
			}
		}
		state.SetFixed(s.calm && responsive == len(s.workers))
		state.Tick()
	})
	gap := core.IdleTick
	if s.state.HasAhead() {
		gap = core.AheadTick
	}
	s.later(gap, s.tick)
}

func (s *server) greet(l *link, hello *protocol.Hello) {
	id, err := s.state.Workers.Join(hello)
	if errors.Is(err, core.ErrOvertaken) {
		l.serverClosed = true
		return
	}
	s.require(err == nil, "a worker is refused: %v", err)
	if old := s.links[id]; old != nil {
		old.serverClosed = true
	}
	l.id, s.links[id], s.workerOf[id] = id, l, l.worker
}

func (s *server) hangUp(l *link) {
	l.serverClosed = true
	if s.links[l.id] == l {
		delete(s.links, l.id)
		s.state.Workers.Disconnected(l.id)
	}
}

// crash keeps some prefix of the records that were not committed, and plans the next server.
func (s *server) crash() {
	if records := s.uncommitted(); len(records) > 0 {
		s.tally["crashes with records in flight"]++
		s.disk.commits = append(s.disk.commits, codec.Encode(records[:s.rand.IntN(len(records)+1)]))
	}
	s.server = nil
	for _, k := range s.workers {
		if k.link != nil {
			k.link.cut()
		}
	}
	s.after(s.within(s.pace), s.startServer)
}

// stop drains the cluster, and ends the epoch when the workers have left or had their time.
func (s *server) stop() {
	s.draining = true
	s.handle((*core.State).Drain)
	s.later(pick(s.world, s.pace, leavePatience), func() {
		s.handle((*core.State).Abandon)
		s.onceSafe(func() { s.later(0, s.crash) })
	})
}
