package server

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

const (
	// manyAcks is how many results may wait for the next tick, if nothing but their workers waits for them.
	manyAcks = 4096
	// maxSpareAcks keeps one huge batch from holding its list for good.
	maxSpareAcks = 4 * manyAcks
	// worthWriting is how much output is written though nothing waits for it.
	worthWriting = 256 << 10
	// blockSlack is what a write may take beyond its bytes, in whole blocks and their indexes.
	blockSlack = 64 << 10

	firstRetryPause, longestRetryPause = 50 * time.Millisecond, time.Second
)

// committer writes one batch while the next builds up, so one sync covers all that came during the last.
// A batch that fails is tried again until it is safe, and the next waits behind it.
type committer struct {
	pending batch
	spare   batch // empty, with the buffers of the last
	due     bool  // commit even what nobody waits for

	writing       *batch
	writeBegan    time.Time // zero between two tries
	commitFailure error
	nextTry       time.Time
	retryPause    time.Duration

	// unsafeEnds has the jobs whose end is not yet committed, with its mark.
	unsafeEnds map[task.JobID]uint64
	// safeStarts is the last attempt whose start is committed.
	safeStarts protocol.AttemptID
}

// batch is some records, and what may be told once they are safe.
type batch struct {
	records  codec.List // empty with no journal
	urgent   bool       // it has more than the starts and ends of attempts, or something waits for those
	promises []promise
	scanned  int // so many promises have been looked at by [Server.releaseEarly]
	acks     []ack
	answers  []*waiter
	mark     uint64
	started  protocol.AttemptID // the last whose start it records

	// These are the writer's.
	journaled bool
	// purged says that the journal's file has gone, and cannot be written any more, as happens on NFS.
	// The batch is then replaced by restart, a snapshot from which the journal begins anew.
	purged   bool
	restart  []byte
	snapshot <-chan []byte // of the state after the batch, if the journal is to be compacted
}

// promise is bound to the connection for which it was made. A worker that has dialled again
// since has been told anew.
type promise struct {
	link  *link
	order core.Addressed
}

// ack is the commonest promise, in less room.
type ack struct {
	link    *link
	attempt protocol.AttemptID
}

// gather adds to the pending batch.
func (s *Server) gather(effects *core.Effects) {
	b := &s.pending
	b.mark = effects.Mark
	b.urgent = b.urgent || (len(effects.Records) > 0 && (s.journal == nil || s.core.Staged() || effects.Ended != nil))
	for i := range effects.Records {
		r := &effects.Records[i]
		if b.urgent = b.urgent || (r.Started == nil && r.Ended == nil); s.journal != nil {
			b.records.Add(r)
		}
		if r.Started != nil {
			b.started = max(b.started, r.Started.Attempt)
		}
	}
	for i := range effects.Promises {
		p := &effects.Promises[i]
		if l := s.links[p.Worker]; p.Order.Ack == 0 {
			b.promises = append(b.promises, promise{l, *p})
		} else if l != nil {
			b.acks, b.urgent = append(b.acks, ack{l, p.Order.Ack}), b.urgent || l.leaving
		}
	}
	for _, job := range effects.Ended {
		s.unsafeEnds[job] = effects.Mark
	}
}

// allSafe reports whether the journal, if there is one, has every record.
func (s *Server) allSafe() bool {
	return s.journal == nil || (s.writing == nil && s.pending.records.Bytes() == nil)
}

func (c *committer) writingFor(now time.Time) time.Duration {
	if c.writeBegan.IsZero() {
		return 0
	}
	return now.Sub(c.writeBegan)
}

// commit starts to write the pending batch, if it is time. It reports whether there is more to place.
func (s *Server) commit(now time.Time) (more bool) {
	if s.writing != nil && s.writeBegan.IsZero() && !now.Before(s.nextTry) {
		s.replacePurged(s.writing)
		s.startWrite(s.writing)
	}
	backlog, _ := s.store.Backlog()
	if s.journal == nil && s.writing == nil && backlog >= worthWriting {
		s.startWrite(&batch{}) // with no journal nothing waits for the store, whose entries can be read from memory
	}
	if s.journal != nil && s.writing != nil {
		s.releaseEarly()
		return false
	}
	p := &s.pending
	compact := s.journal != nil && s.compactor.due(s.core, now)
	toWrite := s.journal != nil && (p.records.Bytes() != nil || backlog >= worthWriting || (s.due && backlog > 0) || compact)
	wanted := p.urgent || p.promises != nil || p.answers != nil || len(p.acks) >= manyAcks || backlog >= worthWriting || compact ||
		((s.due || s.quit) && (toWrite || len(p.acks) > 0))
	if !wanted {
		return false
	}
	b := s.pending
	s.pending, s.spare, s.due = s.spare, batch{}, false
	s.pending.mark = b.mark
	switch {
	case !toWrite:
		return s.committed(&b)
	case compact:
		s.compact(new(b))
	default:
		s.startWrite(new(b))
	}
	return false
}

// replacePurged takes a snapshot in place of all the records that are not yet safe.
func (s *Server) replacePurged(b *batch) {
	if !b.purged || (s.compactor.running && b.snapshot == nil) {
		return
	}
	b.purged, b.restart, b.records, s.pending.records = false, s.core.Snapshot(), codec.List{}, codec.List{}
	b.snapshot, s.compactor.running, s.pending.urgent = nil, false, true
}

// startWrite tries to make a batch safe, beside the loop. The channel is closed if it has.
func (s *Server) startWrite(b *batch) <-chan struct{} {
	s.writing, s.writeBegan = b, time.Now()
	safe := make(chan struct{})
	go func() {
		err := s.write(b)
		failure := err
		if backlog, _ := s.store.Backlog(); disk.IsFull(err) && s.reserve.Spend(int64(backlog+len(b.records.Bytes())+blockSlack)) {
			err = s.write(b)
		}
		var growth int64
		if err == nil && s.journal != nil {
			close(safe)
			// These need not wait for the loop's turn. What is asked next waits for the next batch.
			for _, w := range b.answers {
				w.finish(true)
			}
			if b.snapshot != nil {
				s.writeSnapshot(<-b.snapshot)
			}
			growth = s.journal.Growth()
		}
		s.post(func() {
			if s.compactor.growth = growth; disk.IsFull(failure) {
				s.health.noteFailure(failure)
			}
			s.wrote(b, err)
		})
	}()
	return safe
}

// write makes a batch safe. Records point into the history, so that is synced first.
func (s *Server) write(b *batch) error {
	// A directory that was deleted may have been made again, for another cluster.
	if err := s.claim.Check(); err != nil {
		return err
	}
	if err := s.store.Sync(); err != nil || s.journal == nil {
		return err
	}
	if b.restart != nil {
		s.journal.Restart(b.restart)
		b.restart = nil
	}
	if !b.journaled {
		if err := s.journal.Commit(b.records.Bytes()); err != nil {
			b.purged = s.journal.Missing()
			return err
		}
		b.journaled = true
	}
	s.flushActivity()
	if err := s.intents.Clear(b.mark); err != nil {
		return err
	}
	return s.claim.Check()
}

// wrote takes the end of a try.
func (s *Server) wrote(b *batch, err error) {
	now := time.Now()
	s.writeBegan, s.commitFailure = time.Time{}, err
	switch {
	case errors.Is(err, clusterdir.ErrSuperseded):
		s.fail(err)
	case err != nil:
		s.retryPause = min(max(2*s.retryPause, firstRetryPause), longestRetryPause)
		s.nextTry = now.Add(s.retryPause)
	default:
		if s.writing, s.retryPause = nil, 0; s.journal != nil {
			s.committed(b)
		}
	}
	s.watchDisk(now)
}

func (s *Server) committed(b *batch) (more bool) {
	for _, p := range b.promises {
		s.deliver(p.link, &p.order)
	}
	for _, a := range b.acks {
		a.link.acknowledge(a.attempt)
	}
	if clear(b.acks); cap(b.acks) <= maxSpareAcks {
		s.spare = batch{records: b.records.Emptied(), acks: b.acks[:0]}
	}
	for _, w := range b.answers {
		w.finish(true)
	}
	s.safeStarts = max(s.safeStarts, b.started)
	maps.DeleteFunc(s.unsafeEnds, func(_ task.JobID, mark uint64) bool { return mark <= b.mark })
	return !s.readOnly() && s.core.Committed(b.mark)
}

// releaseEarly lets go, while the disk is stalled, what can do without a commit. An order to stop is among
// that: should its record be lost, the task only runs again. It is sent again after the commit,
// as it may have overtaken the order to start.
func (s *Server) releaseEarly() {
	t := s.health.trouble()
	if t == nil || !t.Stalled {
		return
	}
	for _, b := range []*batch{s.writing, &s.pending} {
		for ; b.scanned < len(b.promises); b.scanned++ {
			if p := &b.promises[b.scanned]; p.order.Order.Stop != 0 || p.order.Order.Leave {
				s.deliver(p.link, &p.order)
			}
		}
		for _, w := range b.answers {
			if w.early.allowedBy(t) {
				w.finish(false)
			}
		}
	}
	s.pending.answers = slices.DeleteFunc(s.pending.answers, (*waiter).finished)
}

// endIsSafe reports whether a job has ended, and the journal says so.
func (s *Server) endIsSafe(job task.JobID) bool {
	_, unsafe := s.unsafeEnds[job]
	return s.core.Over(job) && !unsafe && !s.core.HasJustEnded(job)
}
