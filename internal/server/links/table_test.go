package links

import (
	"io"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// recorder is a connection that keeps what it is given.
type recorder struct {
	Conn
	sent    []Message
	flushes int
	closed  bool
}

func (r *recorder) Send(message Message)           { r.sent = append(r.sent, message) }
func (r *recorder) Acknowledge(protocol.AttemptID) {}
func (r *recorder) Flush()                         { r.flushes++ }
func (r *recorder) Close()                         { r.closed = true }

func newTable(maxWorkers int) *Table {
	state := core.New(explain.Describe)
	state.Begin(1, false, nil)
	table := NewTable(state, Config{
		Log: log.New(io.Discard, "", 0), MaxWorkers: maxWorkers, Joined: func(*protocol.Hello) {}, Dismissed: func() {},
	})
	table.OnStart = func(*Link, protocol.AttemptID) {}
	return table
}

func dial(table *Table, token string, number uint64, jobs ...task.JobID) (*Link, *recorder) {
	conn := &recorder{}
	l := New(conn)
	identity := protocol.Identity{Token: token, Host: token, Size: placement.Size{CPUs: 1}}
	table.Join(l, &protocol.Hello{Identity: identity, Dial: number}, jobs)
	return l, conn
}

func startOf(l *Link, job task.JobID) *core.Addressed {
	start := &protocol.Assignment{Held: protocol.Held{Task: task.ID{Job: job}}}
	return &core.Addressed{Worker: l.Worker, Order: protocol.Order{Start: start}}
}

func TestOnlyAWorkersLatestDialIsCurrent(t *testing.T) {
	table := newTable(1)
	first, firstConn := dial(table, "a", 1)
	third, _ := dial(table, "a", 3)
	_, lateConn := dial(table, "a", 2)
	table.Closed(first)
	if table.Of(first.Worker) != third || !firstConn.closed || !lateConn.closed {
		t.Errorf("the current link is %p of %p, %p; closed: %t, %t",
			table.Of(first.Worker), first, third, firstConn.closed, lateConn.closed)
	}
	table.Closed(third)
	if table.Len() != 0 {
		t.Error("a closed link is still current")
	}
}

func TestAWorkerBeyondTheLimitIsRefusedAndTheUserIsTold(t *testing.T) {
	table := newTable(1)
	first, _ := dial(table, "a", 1)
	if table.Notices() != nil {
		t.Error("there is a notice before any refusal")
	}
	_, conn := dial(table, "b", 1)
	if table.Len() != 1 || !strings.Contains(conn.sent[0].Other.Refusal, "ulimit") || table.Notices() == nil {
		t.Errorf("the second worker got %+v, and the user %q", conn.sent[0].Other, table.Notices())
	}
	table.Closed(first)
	if table.Notices() != nil {
		t.Error("the notice stays when there is room again")
	}
}

func TestAJobIsReleasedOnlyWhereSomethingIsKeptForIt(t *testing.T) {
	table := newTable(3)
	used, usedConn := dial(table, "a", 1)
	_, otherConn := dial(table, "b", 1)
	table.Deliver(used, startOf(used, 7))
	table.Release(7)
	table.Release(7)
	if len(usedConn.sent) != 2 || usedConn.sent[1].Other.Release[0] != 7 || otherConn.sent != nil {
		t.Errorf("the workers got %+v and %+v", usedConn.sent, otherConn.sent)
	}
	if _, conn := dial(table, "c", 1, 7); len(conn.sent) != 1 || conn.sent[0].Other.Release[0] != 7 {
		t.Errorf("a worker that was away when the job ended got %+v", conn.sent)
	}
}

func TestAnAcknowledgementGetsItsOwnFrameOnlyWhenNoOtherIsLikely(t *testing.T) {
	table := newTable(1)
	l, conn := dial(table, "a", 1)
	table.Deliver(l, startOf(l, 7))
	l.Acknowledge(1)
	if conn.flushes != 0 {
		t.Error("a worker with a job got a frame for one acknowledgement")
	}
	table.Deliver(l, &core.Addressed{Worker: l.Worker, Order: protocol.Order{Leave: true}})
	l.Acknowledge(2)
	if conn.flushes != 1 {
		t.Error("a worker that is leaving has to wait for its acknowledgement")
	}
}

func TestOnlyLinksThatLostDataAreClosedForAResend(t *testing.T) {
	table := newTable(2)
	lossy, lossyConn := dial(table, "a", 1)
	_, soundConn := dial(table, "b", 1)
	lossy.MustResend = true
	table.RequestResends()
	if !lossyConn.closed || soundConn.closed || table.Of(lossy.Worker) != nil {
		t.Errorf("closed: %t and %t", lossyConn.closed, soundConn.closed)
	}
}

func TestManyWatchersCostAWorkerOneMessageInHalfALease(t *testing.T) {
	l, conn := dial(newTable(1), "a", 1)
	first := time.Now()
	for seconds := range time.Duration(15) {
		if began := l.KeepSampling(first.Add(seconds * time.Second)); began != first {
			t.Fatalf("after %d s the sampling began at %v", seconds, began)
		}
	}
	if len(conn.sent) != 2 {
		t.Errorf("the worker got %d messages", len(conn.sent))
	}
}
