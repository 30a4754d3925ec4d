package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
)

// Storage is how the server's disk stands. The zero value is a sound disk.
type Storage struct {
	// Stalled says that no commit can be counted on to come.
	Stalled bool
	// Holding keeps tasks from starting, and blocks from being asked for.
	Holding bool
	// Reason and Advice are clauses for `why`.
	Reason, Advice string
}

// SetStorage says how the disk stands now.
func (s *State) SetStorage(storage Storage) { s.storage = storage }

// whyStorage says what the disk keeps a job from, which has not ended.
func (s *State) whyStorage(j *job) explanation {
	if s.storage.Holding || (s.storage.Stalled && j.slots == 0) {
		return explanation{s.storage.Reason, s.storage.Advice}
	}
	return explanation{}
}

// Postpone notes that a worker's part of an attempt has ended, and that its report must wait for room on the disk.
func (s *State) Postpone(id protocol.AttemptID, worker placement.WorkerID) {
	if a := s.attempts.at(id); a != nil {
		put(&a.postponed, worker, true)
	}
}

// working reports whether a worker has a task that can get somewhere.
func (s *State) working(w *worker) bool {
	for _, sl := range w.slots {
		if slices.ContainsFunc(sl.Attempts, func(a *attempt) bool { return !a.waitsForDisk() && !s.waitsForHeldTasks(a) }) {
			return true
		}
	}
	return false
}

// waitsForDisk reports whether all of an attempt's parts have ended.
func (a *attempt) waitsForDisk() bool {
	for part, share := range a.slot.Shares {
		if !a.postponed[share.Worker] && (a.reports == nil || a.reports[part] == nil) {
			return false
		}
	}
	return true
}

// waitsForHeldTasks reports whether an attempt only waits for tasks that the disk keeps from starting: its inner tasks, or a service's users.
func (s *State) waitsForHeldTasks(a *attempt) bool {
	if !s.storage.Holding {
		return false
	}
	if s.holds(a.lastWait) {
		return a.lastWait.job.slots == 0
	}
	if a.service() == nil {
		return false
	}
	waiting := false
	for _, j := range append([]*job{a.slot.job}, a.slot.job.dependents...) {
		waiting = waiting || j.unfinished() > j.counts[sent]
		for other := range j.attempts.all() {
			if other.service() == nil && !other.waitsForDisk() {
				return false
			}
		}
	}
	return waiting
}
