package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A broken node fails tasks in milliseconds, and would eat a queue before a sound one ends its first
// task. So a worker is set aside as soon as it fails a row of a job's tasks while some witness, another
// worker of that job, does not. It comes back when the witnesses fail too, or after a while on trial.
// None of this is journaled: a restart is one more trial, and a node that is still broken soon fails it.
const (
	// A worker that has done some of the job's tasks needs a longer row, as bad inputs come in rows too.
	newcomerStreak = 5
	provenStreak   = 20
	// firstTrial is how long a worker stays aside. It doubles with each failed trial, maxDoublings times.
	firstTrial   = 2 * time.Minute
	maxDoublings = 5
)

// tally is how one job's attempts have gone on one worker.
type tally struct {
	done, failed, streak int
}

type aside struct {
	job    *job
	reason string
	until  task.Instant
}

func (j *job) tallyOn(id placement.WorkerID) *tally {
	if j.tallies[id] == nil {
		put(&j.tallies, id, &tally{})
	}
	return j.tallies[id]
}

func (s *State) tallyOutcome(j *job, w *worker, ending task.Ending) {
	t := j.tallyOn(w.ID)
	switch ending.Cause {
	case task.Succeeded:
		t.done++
		if w.pardons > 0 {
			delete(s.excluded, w.Host)
		}
		t.streak, w.pardons = 0, 0
		return
	case task.Stopped, task.Interrupted, task.Lost, task.Checkpointed, task.CheckpointFailed, task.OutlastsBlocks, task.OutOfSteps:
		return
	}
	t.failed++
	t.streak++
	enough := provenStreak
	if t.done == 0 {
		enough = newcomerStreak
	}
	// Looking for a witness costs a pass over the workers, so not every failure does it.
	if w.aside != nil || t.streak < enough || (t.streak%newcomerStreak != 0 && w.pardons == 0) || !s.hasWitness(j, w, 0) {
		return
	}
	w.aside = &aside{
		job:    j,
		reason: fmt.Sprintf("it failed %d tasks of job %d in a row, and other workers did not; the last: %s", t.streak, j.ID, ending.Reason),
		until:  s.now.Add(firstTrial << min(w.pardons, maxDoublings)),
	}
	put(&s.excluded, w.Host, true)
	s.refresh(w)
	for _, sl := range inOrder(w.slots) {
		s.recall(sl, len(sl.Attempts))
	}
}

// hasWitness reports whether another worker has tasks of the job, has done at least so many, and seldom fails them.
func (s *State) hasWitness(j *job, suspect *worker, done int) bool {
	for id, t := range j.tallies {
		if w := s.Workers[id]; w != nil && w != suspect && w.aside == nil && t.done >= done && t.streak < 3 && 4*t.failed <= t.done {
			return true
		}
	}
	return false
}

// reconsider brings a worker back if the case against it has failed, or nothing else can do its work.
func (s *State) reconsider(w *worker) {
	if w.aside == nil {
		return
	}
	needed := func(c *class) bool { return s.obstacleTo(c) == "" && !s.fitsOpen(c) }
	if j := w.aside.job; s.now >= w.aside.until {
		w.pardons++ // it stays out of new blocks until it has done a task
	} else if (j == nil || s.hasWitness(j, w, 0)) && !slices.ContainsFunc(s.waiting, needed) {
		return
	} else {
		delete(s.excluded, w.Host)
	}
	w.aside = nil
	s.refresh(w)
}

// closeTallies settles the cases of a job that has ended: a worker stays aside only if another did its tasks.
func (s *State) closeTallies(j *job) {
	for _, id := range slices.Sorted(maps.Keys(j.tallies)) {
		w := s.Workers[id]
		if w == nil || w.aside == nil || w.aside.job != j {
			continue
		}
		if w.aside.job = nil; !s.hasWitness(j, w, 1) {
			w.aside = nil
			delete(s.excluded, w.Host)
			s.refresh(w)
		}
	}
	j.tallies = nil
}

// shunnedHosts lists the hosts that new blocks leave out. Not every scheduler can be asked for that.
func (s *State) shunnedHosts() []string {
	if !slices.ContainsFunc(s.sitePools(), func(p *site.Pool) bool { return p.Traits().ExcludesHosts }) {
		return nil
	}
	return slices.Sorted(maps.Keys(s.excluded))
}
