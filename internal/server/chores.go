package server

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const chorePause = 2 * time.Second

// chores touch the disk, which may be slow, so they run beside the loop, one round at a time.
type chores struct {
	last     time.Time
	busy     bool
	blobs    bool // some job may have become disposable
	segments bool // some may no longer be used
	forgot   bool // so the journal may be longer than it need be
}

func (s *Server) doChores(now time.Time) {
	c := &s.chores
	if c.busy || now.Sub(c.last) < chorePause {
		return
	}
	// Only a worker that is away can leave a parcel.
	due, first, parcels := *c, c.last.IsZero(), s.core.Awaited() > 0
	resting := c.blobs && !s.Embedded && len(s.core.Busy()) == 0
	*c = chores{last: now, busy: true}
	go func() {
		s.flushActivity()
		if first {
			s.blobs.RemoveDrafts(s.began)
		}
		if s.journal != nil {
			s.tendJournal(due.forgot)
		}
		if parcels {
			s.takeParcels()
		}
		if due.blobs || due.segments || first {
			s.removeUnused(due.segments)
		}
		if resting { // Go would keep a campaign's garbage for minutes, on a machine that others share
			debug.FreeOSMemory()
		}
		s.post(func() { c.busy = false })
	}()
}

// tendJournal sees that the journal and the room that is kept for it exist, whatever a purge has taken.
func (s *Server) tendJournal(forgot bool) {
	if s.health.trouble() == nil && s.claim.Check() == nil {
		s.setRoomAside()
		_ = s.journal.NoteLength() // the next round tries again
	}
	if s.journal.Missing() || (forgot && s.journal.Size() > worthShrinking) {
		s.post(func() { s.compactor.wanted = true })
	}
}

// setRoomAside gives up quietly, as the next round tries again.
func (s *Server) setRoomAside() {
	if s.intents.Allocate() == nil && !s.reserve.Whole() {
		_ = s.reserve.Fill(0)
	}
}

// removeUnused deletes the blobs, and if asked the segments, that nothing will need even after a crash.
func (s *Server) removeUnused(segmentsToo bool) {
	jobs, answer := s.blobs.Jobs(), &earlyAnswers{}
	var segments []protocol.Segment
	err := s.ask(answer.context(context.Background()), func() {
		jobs = slices.DeleteFunc(jobs, func(job task.JobID) bool { return !s.core.Disposable(job) })
		if segmentsToo {
			segments = s.store.Unused(s.core.UsedSegments())
		}
	})
	if err == nil && !answer.unsafe {
		if err = s.remove(jobs, segments); err != nil {
			s.Log.Print("cannot delete what is no longer needed: ", err)
		}
	}
	if err != nil || answer.unsafe {
		s.post(func() { s.chores.blobs, s.chores.segments = true, true })
	}
}

func (s *Server) remove(blobsOf []task.JobID, segments []protocol.Segment) error {
	if len(blobsOf)+len(segments) == 0 {
		return nil
	}
	// The directory may be another cluster's by now.
	err := s.claim.Check()
	for i := 0; err == nil && i < len(blobsOf); i++ {
		err = s.blobs.RemoveJob(blobsOf[i])
	}
	if err != nil {
		return err
	}
	return s.store.Remove(segments)
}
