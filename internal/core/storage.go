package core

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/placement"
	"github.com/sortie-hpc/sortie/internal/task"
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

// Postpone notes that an attempt has ended on a worker, and that its report must wait for room on the disk.
func (s *State) Postpone(id AttemptID) {
	if a := s.attempts.at(id); a != nil {
		a.postponed = true
	}
}

// Canceled reports whether an attempt is under way, and its task canceled.
func (s *State) Canceled(id AttemptID) bool {
	a := s.attempts.at(id)
	return a != nil && a.Stopped
}

// working reports whether a worker has a task that has not ended.
func (w *worker) working() bool {
	for _, sl := range w.slots {
		if slices.ContainsFunc(sl.Attempts, func(a *attempt) bool { return !a.postponed }) {
			return true
		}
	}
	return false
}

// Mark counts the records so far, as [Effects] does.
func (s *State) Mark() uint64 { return s.recorded }

// ClientOf returns what tells a job from any other that may get its id, or "" if there is no such job.
func (s *State) ClientOf(id task.JobID) string {
	if j := s.Jobs[id]; j != nil {
		return j.Client
	}
	return ""
}

// HasJustEnded reports whether a job's end is among the [Effects] that have yet to be taken.
func (s *State) HasJustEnded(id task.JobID) bool { return slices.Contains(s.effects.Ended, id) }

// Redialing notes that the server has closed a worker's connection, so that it sends everything again on a new one.
func (s *State) Redialing(id placement.WorkerID) {
	if w := s.Workers[id]; w != nil {
		w.connected, w.deadline = false, s.now.Add(Silence)
		s.refresh(w)
	}
}
