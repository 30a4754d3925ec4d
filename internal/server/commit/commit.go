// Package commit holds the rule "write, then tell": no client or worker hears of a change until the records of that
// change are safe on the disk. Start with [Queue].
//
// Records gather in a [Batch], with the answers, orders and acknowledgements that rest on them. One batch is written
// while the next builds up, so one sync covers all that came during the last. A batch that fails is tried again until
// it is safe, and the next batch waits behind it.
//
// This package does no I/O. It says what to write and when, and its caller says how the write went.
package commit

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

const (
	// manyAcks is how many results may wait for the next tick, when only their workers wait for the commit.
	manyAcks = 4096
	// maxSpareAcks is the longest list that is reused, so that one huge batch does not hold its memory for good.
	maxSpareAcks = 4 * manyAcks
	// worthWriting is how much output is written even though nothing waits for it.
	worthWriting = 256 << 10

	firstRetryDelay, longestRetryDelay = 50 * time.Millisecond, time.Second
)

// Mode says what a server keeps on the disk.
type Mode int

const (
	// Journaled is the usual mode, in which everything waits for the journal.
	Journaled Mode = iota
	// Ephemeral is the mode of a run whose directory is removed afterwards. It has no journal, so nothing waits.
	// Output is still written, in order to free memory.
	Ephemeral
	// ReadOnly is the mode of a server that only answers questions about a directory.
	ReadOnly
)

// Answer is a reply to a client that waits for a commit.
type Answer interface {
	// Finish lets the reply go. Safe says that all that the reply rests on is committed.
	// Only the first call counts, and any goroutine may make it.
	Finish(safe bool)
	Finished() bool
	// MaySkipCommit reports whether the reply may go without its commit, while the disk is stalled in this way.
	MaySkipCommit(*health.Trouble) bool
}

// Batch is some records, and all that may be told once they are safe.
// Between [Queue.Next] and [Queue.Wrote], its exported fields belong to whoever writes it.
type Batch struct {
	Records codec.List
	// Mark counts the core's records up to the end of this batch.
	Mark uint64
	// Snapshot is set if the journal is to be compacted after this batch. Its first call encodes the core's state,
	// which must not change until that call has returned.
	Snapshot func() []byte
	// Restart, if set, is a snapshot from which the journal must begin anew. It takes the place of the records.
	Restart []byte
	// Retried says that an earlier try at this batch has failed.
	Retried bool

	// Journaled is set by the writer once the records are in the journal, so that a retry does not add them twice.
	Journaled bool
	// Purged is set by the writer if the journal's file has been deleted and cannot be written, as happens on NFS.
	Purged bool

	urgent    bool // the batch holds more than the starts and ends of attempts, or something waits for those
	promises  []promise
	scanned   int // so many promises have been looked at by [Queue.releaseEarly]
	acks      []ack
	answers   []Answer
	lastStart protocol.AttemptID // the last attempt whose start the batch records
}

// promise is an order that waits for a commit. It is bound to the link for which it was made,
// because a worker that has dialled again since then has been told everything anew.
type promise struct {
	link  *links.Link
	order core.Addressed
}

// ack is the commonest promise, in less memory.
type ack struct {
	link    *links.Link
	attempt protocol.AttemptID
}

// Answer lets the replies of a batch that is safe go. The writer calls it, to spare clients a turn of the loop.
func (b *Batch) Answer() {
	for _, answer := range b.answers {
		answer.Finish(true)
	}
}

// Queue holds the batch that is being written, and the batch that builds up behind it. The server's loop owns it.
type Queue struct {
	Compaction Compaction

	mode  Mode
	core  *core.State
	links *links.Table

	pending Batch
	spare   Batch // empty, with the buffers of the last batch
	due     bool  // commit even what nobody waits for

	writing    *Batch
	writeBegan time.Time // zero between two tries
	failure    error     // of the last try
	nextTry    time.Time
	retryDelay time.Duration

	// unsafeEnds has the jobs whose end is not yet committed, each with the mark of its end.
	unsafeEnds map[task.JobID]uint64
	// lastSafeStart is the last attempt whose start is committed.
	lastSafeStart protocol.AttemptID
}

// New returns an empty queue.
func New(mode Mode, state *core.State, table *links.Table) *Queue {
	return &Queue{mode: mode, core: state, links: table, unsafeEnds: map[task.JobID]uint64{}}
}

// Add takes the records of some effects, and holds back the promises.
func (q *Queue) Add(effects *core.Effects) {
	b := &q.pending
	b.Mark = effects.Mark
	if len(effects.Records) > 0 && (q.mode != Journaled || q.core.Staged() || effects.Ended != nil) {
		b.urgent = true
	}
	for i := range effects.Records {
		record := &effects.Records[i]
		if q.mode == Journaled {
			b.Records.Add(record)
		}
		if record.Started != nil {
			b.lastStart = max(b.lastStart, record.Started.Attempt)
		} else if record.Ended == nil {
			b.urgent = true
		}
	}
	for i := range effects.Promises {
		p := &effects.Promises[i]
		if l := q.links.Of(p.Worker); p.Order.Ack == 0 {
			b.promises = append(b.promises, promise{l, *p})
		} else if l != nil {
			b.acks = append(b.acks, ack{l, p.Order.Ack})
			b.urgent = b.urgent || l.Leaving
		}
	}
	for _, job := range effects.Ended {
		q.unsafeEnds[job] = effects.Mark
	}
}

// Hold keeps a reply back until the pending batch is safe. The effects that the reply rests on must be added
// before the next call of [Queue.Next].
func (q *Queue) Hold(answer Answer) { q.pending.answers = append(q.pending.answers, answer) }

// Hurry has the next batch written even if nobody waits for it.
func (q *Queue) Hurry() { q.due = true }

// RetryNow has a batch that failed tried again at once, as files have been deleted.
func (q *Queue) RetryNow() { q.nextTry = time.Time{} }

// Next returns the batch that is to be written now, or nil. The caller writes the history and then the batch, and
// calls [Queue.Wrote]. Backlog is the size of the history that is not yet written.
//
// A batch with nothing to write is released at once. More then reports whether the core has more tasks to place.
func (q *Queue) Next(now time.Time, backlog int, trouble *health.Trouble) (write *Batch, more bool) {
	if q.writing != nil && q.writeBegan.IsZero() && !now.Before(q.nextTry) {
		q.replacePurged(q.writing)
		write = q.begin(q.writing, now)
	}
	journaled, muchOutput := q.mode == Journaled, backlog >= worthWriting
	if journaled && q.writing != nil {
		q.releaseEarly(trouble)
		return write, false
	}
	if !journaled && q.writing == nil && muchOutput {
		write = q.begin(&Batch{}, now) // nothing waits for this write, as the history can be read from memory
	}

	p := &q.pending
	compact := journaled && q.Compaction.due(q.core, now)
	needsDisk := journaled && (p.Records.Bytes() != nil || muchOutput || (q.due && backlog > 0) || compact)
	awaited := p.urgent || p.promises != nil || p.answers != nil || len(p.acks) >= manyAcks
	overdue := q.due && (needsDisk || len(p.acks) > 0)
	if !awaited && !overdue && !muchOutput && !compact {
		return write, false
	}
	b := q.pending
	q.pending, q.spare = q.spare, Batch{}
	q.pending.Mark = b.Mark
	q.due = false
	if !needsDisk {
		return write, q.release(&b)
	}
	if compact {
		q.Compaction.begin()
		b.Snapshot = sync.OnceValue(q.core.PrepareSnapshot())
	}
	return q.begin(new(b), now), false
}

func (q *Queue) begin(b *Batch, now time.Time) *Batch {
	q.writing, q.writeBegan = b, now
	return b
}

// replacePurged takes a snapshot in place of all the records that are not yet safe, if the journal's file has gone.
// It waits for the compaction of an earlier batch to end, as the journal cannot restart during a compaction.
func (q *Queue) replacePurged(b *Batch) {
	if !b.Purged || (q.Compaction.running && b.Snapshot == nil) {
		return
	}
	b.Purged = false
	b.Restart, b.Snapshot = q.core.Snapshot(), nil
	b.Records, q.pending.Records = codec.List{}, codec.List{}
	q.pending.urgent = true
	q.Compaction.running = false
}

// Wrote takes the result of a try at the batch that [Queue.Next] returned.
func (q *Queue) Wrote(err error, now time.Time) {
	b := q.writing
	q.writeBegan, q.failure = time.Time{}, err
	if err != nil {
		b.Retried = true
		q.retryDelay = min(max(2*q.retryDelay, firstRetryDelay), longestRetryDelay)
		q.nextTry = now.Add(q.retryDelay)
		return
	}
	q.writing, q.retryDelay = nil, 0
	if q.mode == Journaled {
		q.release(b)
	}
}

// release tells all that has waited for a batch, and reports whether the core now has more tasks to place.
func (q *Queue) release(b *Batch) (more bool) {
	for _, p := range b.promises {
		q.links.Deliver(p.link, &p.order)
	}
	for _, a := range b.acks {
		a.link.Acknowledge(a.attempt)
	}
	clear(b.acks)
	if cap(b.acks) <= maxSpareAcks {
		q.spare = Batch{Records: b.Records.Emptied(), acks: b.acks[:0]}
	}
	b.Answer()
	q.lastSafeStart = max(q.lastSafeStart, b.lastStart)
	maps.DeleteFunc(q.unsafeEnds, func(_ task.JobID, mark uint64) bool { return mark <= b.Mark })
	return q.mode != ReadOnly && q.core.Committed(b.Mark)
}

// releaseEarly tells, while the disk is stalled, whatever can do without a commit. An order to stop can: if its record
// is lost, the task only runs again. The order is sent again after the commit, as it may have overtaken the start.
func (q *Queue) releaseEarly(trouble *health.Trouble) {
	if trouble == nil || !trouble.Stalled {
		return
	}
	for _, b := range []*Batch{q.writing, &q.pending} {
		for ; b.scanned < len(b.promises); b.scanned++ {
			if p := &b.promises[b.scanned]; p.order.Order.Stop != 0 || p.order.Order.Leave {
				q.links.Deliver(p.link, &p.order)
			}
		}
		for _, answer := range b.answers {
			if answer.MaySkipCommit(trouble) {
				answer.Finish(false)
			}
		}
	}
	q.pending.answers = slices.DeleteFunc(q.pending.answers, Answer.Finished)
}

// Symptoms says how the commits are going. Backlog is the size of the history that is not yet written.
func (q *Queue) Symptoms(backlog int) health.Symptoms {
	backlog += len(q.pending.Records.Bytes())
	return health.Symptoms{Failure: q.failure, WriteBegan: q.writeBegan, Backlog: backlog}
}

// AllSafe reports whether the journal, if there is one, has every record.
func (q *Queue) AllSafe() bool {
	return q.mode != Journaled || (q.writing == nil && q.pending.Records.Bytes() == nil)
}

// EndIsSafe reports whether a job has ended, and the journal says so.
func (q *Queue) EndIsSafe(job task.JobID) bool {
	_, unsafe := q.unsafeEnds[job]
	return q.core.View.Over(job) && !unsafe && !q.core.HasJustEnded(job)
}

// StartIsSafe reports whether the journal has the start of an attempt.
func (q *Queue) StartIsSafe(id protocol.AttemptID) bool { return id <= q.lastSafeStart }
