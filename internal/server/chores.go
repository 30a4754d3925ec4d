package server

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/output"
	"github.com/sortie-hpc/sortie/internal/task"
)

const chorePause = 2 * time.Second

// chores touch the disk, which may be slow, so they run beside the loop, one round at a time.
type chores struct {
	last  time.Time
	busy  bool
	blobs bool // some job may have become disposable
}

func (s *Server) doChores(now time.Time) {
	c := &s.chores
	if c.busy || now.Sub(c.last) < chorePause {
		return
	}
	// Only a worker that is away can leave a parcel.
	parcels, blobs := s.core.Awaited() > 0, c.blobs || c.last.IsZero()
	resting := c.blobs && !s.Embedded && len(s.core.Busy()) == 0
	*c = chores{last: now, busy: true}
	go func() {
		s.flushActivity()
		if parcels {
			s.takeParcels()
		}
		if blobs {
			s.removeBlobs()
		}
		if resting { // Go would keep a campaign's garbage for minutes, on a machine that others share
			debug.FreeOSMemory()
		}
		s.post(func() { c.busy = false })
	}()
}

func (s *Server) removeBlobs() {
	jobs := s.blobs.Jobs()
	err := s.ask(context.Background(), func() {
		jobs = slices.DeleteFunc(jobs, func(job task.JobID) bool { return !s.core.Disposable(job) })
	})
	if err != nil {
		return
	}
	for _, job := range jobs {
		if err := s.blobs.RemoveJob(job); err != nil {
			s.Log.Print(err)
		}
	}
}

// removeSegments frees the disk of the jobs that were forgotten.
func (s *Server) removeSegments(ctx context.Context) error {
	segments := s.store.Closed()
	err := s.ask(ctx, func() {
		segments = slices.DeleteFunc(segments, func(segment output.Segment) bool { return s.core.Keeps(segment.Span()) })
	})
	if err != nil {
		return err
	}
	return s.store.Remove(segments)
}
