package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// redial is how long a worker whose connection closed has to come back. A live one dials at
	// once, and a dead one's keeper needs a moment to end its tasks.
	redial = time.Second
	// procession is the gap between two workers' returns that ends the wait for the rest, once Silence
	// is over. Until then they may only be queuing for a server that thousands dial at once.
	procession = 5 * time.Second
)

// ErrOvertaken refuses a hello that arrives after one from a later connection. It leaves out the
// attempts that have started since, which would then run twice.
var ErrOvertaken = errors.New("the worker has connected again since this hello")

type worker struct {
	ID placement.WorkerID `cbor:"ID"`
	protocol.Identity
	Block       BlockID            `cbor:"Block"`
	Joined      task.Instant       `cbor:"Joined"`
	LastAttempt protocol.AttemptID `cbor:"LastAttempt"`          // the highest that was recorded as sent here
	OutOfSteps  bool               `cbor:"OutOfSteps,omitempty"` // its Slurm job allows no more steps

	slots     map[protocol.AttemptID]*slot
	dial      uint64 // of its newest hello
	connected bool
	welcomed  bool
	welcome   uint64 // the mark of its newest welcome
	open      bool
	leaving   bool
	awaited   bool
	heard     bool // in this epoch, and not only through a parcel
	deadline  task.Instant
	closed    bool // the deadline comes from a closed connection, not from silence
	aside     *aside
	pardons   int
	lastBusy  task.Instant

	unkillable []protocol.Unkillable
}

// opening is a worker that gets tasks once its welcome has been sent.
type opening struct {
	worker *worker
	mark   uint64
}

// Join takes a worker's hello, whether it is new or has been here before. Its report wins over
// the journal about which attempts it has.
func (s *State) Join(hello *protocol.Hello) (placement.WorkerID, error) {
	w := s.byToken[hello.Token]
	if w == nil {
		if err := s.checkNewcomer(&hello.Identity); err != nil {
			return 0, err
		}
		identity := hello.Identity
		if err := s.admit(&identity); err != nil {
			return 0, err
		}
		s.record(Record{Joined: &identity})
		w = s.byToken[hello.Token]
	}
	if hello.Dial < w.dial {
		return 0, ErrOvertaken
	}
	w.dial = hello.Dial
	w.connected, w.welcomed, w.closed, w.deadline = true, false, false, s.now.Add(protocol.SilenceTimeout)
	s.refresh(w)

	var stale []protocol.AttemptID
	reported := map[protocol.AttemptID]bool{}
	for i := range hello.Held {
		if held := &hello.Held[i]; s.recognise(w, held) {
			reported[held.Attempt] = true
		} else {
			stale = append(stale, held.Attempt)
		}
	}
	s.promise(w.ID, protocol.Order{Welcome: &protocol.Welcome{Stale: stale}})
	s.reconcile(w, reported)
	if b := s.Blocks[w.Block]; s.draining || (b != nil && b.State == Releasing) {
		s.tellToLeave(w)
	}
	if w.awaited {
		s.lastReturn = s.now
	}
	s.arrived(w)
	s.recorded++ // so that no commit that is already under way opens it
	w.welcome = s.recorded
	s.opening = append(s.opening, opening{w, s.recorded})
	return w.ID, nil
}

// Knows reports whether the worker with a token has joined and not left.
func (s *State) Knows(token string) bool { return s.byToken[token] != nil }

func (s *State) checkNewcomer(identity *protocol.Identity) error {
	size := identity.Size
	if size.CPUs < 1 || size.CPUs > task.MaxCount || size.GPUs < 0 || size.GPUs > task.MaxCount || size.Mem < 0 {
		return fmt.Errorf("a worker cannot have %d cores and %d GPUs", size.CPUs, size.GPUs)
	}
	if identity.Local == 0 {
		return nil
	}
	for _, other := range s.Workers {
		if other.Local == identity.Local {
			return fmt.Errorf("local worker %d is already running on %s", other.Local, other.Host)
		}
	}
	return nil
}

// recognise reports whether an attempt that a worker holds still counts. One whose dispatch was
// lost in a crash is recorded now.
func (s *State) recognise(w *worker, held *protocol.Held) bool {
	if a := s.attempts.at(held.Attempt); a != nil {
		return a.partOn(w.ID) >= 0
	}
	j, o := s.Jobs[held.Task.Job], held.Task.Ordinal
	if !w.awaited || held.Attempt <= w.LastAttempt || held.Share.Worker != w.ID || !s.ledger.Holds(&held.Share) ||
		j == nil || int(o) >= len(j.Phases) || (j.Phases[o] != ready && j.Phases[o] != queued) {
		return false
	}
	r := &started{Attempt: held.Attempt, Task: held.Task, Slot: held.Slot}
	if s.Slots[held.Slot] == nil {
		r.Shares = []placement.Share{held.Share}
	}
	s.record(Record{Started: r})
	return true
}

// reconcile deals with the attempts that were sent to a worker before this connection.
func (s *State) reconcile(w *worker, reported map[protocol.AttemptID]bool) {
	var never []protocol.AttemptID
	for _, sl := range inOrder(w.slots) {
		for _, a := range slices.Clone(sl.Attempts) {
			a.recalled = false
			switch part := a.partOn(w.ID); {
			case reported[a.ID]:
				s.repeatOrders(a)
			case len(sl.Shares) == 1:
				never = append(never, a.ID)
			case a.doomed():
				// Its cores may go to another task before its end is safe, so no later server may start it.
				s.record(Record{Forsaken: a.ID})
				s.takeReport(a, part, s.reportFor(a, task.Stopped, ""))
			default: // its peers have started, and wait for it
				s.promise(w.ID, protocol.Order{Start: s.assignment(a, part)})
			}
		}
	}
	s.giveBack(never, false)
}

// reportFor stands in for the report of a worker that will send none.
func (s *State) reportFor(a *attempt, cause task.Cause, reason string) *protocol.Report {
	return &protocol.Report{Attempt: a.ID, Ending: task.Ending{Cause: cause, Reason: reason, Started: a.slot.Since, Ended: s.now}}
}

func (s *State) applyJoined(identity *protocol.Identity) {
	s.LastWorker++
	w := &worker{ID: s.LastWorker, Identity: *identity, Joined: s.Clock}
	if b := s.blockTagged(w.Tag); b != nil {
		w.Block = b.ID
	}
	s.Workers[w.ID] = w
	s.indexWorker(w)
}

func (s *State) indexWorker(w *worker) {
	s.byToken[w.Token] = w
	if b := s.Blocks[w.Block]; b != nil {
		put(&b.workers, w.ID, w)
	}
	if s.ledger.Add(w.ID, w.Size); w.OutOfSteps {
		s.ledger.RunOutOfSteps(w.ID)
	}
}

func (s *State) openWorkers(mark uint64) (opened bool) {
	for len(s.opening) > 0 && s.opening[0].mark <= mark {
		w, welcome := s.opening[0].worker, s.opening[0].mark
		s.opening = s.opening[1:]
		// A worker that has dialled again meanwhile waits for its newer welcome.
		if s.Workers[w.ID] != nil && w.welcome == welcome {
			w.welcomed, opened = true, true
			s.refresh(w)
		}
	}
	if opened {
		s.endMusters()
	}
	return opened
}

// refresh tells the ledger whether a worker takes new tasks.
func (s *State) refresh(w *worker) {
	w.open = w.connected && w.welcomed && !w.leaving && w.aside == nil && s.mustering[w.Block] == nil
	s.ledger.SetOpen(w.ID, w.open)
}

// arrived ends the wait for a worker of an earlier epoch, which has reported or been given up on.
func (s *State) arrived(w *worker) {
	if !w.awaited {
		return
	}
	w.awaited = false
	if s.awaited--; s.awaited == 0 {
		for _, j := range inOrder(s.Jobs) {
			s.unpark(j)
			for _, request := range j.toWithdraw {
				_ = s.Cancel(j.ID, request) // it was checked when it came
			}
			j.toWithdraw = nil
		}
	}
}

// Heard notes any sign of life from a worker.
func (s *State) Heard(id placement.WorkerID) {
	if w := s.Workers[id]; w != nil && w.connected {
		w.deadline, w.heard = s.now.Add(protocol.SilenceTimeout), true
	}
}

// Disconnected notes that a worker's connection has closed. One that was leaving has then left.
func (s *State) Disconnected(id placement.WorkerID) {
	w := s.Workers[id]
	switch {
	case w == nil:
	case w.leaving:
		s.remove(w, task.Interrupted, "its worker left")
	default:
		w.connected, w.closed, w.deadline = false, true, s.now.Add(redial)
		s.refresh(w)
	}
}

// Redialing notes that the server has closed a worker's connection, so that it sends everything again on a new one.
func (s *State) Redialing(id placement.WorkerID) {
	if w := s.Workers[id]; w != nil {
		w.connected, w.deadline = false, s.now.Add(protocol.SilenceTimeout)
		s.refresh(w)
	}
}

// Leaving notes that a worker is ending its attempts in order to exit.
func (s *State) Leaving(id placement.WorkerID) {
	if w := s.Workers[id]; w != nil {
		w.leaving = true
		s.refresh(w)
	}
}

// Died gives up on a worker whose process is known to be gone.
func (s *State) Died(id placement.WorkerID) {
	if w := s.Workers[id]; w != nil {
		s.remove(w, task.Lost, "its worker died")
	}
}

// Drain starts nothing more, and tells every worker to leave. Their tasks wait for the next server.
func (s *State) Drain() {
	s.draining = true
	s.releaseAll("the cluster was stopped")
	for _, w := range inOrder(s.Workers) {
		s.tellToLeave(w)
	}
}

// Abandon gives up on the workers that have not left since [State.Drain].
func (s *State) Abandon() {
	if len(s.Slots) > 0 {
		s.noteUnheard(s.LastJob)
	}
	for _, w := range inOrder(s.Workers) {
		s.remove(w, task.Interrupted, "the cluster was stopped")
	}
}

// noteUnheard says that a worker which is being given up may yet start attempts of the jobs up to one.
func (s *State) noteUnheard(last task.JobID) {
	if last > s.Unheard {
		s.record(Record{Unheard: last})
	}
}

func (s *State) tellToLeave(w *worker) {
	s.Leaving(w.ID)
	s.promise(w.ID, protocol.Order{Leave: true})
}

// remove ends a worker's attempts with a cause, and forgets the worker.
func (s *State) remove(w *worker, cause task.Cause, what string) {
	reason := fmt.Sprintf("%s (worker %d on %s)", what, w.ID, w.Host)
	for _, sl := range inOrder(w.slots) {
		var ahead []protocol.AttemptID
		for _, a := range sl.Attempts[1:] {
			ahead = append(ahead, a.ID)
		}
		s.giveBack(ahead, true)
		a := sl.Attempts[0]
		report := s.reportFor(a, cause, reason)
		report.Ending.Ended = max(s.lastKnown(w), sl.Since)
		s.takeReport(a, a.partOn(w.ID), report)
	}
	s.arrived(w)
	s.effects.Stays = append(s.effects.Stays, w.stayUntil(s.lastKnown(w)))
	s.record(Record{Left: w.ID})
	s.order(w.ID, protocol.Order{Dismiss: true})
}

func (s *State) applyLeft(id placement.WorkerID) {
	w := s.Workers[id]
	for _, sl := range w.slots {
		put(&sl.GoneHosts, id, w.Host)
	}
	if b := s.Blocks[w.Block]; b != nil {
		delete(b.workers, id)
	}
	s.ledger.Remove(id)
	delete(s.Workers, id)
	delete(s.byToken, w.Token)
}

func (s *State) hostOf(sl *slot, id placement.WorkerID) string {
	if w := s.Workers[id]; w != nil {
		return w.Host
	}
	return sl.GoneHosts[id]
}
