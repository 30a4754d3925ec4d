package reactor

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
	"github.com/sortie-hpc/sortie/internal/task"
)

var errFull = errors.New("no space")

type noStore struct{}

func (noStore) AppendOutput(task.JobID, []byte) protocol.Ref    { return 1 }
func (noStore) AppendArguments(task.JobID, []byte) protocol.Ref { return 1 }
func (noStore) Backlog() int                                    { return 0 }
func (noStore) NoteEffects(core.Effects)                        {}
func (noStore) EndJob(task.JobID)                               {}

// connection records what a worker is told.
type connection struct {
	links.Conn
	link    *links.Link
	told    []string
	started []protocol.Held
	closed  bool
}

func (c *connection) Send(message links.Message) {
	switch order := message.Order; {
	case order.Welcome != nil:
		c.told = append(c.told, "welcome")
	case order.Start != nil:
		c.told = append(c.told, "start")
		c.started = append(c.started, order.Start.Held)
	}
}
func (c *connection) Acknowledge(protocol.AttemptID) { c.told = append(c.told, "ack") }
func (c *connection) Flush()                         {}
func (c *connection) Close()                         { c.closed = true }
func (c *connection) Active() bool                   { return true }

func (c *connection) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(c.told, want) {
		t.Fatalf("the worker was told %q, and not %q", c.told, want)
	}
}

// rig is a reactor with one task, and a disk that the test works.
type rig struct {
	*Reactor
	dials uint64
}

func newRig(t *testing.T) *rig {
	r := &rig{Reactor: New(core.New(explain.Describe), Config{
		Epoch: 1, Began: time.Now(), Store: noStore{},
		Links:  links.Config{Log: log.New(io.Discard, "", 0), MaxWorkers: 1, Joined: func(*protocol.Hello) {}},
		Health: health.Config{IsFull: func(err error) bool { return err != nil }, Announce: func(string) {}},
	})}
	r.Advance(time.Now())
	r.Core.Begin(1, false, r.Attempts)
	_, err := r.Core.Jobs.Submit(&task.Submission{
		Client: "client", Job: &task.Job{},
		Steps:   []task.Step{{Source: task.Array, Argv: []string{"work"}, LostRetries: 1}},
		Batches: []task.Batch{{Range: task.Range{{Step: 1, Count: 1}}, Needs: []task.Needs{{CPUs: 1}}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) dial(held ...protocol.Held) *connection {
	c := &connection{}
	c.link = links.New(c)
	r.dials++
	identity := protocol.Identity{Token: "a", Host: "a", Size: placement.Size{CPUs: 1}}
	r.send(c, &protocol.FromWorker{Hello: &protocol.Hello{Identity: identity, Dial: r.dials, Held: held}})
	return c
}

func (r *rig) send(c *connection, frame *protocol.FromWorker) {
	r.Receive(links.Arrival{Link: c.link, Frame: frame})
}

// run takes turns, with writes that succeed at once, until nothing is left to do.
func (r *rig) run() {
	for more := true; more; {
		more = r.Settle()
		batch, released := r.NextWrite(r.now)
		if batch != nil {
			r.Wrote(nil, nil)
		}
		more = more || released || batch != nil
	}
}

func reportOf(held protocol.Held, values ...task.Value) *protocol.FromWorker {
	report := protocol.Report{Attempt: held.Attempt, Product: protocol.Product{Values: values}}
	return &protocol.FromWorker{Reports: []protocol.Report{report}}
}

func TestAJobsEndIsAcknowledgedAndSafeOnlyAfterItsCommit(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	r.run()
	r.send(c, reportOf(c.started[0]))
	r.Settle()
	r.NextWrite(r.now)
	c.expect(t, "welcome", "start")
	if !r.Core.View.Over(1) || r.Commits.EndIsSafe(1) {
		t.Fatal("the job has not ended, or its end counts as safe already")
	}
	r.Wrote(nil, nil)
	c.expect(t, "welcome", "start", "ack")
	if !r.Commits.EndIsSafe(1) {
		t.Error("the end does not count as safe")
	}
}

func TestTwoHellosInOneTurnGetOneWelcomeEach(t *testing.T) {
	r := newRig(t)
	first, second := r.dial(), r.dial()
	r.run()
	first.expect(t, "welcome")
	second.expect(t, "welcome", "start")
}

func TestFramesOnAReplacedLinkAndWhileQuittingAreIgnored(t *testing.T) {
	r := newRig(t)
	old := r.dial()
	r.run()
	held := old.started[0]
	current := r.dial(held)
	r.send(old, reportOf(held))
	r.Quitting = true
	r.send(current, reportOf(held))
	if r.Core.View.Over(1) {
		t.Error("a report was taken")
	}
}

func TestAServerQuitsOnceAllIsSafeOrTheDiskIsBlocked(t *testing.T) {
	for _, failure := range []error{nil, errFull} {
		r := newRig(t)
		r.Quitting = true
		r.Settle()
		r.NextWrite(r.now)
		if r.MayQuit() {
			t.Fatal("the server may quit during a write")
		}
		r.Wrote(failure, failure)
		if !r.MayQuit() {
			t.Errorf("the server may not quit after a write with the error %v", failure)
		}
	}
}

func TestAValueThatFoundNoSpaceIsAskedForAgainOnceThereIsSome(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	r.run()
	unstored := []links.Unstored{{Blob: "big", Size: 1 << 20, Failure: errFull}}
	r.Receive(links.Arrival{Link: c.link, Frame: reportOf(c.started[0], task.Value{Blob: "big"}), Unstored: unstored})
	r.Tick()
	if r.Core.View.Over(1) || r.HasSpace() || c.closed {
		t.Fatal("the full disk is ignored")
	}
	probe := r.Disk.NextProbe(r.now.Add(time.Second))
	probe.Passed = probe.Bytes == 1<<20
	r.Disk.EndProbe(probe, r.now)
	r.Tick()
	if !r.HasSpace() || !c.closed {
		t.Errorf("after the probe %+v, the worker is not made to send its value again", probe)
	}
}
