package commit

import (
	"errors"
	"io"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
)

var errDisk = errors.New("the disk fails")

// worker records what it is told.
type worker struct {
	links.Conn
	told []string
}

func (w *worker) Send(message links.Message) {
	if message.Order.Stop != 0 {
		w.told = append(w.told, "stop")
	} else {
		w.told = append(w.told, "other")
	}
}
func (w *worker) Acknowledge(protocol.AttemptID) { w.told = append(w.told, "ack") }
func (w *worker) Flush()                         {}
func (w *worker) Close()                         {}

// answer records how it was let go.
type answer struct{ maySkip, finished, safe bool }

func (a *answer) Finish(safe bool) {
	if !a.finished {
		a.finished, a.safe = true, safe
	}
}
func (a *answer) Finished() bool                     { return a.finished }
func (a *answer) MaySkipCommit(*health.Trouble) bool { return a.maySkip }

// rig is a queue with one worker, and a clock that the test moves.
type rig struct {
	*Queue
	worker  *worker
	dials   uint64
	now     time.Time
	trouble *health.Trouble
}

func newRig(mode Mode) *rig {
	state := core.New(explain.Describe)
	state.Begin(1, false, nil)
	table := links.NewTable(state, links.Config{
		Log: log.New(io.Discard, "", 0), MaxWorkers: 1, Joined: func(*protocol.Hello) {},
	})
	r := &rig{Queue: New(mode, state, table), now: time.Now()}
	r.dial()
	return r
}

func (r *rig) dial() {
	r.dials++
	r.worker = &worker{}
	identity := protocol.Identity{Token: "a", Host: "a", Size: placement.Size{CPUs: 1}}
	r.links.Join(links.New(r.worker), &protocol.Hello{Identity: identity, Dial: r.dials}, nil)
}

// add gathers a record, with some promises to the worker.
func (r *rig) add(record core.Record, orders ...protocol.Order) {
	effects := core.Effects{Records: []core.Record{record}}
	for _, order := range orders {
		effects.Promises = append(effects.Promises, core.Addressed{Worker: 1, Order: order})
	}
	r.Add(&effects)
}

func (r *rig) hold(maySkip bool) *answer {
	a := &answer{maySkip: maySkip}
	r.Hold(a)
	return a
}

func (r *rig) next() *Batch {
	batch, _ := r.Next(r.now, 0, r.trouble)
	return batch
}

func (r *rig) expectTold(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(r.worker.told, want) {
		t.Fatalf("the worker was told %q, and not %q", r.worker.told, want)
	}
}

func zeroBehind[T any](*T) *T { return new(T) }

func endOfAttempt() (record core.Record) {
	record.Ended = zeroBehind(record.Ended)
	return record
}

func TestNothingIsToldBeforeItsOwnBatchIsSafe(t *testing.T) {
	r := newRig(Journaled)
	r.add(core.Record{}, protocol.Order{Ack: 1}, protocol.Order{Stop: 2})
	first := r.hold(false)
	if r.next() == nil {
		t.Fatal("nothing is written")
	}
	r.add(core.Record{}, protocol.Order{Ack: 3})
	second := r.hold(false)
	if r.next() != nil || first.finished || r.AllSafe() {
		t.Fatal("the queue has not waited for the first write")
	}
	r.expectTold(t)

	r.Wrote(nil, r.now)
	r.expectTold(t, "stop", "ack")
	if !first.safe || second.finished {
		t.Fatalf("after the first write, the answers are %+v and %+v", first, second)
	}
	r.next()
	r.Wrote(nil, r.now)
	r.expectTold(t, "stop", "ack", "ack")
	if !second.safe || !r.AllSafe() {
		t.Errorf("after the second write, the answer is %+v", second)
	}
}

func TestAResultThatNoClientAwaitsIsWrittenAtTheNextTick(t *testing.T) {
	r := newRig(Journaled)
	r.add(endOfAttempt(), protocol.Order{Ack: 1})
	if r.next() != nil {
		t.Fatal("one result has caused a sync")
	}
	r.Hurry()
	if r.next() == nil {
		t.Error("the tick has not caused a sync")
	}
}

func TestAPromiseNeverReachesALaterLink(t *testing.T) {
	r := newRig(Journaled)
	r.add(core.Record{}, protocol.Order{Stop: 1}, protocol.Order{Ack: 2})
	r.next()
	r.dial()
	r.Wrote(nil, r.now)
	r.expectTold(t)
}

func TestABatchThatFailsIsTriedAgainEverMoreRarely(t *testing.T) {
	r := newRig(Journaled)
	r.add(core.Record{}, protocol.Order{Ack: 1})
	batch := r.next()
	for _, delay := range []time.Duration{firstRetryDelay, 2 * firstRetryDelay} {
		r.Wrote(errDisk, r.now)
		r.now = r.now.Add(delay - 1)
		if r.next() != nil || r.Symptoms(0).Failure == nil {
			t.Fatalf("the failure is forgotten before %s", delay)
		}
		r.now = r.now.Add(1)
		if r.next() != batch || !batch.Retried {
			t.Fatalf("the batch is not tried again after %s", delay)
		}
	}
	r.expectTold(t)
	r.Wrote(nil, r.now)
	r.expectTold(t, "ack")
}

func TestAStalledDiskHoldsBackNeitherViewsNorStops(t *testing.T) {
	r := newRig(Journaled)
	r.add(core.Record{}, protocol.Order{Ack: 1}, protocol.Order{Stop: 2}, protocol.Order{Welcome: &protocol.Welcome{}})
	view, submission := r.hold(true), r.hold(false)
	r.next()
	r.trouble = &health.Trouble{}
	r.trouble.Stalled = true
	r.next()
	r.next()
	r.expectTold(t, "stop")
	if !view.finished || view.safe || submission.finished {
		t.Errorf("the view is %+v, and the submission %+v", view, submission)
	}
	r.Wrote(nil, r.now)
	r.expectTold(t, "stop", "stop", "other", "ack")
}

func TestAPurgedJournalBeginsAnewFromASnapshot(t *testing.T) {
	r := newRig(Journaled)
	r.add(core.Record{})
	batch := r.next()
	batch.Purged = true
	r.Wrote(errDisk, r.now)
	r.add(core.Record{})
	r.RetryNow()
	if r.next() != batch || batch.Restart == nil || batch.Records.Bytes() != nil {
		t.Fatalf("the retry is %+v", batch)
	}
	r.Wrote(nil, r.now)
	if !r.AllSafe() {
		t.Error("records that the snapshot holds are to be written again")
	}
}

func TestWithNoJournalNothingWaitsAndMuchOutputIsStillWritten(t *testing.T) {
	r := newRig(Ephemeral)
	r.add(core.Record{}, protocol.Order{Ack: 1})
	a := r.hold(false)
	batch, _ := r.Next(r.now, worthWriting, nil)
	r.expectTold(t, "ack")
	if !a.safe || batch == nil || batch.Records.Bytes() != nil {
		t.Errorf("the answer is %+v, and the write %+v", a, batch)
	}
}

func TestOneCompactionRunsAtATimeAndAFailedOneWaits(t *testing.T) {
	r := newRig(Journaled)
	r.Compaction.Growth = 1 << 30
	if batch := r.next(); batch == nil || batch.Snapshot == nil {
		t.Fatal("a long journal is not compacted")
	}
	r.Wrote(nil, r.now)
	r.Compaction.Requested = true
	if r.next() != nil {
		t.Fatal("a second compaction has started during the first")
	}
	r.Compaction.End(errDisk, r.now)
	if r.next() != nil {
		t.Fatal("a compaction that failed is repeated at once")
	}
	r.now = r.now.Add(failedCompactionDelay)
	if batch := r.next(); batch == nil || batch.Snapshot == nil {
		t.Error("a compaction that failed is never repeated")
	}
}
