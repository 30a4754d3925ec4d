package core

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// ClientGrace is how long an attached job outlives its client, counted while the server is up.
	ClientGrace = 30 * time.Second
	// IdleTick is how often [State.Tick] should come when no work is out ahead.
	IdleTick = 250 * time.Millisecond
	// frozen is a gap between ticks that means the server itself was stopped or starved.
	frozen = 3 * time.Second
)

// Begin ends replay and starts an epoch. Workers of the last one are awaited, unless they ended with it.
func (s *State) Begin(epoch uint32, embedded bool, history History) {
	s.history, s.live, s.begun, s.lastTick = history, true, s.now, s.now
	s.issued, s.inherited = protocol.EpochStart(epoch), s.LastJob
	s.lastEpochEnd = s.Clock
	wasEmbedded := s.Embedded
	for _, j := range inOrder(s.Jobs) {
		j.dormant, j.lastSeen = embedded, s.now
		for _, b := range j.Batches {
			s.enqueue(stagedRun{stretch: stretch{j, b, b.First, b.Count}, seq: b.Seq}, ready)
		}
	}
	for _, sl := range inOrder(s.Slots) {
		sl.job.tallyOn(sl.Shares[0].Worker) // or a bad node would have no witness until some task ends
		for part, share := range sl.Shares {
			if host, gone := sl.GoneHosts[share.Worker]; gone {
				s.takeReport(sl.Attempts[0], part, s.reportFor(sl.Attempts[0], task.Lost, "its worker on "+host+" was lost"))
			}
		}
	}
	for _, w := range inOrder(s.Workers) {
		if wasEmbedded || embedded {
			s.remove(w, task.Interrupted, "the run that it belonged to was killed")
			continue
		}
		w.awaited, w.deadline = true, s.now.Add(protocol.SilenceTimeout)
		s.awaited++
	}
	if wasEmbedded || embedded {
		s.releaseAll("the run that it belonged to was killed")
		for _, j := range inOrder(s.attached) {
			_ = s.Cancel(j.ID, api.Cancel{Reason: "its client was killed"}) // cannot fail with no task named
		}
	}
	s.record(Record{Began: &began{epoch, embedded}})
}

// Tick does what depends on time alone.
func (s *State) Tick() {
	s.takeBack()
	gap := s.now.Since(s.lastTick)
	// With a site it costs a pass over the blocks for each class, so not every tick does it.
	if (s.fixed && s.site == nil) || (s.site != nil && gap >= IdleTick/2) {
		s.failUnfit()
	}
	if gap < IdleTick/2 {
		return
	}
	s.lastTick = s.now
	s.endMusters()
	s.tendDeadlocks()
	s.dropUnneededArguments()
	if s.now.Since(s.Clock) >= clockPause {
		s.NoteTime()
	}
	due := func(w *worker) bool { return gap > frozen || s.now >= w.deadline || w.aside != nil }
	for _, w := range someInOrder(s.Workers, due) {
		switch {
		case gap > frozen: // the silence was ours
			w.deadline = w.deadline.Add(gap)
		case s.now < w.deadline:
			s.reconsider(w)
		case w.awaited && s.now.Since(s.lastReturn) < procession:
		case w.closed:
			s.Died(w.ID)
		default:
			if w.awaited { // the crash may have lost the records of what it was sent
				s.noteUnheard(s.inherited)
			}
			s.remove(w, task.Lost, "its worker was silent for "+protocol.SilenceTimeout.String())
		}
	}
	for _, j := range someInOrder(s.attached, func(j *job) bool { return j.clients == 0 }) {
		if gap > frozen {
			j.lastSeen = s.now
		} else if j.clients == 0 && j.CancelReason == "" && s.now.Since(j.lastSeen) > max(ClientGrace, j.Spec.Grace) {
			_ = s.Cancel(j.ID, api.Cancel{Reason: "its client has gone"})
		}
	}
}
