package server

import (
	"errors"
	"time"

	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// write tries to make a batch safe, beside the loop, and tells the loop how that went. It calls onSafe if it succeeds.
func (s *Server) write(batch *commit.Batch, onSafe func()) {
	full, err := s.files.Commit(batch)
	var growth int64
	if err == nil && !s.config.Ephemeral {
		onSafe()
		batch.Answer() // whatever these clients ask next waits for the next batch
		if batch.Snapshot != nil {
			s.files.Compact(batch.Snapshot(), s.compacted)
		}
		growth = s.files.Growth()
	}
	s.inbox.Post(func(r *reactor.Reactor) {
		r.Commits.Compaction.Growth = growth
		if errors.Is(err, clusterdir.ErrSuperseded) {
			s.fail(err)
		}
		r.Wrote(full, err)
	})
}

// writeAndSnapshot starts to write a batch, and encodes a snapshot of the state after that batch. The encoding can take
// a second, in which the state must not change, so the loop waits here. It answers glances once the batch is safe.
func (s *Server) writeAndSnapshot(batch *commit.Batch) {
	began := time.Now()
	encoded, safe := make(chan []byte), make(chan struct{})
	go func() { encoded <- batch.Snapshot() }()
	go s.write(batch, func() { close(safe) })
	var glances chan reactor.Question
	for awaited := safe; ; {
		select {
		case <-awaited:
			awaited, glances = nil, s.inbox.Glances
		case glance := <-glances:
			glance.Ask(s.reactor, time.Now())
			glance.Finish(true)
		case <-encoded:
			s.reactor.Commits.Compaction.Encoded(began, time.Now())
			return
		}
	}
}

func (s *Server) compacted(err error) {
	if err != nil {
		s.log.Print("the journal stays as long as it is for now: ", err)
	}
	s.inbox.Post(func(r *reactor.Reactor) { r.Commits.Compaction.End(err, time.Now()) })
}

// probe finds out, beside the loop, whether a disk that has failed has space again.
func (s *Server) probe(probe *health.Probe) {
	s.files.Probe(probe)
	s.inbox.Post(func(r *reactor.Reactor) {
		r.Disk.EndProbe(probe, time.Now())
		r.CheckDisk()
	})
}
