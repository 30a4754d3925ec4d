package worker

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi"
	"github.com/sortie-hpc/sortie/internal/worker/node/oom"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// slots knows where each of the worker's attempts is, from its assignment until its acknowledgement: waiting in
// a slot, running, or finished. It carries out the server's orders, and is the [attempt.Slots].
//
// The methods that say so need the lock, and the others take it.
type slots struct {
	host     *attempt.Host
	oomKills *oom.Kills
	running  sync.WaitGroup // the slots' goroutines
	removals sync.WaitGroup // of attempts' leftover files

	mu       sync.Mutex
	changed  sync.Cond // an attempt has finished, or has been dropped
	jobs     map[task.JobID]*job
	byID     map[protocol.AttemptID]*slot
	attempts map[protocol.AttemptID]*held
	leaving  *task.Ending // what every attempt ends with, once the worker is leaving
	lastBusy time.Time
	// forgotten are the entries that the mailbox must drop. They go once a batch, which spares each call a lock.
	forgotten []*mailbox.Entry
}

// held is an attempt that the worker holds.
type held struct {
	attempt attempt.Attempt
	job     *job
	step    *step
	slot    *slot
	mpi     *mpi.Part // nil unless it is an MPI task

	// The lock of the slots guards these.
	taken    bool // out of its slot's queue, and so perhaps started
	finished bool
	unwatch  context.CancelFunc // ends the watch on its silence
}

// returnable reports whether the attempt can be given back to the server. The part of an MPI task cannot,
// because its other parts may have started.
func (h *held) returnable() bool { return !h.taken && h.mpi == nil }

func newSlots(host *attempt.Host, oomKills *oom.Kills) *slots {
	s := &slots{
		host: host, oomKills: oomKills,
		jobs: map[task.JobID]*job{}, byID: map[protocol.AttemptID]*slot{}, attempts: map[protocol.AttemptID]*held{},
	}
	s.changed.L = &s.mu
	host.Slots = s
	return s
}

// obey carries out what one batch from the server says about attempts and jobs.
func (s *slots) obey(batch *protocol.ToWorker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var started []*slot
	for i := range batch.Orders {
		switch order := &batch.Orders[i]; {
		case order.Start != nil:
			started = append(started, s.accept(order.Start))
		case order.Ack != 0:
			s.forget(order.Ack)
		case order.Recall != nil:
			s.recall(order.Recall)
		case order.Stop != 0 && order.Retire:
			s.stop(s.attempts[order.Stop], supervise.Retired)
		case order.Stop != 0:
			s.stop(s.attempts[order.Stop], task.Ending{Cause: task.Stopped, Reason: "it was stopped"})
		case order.Welcome != nil:
			s.discard(order.Welcome.Stale)
		case order.Value != nil:
			s.host.Values.Obey(order.Value)
		case order.Leave:
			s.leave("the cluster was stopped")
		}
	}
	s.host.Link.Update(func(m *mailbox.Mailbox) { m.Drop(s.forgotten...) })
	s.forgotten = slices.Delete(s.forgotten, 0, len(s.forgotten))
	for _, signal := range batch.Signals {
		if h := s.attempts[signal.Attempt]; h != nil && h.mpi != nil {
			h.mpi.Deliver(signal)
		}
	}
	for _, read := range batch.OutputRead {
		if h := s.attempts[read.Attempt]; h != nil {
			h.attempt.Output[0].Release(read.Offsets[0])
			h.attempt.Output[1].Release(read.Offsets[1])
			h.slot.wake()
		}
	}
	for _, read := range batch.RecordsRead {
		if j := s.jobs[read.Job]; j != nil {
			j.python.Records.Confirm(read)
		}
	}
	for _, id := range batch.Release {
		if j := s.jobs[id]; j != nil {
			delete(s.jobs, id)
			j.release()
		}
	}
	for _, sl := range slices.Compact(started) { // once for all that a slot has been sent
		sl.wake()
	}
}

// accept queues an assignment, and returns its slot. It needs the lock.
func (s *slots) accept(assignment *protocol.Assignment) *slot {
	if h := s.attempts[assignment.Attempt]; h != nil {
		return h.slot
	}
	h := &held{job: s.jobs[assignment.Task.Job], slot: s.byID[assignment.Slot]}
	if h.job == nil {
		h.job = newJob(s.host, assignment)
		s.jobs[assignment.Task.Job] = h.job
	}
	h.job.users++
	h.step = h.job.stepOf(assignment)
	assignment.Step = h.step.launch.Step
	h.attempt.Init(s.host, assignment)
	if assignment.MPI != nil {
		h.mpi = mpi.NewPart(&h.attempt, h.step.calls, &h.job.choices)
	}
	if h.slot == nil {
		h.slot = &slot{slots: s, id: assignment.Slot, mem: assignment.Share.Mem}
		s.byID[assignment.Slot] = h.slot
		s.running.Go(h.slot.run)
	}
	s.attempts[assignment.Attempt] = h
	s.host.Link.Update(func(m *mailbox.Mailbox) { m.Hold(&h.attempt.Mail) })
	h.slot.waiting = append(h.slot.waiting, h)
	if s.leaving != nil {
		s.stop(h, *s.leaving)
	}
	return h.slot
}

// recall gives back those of some attempts that have not started. It needs the lock.
func (s *slots) recall(ids []protocol.AttemptID) {
	var emptied []*slot
	for _, id := range ids {
		h := s.attempts[id]
		if h != nil && !slices.Contains(emptied, h.slot) {
			emptied = append(emptied, h.slot)
			h.slot.takeBack()
			h.slot.wake()
		}
		if h != nil && h.returnable() {
			s.giveBack(h)
		} else {
			s.host.Link.Send(func(m *mailbox.Mailbox) { m.Keep(id) })
		}
	}
}

// giveBackWaiting gives back every attempt that has not started.
func (s *slots) giveBackWaiting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sl := range s.byID {
		sl.takeBack()
		for _, h := range slices.Clone(sl.waiting) {
			if h.returnable() {
				s.giveBack(h)
			}
		}
		sl.wake()
	}
}

// giveBack returns an attempt that has not started to the server. It needs the lock.
func (s *slots) giveBack(h *held) {
	h.slot.waiting = slices.DeleteFunc(h.slot.waiting, func(other *held) bool { return other == h })
	s.host.Link.Send(func(m *mailbox.Mailbox) { m.GiveBack(&h.attempt.Mail) })
	s.drop(h)
}

func (s *slots) Stop(a *attempt.Attempt, ending task.Ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop(s.attempts[a.Attempt], ending)
}

// stop ends an attempt, or gives it back if it has not started. It needs the lock.
func (s *slots) stop(h *held, ending task.Ending) {
	if h == nil || h.finished || h.attempt.StopRequest() != nil {
		return
	}
	h.slot.takeBack()
	if h.returnable() {
		s.giveBack(h)
	} else {
		h.attempt.NoteStop(ending)
	}
	h.slot.wake()
}

// discard ends the attempts that the server has given up, and waits for them, so that their cores are free before any
// new task starts. It needs the lock, and frees it while it waits.
func (s *slots) discard(stale []protocol.AttemptID) {
	for _, id := range stale {
		if h := s.attempts[id]; h != nil {
			h.attempt.Abandon()
			s.stop(h, task.Ending{Cause: task.Stopped})
		}
	}
	for _, id := range stale {
		for s.attempts[id] != nil && !s.attempts[id].finished {
			s.changed.Wait()
		}
		s.forget(id)
	}
	if count := task.Plural(len(stale), "attempt"); len(stale) > 0 {
		log.Printf("worker on %s: ended %s that the server had given up on", s.host.Name, count)
	}
}

func (s *slots) Leave(reason string) task.Ending {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leave(reason)
	return *s.leaving
}

// leave stops every attempt, and tells the server. The first reason counts. It needs the lock.
func (s *slots) leave(reason string) {
	if s.leaving != nil {
		return
	}
	s.leaving = &task.Ending{Cause: task.Interrupted, Reason: fmt.Sprintf("%s (on %s)", reason, s.host.Name)}
	s.host.Values.Leave()
	s.host.Link.Leave()
	for _, h := range s.attempts {
		s.stop(h, *s.leaving)
	}
}

// forget drops a finished attempt that the server has safe. It needs the lock, and leaves the mailbox to obey.
func (s *slots) forget(id protocol.AttemptID) {
	if h := s.attempts[id]; h != nil && h.finished {
		s.forgotten = append(s.forgotten, &h.attempt.Mail)
		s.drop(h)
	}
}

// drop frees all that the worker keeps for an attempt, except for its entry in the mailbox. It needs the lock.
func (s *slots) drop(h *held) {
	delete(s.attempts, h.attempt.Attempt)
	if h.unwatch != nil {
		h.unwatch()
	}
	h.attempt.Close()
	if paths := h.attempt.Leftovers; len(paths) > 0 {
		s.removals.Go(func() {
			for _, path := range paths {
				_ = os.Remove(path)
			}
		})
	}
	for _, cleanup := range h.attempt.Cleanups {
		s.removals.Go(cleanup)
	}
	h.job.release()
	s.changed.Broadcast()
}

func (s *slots) Runner(a *attempt.Attempt) *process.Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sl := s.byID[a.Slot]; sl != nil && sl.runner != nil && sl.oldest() == a {
		return sl.runner.Process
	}
	return nil
}

// unfinished lists the attempts that wait or run.
func (s *slots) unfinished() []*held {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.attempts)), func(h *held) bool { return h.finished })
}

func (s *slots) jobIDs() []task.JobID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.jobs))
}

// idleFor is the time since the last attempt finished, or 0 while any slot is at work.
func (s *slots) idleFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byID) > 0 {
		return 0
	}
	return time.Since(s.lastBusy)
}
