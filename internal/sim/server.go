package sim

import (
	"bytes"
	"errors"
	"io"
	"log"
	"math"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

var errDiskFull, errBadList = errors.New("the disk is full"), errors.New("the list is malformed")

// server drives the real reactor for one epoch, as the real server's loop does. It is also the reactor's store.
type server struct {
	*world
	reactor *reactor.Reactor
	state   *core.State

	settling bool          // the end of a turn is planned
	writing  *commit.Batch // until it is safe
	draining bool
	reading  map[*job]bool // the jobs whose lists are being read
}

func (w *world) startServer() {
	state, err := w.disk.load()
	w.requireNoError(err, "the journal does not load")
	w.disk.epoch++
	s := &server{world: w, state: state, reading: map[*job]bool{}}
	s.reactor = reactor.New(state, reactor.Config{
		Epoch: w.disk.epoch, Began: start.Time(), Store: s,
		Links: links.Config{
			Log: log.New(io.Discard, "", 0), MaxWorkers: math.MaxInt,
			Joined: func(*protocol.Hello) {}, Dismissed: func() {},
		},
		Health: health.Config{
			IsFull:   func(err error) bool { return errors.Is(err, errDiskFull) },
			Announce: func(string) { w.tally["changes of the disk's health"]++ },
		},
	})
	w.server = s
	w.checkAcknowledged()
	s.handle(func() {
		state.Begin(w.disk.epoch, false, s.reactor.Attempts)
		state.Resources.Declare(clusterResources)
	})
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

// handle runs one event in the server. Events that come close together share a turn.
func (s *server) handle(event func()) {
	s.reactor.Advance(s.now.Time())
	event()
	s.observeOutcomes()
	if !s.settling {
		s.settling = true
		s.later(pick(s.world, 0, 0, latency), s.settle)
	}
}

func (s *server) tick() {
	absent := func(k *worker) bool {
		return k.link == nil || k.frozen || s.reactor.Links.Of(k.link.Worker) != k.link.Link
	}
	s.handle(func() {
		s.state.SetFixed(s.calm && !slices.ContainsFunc(s.workers, absent))
		s.reactor.Tick()
	})
	s.later(s.reactor.TickInterval(), s.tick)
}

// settle ends a turn, and starts the work on the disk that is due.
func (s *server) settle() {
	s.settling = false
	morePlacing := s.reactor.Settle()
	s.observeOutcomes() // placing ends the services that have outlived their jobs
	s.readLists()
	s.doDiskWork()
	s.reactor.Commits.Compaction.Requested = s.chance(0.01)
	batch, moreReleased := s.reactor.NextWrite(s.now.Time())
	if batch != nil {
		s.write(batch)
	}
	if probe := s.reactor.Disk.NextProbe(s.now.Time()); probe != nil {
		probe.Passed = s.now >= s.disk.fullUntil
		s.reactor.Disk.EndProbe(probe, s.now.Time())
	}
	if morePlacing || moreReleased {
		s.handle(func() {})
	}
}

// readLists begins to read the lists that are due. That takes time, in which their jobs may change, and it may fail.
func (s *server) readLists() {
	due := s.state.Growth.DueLists()
	for _, j := range s.jobs {
		if step, isDue := due[j.id]; isDue && !s.reading[j] {
			s.reading[j] = true
			basis, batch := s.state.Growth.Basis(j.id), j.listed
			batch.Needs = slices.Clone(batch.Needs)
			growth, fault := &task.Growth{Step: step, Batches: []task.Batch{batch}}, pick(s.world, nil, nil, errBadList)
			s.later(s.lag(5*time.Millisecond), func() {
				delete(s.reading, j)
				s.tally["lists that were read"]++
				s.handle(func() { s.state.Growth.TakeList(basis, step, growth, fault) })
			})
		}
	}
}

// write plans the end of one try at a batch.
func (s *server) write(batch *commit.Batch) {
	s.writing = batch
	if batch.Snapshot != nil && !batch.Retried {
		s.checkReplay(batch.Snapshot(), batch.Records.Bytes())
	}
	delay := max(s.lag(5*time.Millisecond), s.disk.stalledUntil.Since(s.now))
	s.later(delay, func() {
		s.handle(func() {
			err := s.commit(batch)
			s.reactor.Wrote(err, err)
		})
	})
}

func (s *server) commit(batch *commit.Batch) error {
	if s.now < s.disk.fullUntil {
		batch.Purged = s.chance(0.1)
		return errDiskFull
	}
	s.writing = nil
	switch {
	case batch.Restart != nil:
		s.tally["purged journals"]++
		s.disk.snapshot, s.disk.commits = batch.Restart, nil
	case batch.Snapshot != nil:
		s.tally["snapshots"]++
		s.disk.snapshot, s.disk.commits = batch.Snapshot(), nil
		s.reactor.Commits.Compaction.End(nil, s.now.Time())
	case batch.Records.Bytes() != nil:
		s.disk.commits = append(s.disk.commits, bytes.Clone(batch.Records.Bytes()))
	}
	return nil
}

// checkReplay compares a snapshot of the live state with what the journal will hold after some more records.
// A snapshot holds the order in which tasks finished, so this compares clients' cursors too.
func (s *server) checkReplay(snapshot, records []byte) {
	replayed, err := s.disk.load()
	s.requireNoError(err, "the journal does not load")
	if records != nil {
		s.requireNoError(replayed.Replay(records), "the records do not replay")
	}
	s.requireNoError(replayed.Validate(), "the replayed core is not valid")
	s.require(bytes.Equal(snapshot, replayed.Snapshot()), "replay differs from the live state")
}

func (s *server) quiet() bool { return !s.settling && s.reactor.Commits.AllSafe() && !s.draining }

// crash keeps some of the first records of the batch that is being written, and plans the next server.
func (s *server) crash() {
	if s.writing != nil && s.writing.Records.Bytes() != nil {
		s.tally["crashes with records in flight"]++
		var records []core.Record
		s.requireNoError(codec.Decode(s.writing.Records.Bytes(), &records), "the records do not decode")
		s.disk.commits = append(s.disk.commits, codec.Encode(records[:s.rand.IntN(len(records)+1)]))
	}
	s.server = nil
	for _, k := range s.workers {
		k.link.cut()
	}
	s.after(s.within(s.pace), s.startServer)
}

// stop drains the cluster, and ends the epoch when the workers have left or have had their time.
func (s *server) stop() {
	s.draining = true
	s.handle(s.state.Drain)
	s.later(pick(s.world, s.pace, leaveTimeout), func() {
		s.handle(s.state.Abandon)
		s.onceSafe(func() { s.later(0, s.crash) })
	})
}

func (s *server) AppendOutput(_ task.JobID, entry []byte) protocol.Ref { return s.disk.append(entry) }

func (s *server) AppendArguments(_ task.JobID, entry []byte) protocol.Ref {
	return s.disk.append(entry)
}

func (s *server) EndJob(task.JobID) {}

// Backlog is over its limit while the disk is full or stalled, as if tasks had printed much. Output is then dropped.
func (s *server) Backlog() int {
	if s.now < max(s.disk.fullUntil, s.disk.stalledUntil) {
		return health.FullBacklog + 1
	}
	return 0
}

// NoteEffects lets the oracle see each order when the core decides on it, whether or not the order is ever sent.
func (s *server) NoteEffects(effects core.Effects) {
	for _, order := range slices.Concat(effects.Orders, effects.Promises) {
		s.observeOrder(order)
	}
	for i := range effects.Records {
		if id := effects.Records[i].Remade; id != nil {
			s.observeRemake(*id)
		}
		if r := effects.Records[i].Refused; r != nil {
			s.observeRefusal(r.Task, s.pastAt(r.Ref).Ending.Reason)
		}
		// An attempt is given up if its last part might get other inputs than its first parts had.
		if a := s.attempts[effects.Records[i].Abandoned]; a != nil && a.item.inputs != nil && a.job.hasRemade {
			a.excused = true
		}
	}
	if len(effects.Records) > 0 {
		s.requireNoError(s.state.Validate(), "the core is not valid")
	}
}
