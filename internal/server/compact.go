package server

import (
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
)

const (
	// compactionRetry is the pause after a compaction that failed, as each try fills a disk that is nearly full.
	compactionRetry = time.Minute
	// shrinkPause is the least time between two compactions that are only to give back a forgotten job's room.
	shrinkPause = 5 * time.Second
	// worthShrinking is the least size of a journal for such a compaction.
	worthShrinking = 4 << 20
)

// compactor decides when the journal is compacted.
type compactor struct {
	// growth is the journal's, and worthIt what that was last found to have to pass.
	growth, worthIt int64
	// wanted asks for one however little the journal has grown.
	wanted  bool
	running bool
	// None starts before notUntil, and none that is only wanted before shrinkAfter.
	notUntil, shrinkAfter time.Time
	compacting            sync.WaitGroup
}

// due goes by the next snapshot too, which is far larger than the last once a large cluster has filled.
func (c *compactor) due(state *core.State, now time.Time) bool {
	if c.running || now.Before(c.notUntil) {
		return false
	}
	if c.growth > c.worthIt {
		c.worthIt = 2 * state.SnapshotFloor()
	}
	return c.growth > c.worthIt || (c.wanted && now.After(c.shrinkAfter))
}

// compact starts to commit a batch, and takes a snapshot of the state after it. That can take a second, in
// which the state must stand still. But once all of it is safe, the loop answers glances meanwhile.
func (s *Server) compact(b *batch) {
	began, encode := time.Now(), s.core.PrepareSnapshot()
	snapshot, encoded := make(chan []byte, 1), make(chan struct{})
	go func() {
		snapshot <- encode()
		close(encoded)
	}()
	c := &s.compactor
	b.snapshot, c.running, c.wanted, c.growth, c.worthIt = snapshot, true, false, 0, 0
	var glances chan *waiter
	for safe := s.startWrite(b); ; {
		select {
		case <-safe:
			safe, glances = nil, s.glances
		case w := <-glances:
			w.answered()
			w.finish(true)
		case <-encoded:
			c.shrinkAfter = time.Now().Add(max(shrinkPause, 50*time.Since(began)))
			return
		}
	}
}

// writeSnapshot is called between two commits.
func (s *Server) writeSnapshot(snapshot []byte) {
	finish, c := s.journal.Compact(snapshot), &s.compactor
	c.compacting.Go(func() {
		err := finish()
		s.post(func() {
			if c.running = false; err != nil {
				s.Log.Print("the journal stays as long as it is for now: ", err)
				c.wanted, c.notUntil = true, time.Now().Add(compactionRetry)
			}
		})
	})
}
