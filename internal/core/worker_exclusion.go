package core

import (
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

// A broken node fails tasks in milliseconds, and would use up a whole queue before a healthy node ends its first task.
// So a worker is excluded as soon as it fails several of a job's tasks in a row while another worker of that job does
// not. The worker comes back when the other workers fail too, or on trial after a while.
//
// None of this is journaled. A restart is one more trial, and a node that is still broken soon fails it.
const (
	// newcomerStreak is how many consecutive failures exclude a worker that has done none of the job's tasks.
	newcomerStreak = 5
	// provenStreak is the same for any other worker. It is longer, because bad inputs also come one after another.
	provenStreak = 20
	// firstExclusion is how long a worker stays excluded. It doubles with each failed trial, up to maxDoublings times.
	firstExclusion = 2 * time.Minute
	maxDoublings   = 5
)

// exclusions decides which workers get no tasks because they seem to be broken.
type exclusions struct {
	server  *conditions.Server
	pools   *supply.Pools
	workers *workerTable
	queues  *queueSet
	ahead   *sendAhead
}

type exclusion struct {
	cause.Exclusion
	job   *job // nil once the job has ended
	until task.Instant
}

// score is how one job's attempts have gone on one worker. The streak counts consecutive failures.
type score struct {
	done, failed, streak int
}

func (j *job) scoreOn(id placement.WorkerID) *score { return getOrAdd(&j.scores, id) }

// noteEnding counts the end of an attempt for or against its worker.
func (e *exclusions) noteEnding(j *job, w *worker, ending *task.Ending) {
	s := j.scoreOn(w.ID)
	if ending.Cause == task.Succeeded {
		if w.failedTrials > 0 {
			e.pools.Readmit(w.Host)
		}
		s.done++
		s.streak, w.failedTrials = 0, 0
	}
	if outcomeOf(ending.Cause) != IntervalFailed {
		return
	}
	s.failed++
	s.streak++
	enough := s.streak >= provenStreak || (s.done == 0 && s.streak >= newcomerStreak)
	// The search for a healthy worker costs a pass over the job's workers, so not every failure starts one.
	worthALook := s.streak%newcomerStreak == 0 || w.failedTrials > 0
	if w.exclusion != nil || !enough || !worthALook || !e.hasHealthyPeer(j, w, 0) {
		return
	}
	w.exclusion = &exclusion{
		Exclusion: cause.Exclusion{Job: j.ID, Failures: s.streak, LastReason: ending.Reason},
		job:       j, until: e.server.Now.Add(firstExclusion << min(w.failedTrials, maxDoublings)),
	}
	e.pools.Exclude(w.Host)
	e.workers.refresh(w)
	for _, sl := range sorted.Values(w.slots) {
		e.ahead.recall(sl, len(sl.Attempts))
	}
}

// hasHealthyPeer reports whether another worker has had tasks of a job, has done at least so many, and seldom fails.
func (e *exclusions) hasHealthyPeer(j *job, suspect *worker, done int) bool {
	for id, s := range j.scores {
		healthy := s.done >= done && s.streak < 3 && 4*s.failed <= s.done
		if w := e.workers.byID[id]; healthy && w != nil && w != suspect && w.exclusion == nil {
			return true
		}
	}
	return false
}

// reconsider brings a worker back when its time is up, when the other workers fail too, or when no other worker could
// hold some waiting task.
func (e *exclusions) reconsider(w *worker) {
	needsIt := func(c *class) bool { return !e.queues.unfit(c) && !e.queues.fitOf(c).open }
	switch x := w.exclusion; {
	case x == nil:
	case e.server.Now >= x.until: // new blocks still leave the host out, until the worker has done a task
		w.failedTrials++
		w.exclusion = nil
		e.workers.refresh(w)
	case x.job != nil && !e.hasHealthyPeer(x.job, w, 0), slices.ContainsFunc(e.queues.line, needsIt):
		e.readmit(w)
	}
}

func (e *exclusions) readmit(w *worker) {
	w.exclusion = nil
	e.pools.Readmit(w.Host)
	e.workers.refresh(w)
}

// closeJob takes the end of a job. A worker that failed the job's tasks stays excluded only if another worker did some.
func (e *exclusions) closeJob(j *job) {
	for _, id := range slices.Sorted(maps.Keys(j.scores)) {
		if w := e.workers.byID[id]; w != nil && w.exclusion != nil && w.exclusion.job == j {
			w.exclusion.job = nil
			if !e.hasHealthyPeer(j, w, 1) {
				e.readmit(w)
			}
		}
	}
	j.scores = nil
}
