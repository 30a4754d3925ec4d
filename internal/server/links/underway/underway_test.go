package underway

import (
	"bytes"
	"errors"
	"io"
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// worker records what it is sent.
type worker struct {
	links.Conn
	link *links.Link
	sent []links.Message
}

func (w *worker) Send(message links.Message) { w.sent = append(w.sent, message) }

// rig is one running attempt, with a part on each of some workers. It is also the attempt's store.
type rig struct {
	*Attempts
	workers []*worker
	attempt protocol.AttemptID
	history [][]byte
	backlog int
}

func (r *rig) AppendOutput(_ task.JobID, entry []byte) protocol.Ref {
	r.history = append(r.history, bytes.Clone(entry))
	return protocol.Ref(len(r.history))
}
func (r *rig) AppendArguments(task.JobID, []byte) protocol.Ref { return 0 }
func (r *rig) Backlog() int                                    { return r.backlog }

func newRig(t *testing.T, hosts ...string) *rig {
	r, state := &rig{}, core.New(explain.Describe)
	table := links.NewTable(state, links.Config{
		Log: log.New(io.Discard, "", 0), MaxWorkers: len(hosts), Joined: func(*protocol.Hello) {},
	})
	isFull := func(err error) bool { return err != nil }
	watched := health.Core{HasEnded: func(task.ID) bool { return false }, SetStorage: state.SetStorage}
	disk := health.New(watched, health.Config{IsFull: isFull, Announce: func(string) {}})
	r.Attempts = New(Config{Core: state, Links: table, Disk: disk, Store: r, AppendFrame: codec.Append})
	state.Begin(1, false, r.Attempts)
	for _, host := range hosts {
		w := &worker{}
		w.link = links.New(w)
		identity := protocol.Identity{Token: host, Host: host, Size: placement.Size{CPUs: 1}}
		table.Join(w.link, &protocol.Hello{Identity: identity}, nil)
		r.workers = append(r.workers, w)
	}
	needs := task.Needs{CPUs: 1}
	if len(hosts) > 1 {
		needs.Ranks = len(hosts)
	}
	_, err := state.Jobs.Submit(&task.Submission{
		Client: "client", Job: &task.Job{}, Steps: []task.Step{{Source: task.Array, Argv: []string{"work"}}},
		Batches: []task.Batch{{Range: task.Range{{Step: 1, Count: 1}}, Needs: []task.Needs{needs}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	state.Committed(state.Effects().Mark)
	state.Place()
	r.attempt = r.view().Attempt
	if r.attempt == 0 {
		t.Fatal("the task has not started")
	}
	return r
}

func (r *rig) view() core.TaskView { return r.config.Core.Status.Task(task.ID{Job: 1}) }

func (r *rig) print(text string) {
	r.TakeChunk(r.workers[0].link, &protocol.Chunk{Attempt: r.attempt, Data: []byte(text)})
}

func (r *rig) report(rest string, values ...task.Value) {
	product := protocol.Product{Stdout: protocol.Stream{Rest: []byte(rest)}, Values: values}
	r.TakeReport(r.workers[0].link, &protocol.Report{Attempt: r.attempt, Product: product})
}

// blockDisk makes the server drop output.
func (r *rig) blockDisk() {
	r.backlog = health.FullBacklog + 1
	r.config.Disk.Update(health.Symptoms{Failure: errors.New("no space")}, time.Now())
}

// outcome returns the task's state, its last attempt, and that attempt's stdout.
func (r *rig) outcome(t *testing.T) (task.State, core.Past, string) {
	t.Helper()
	var past core.Past
	if !r.view().State.Final() {
		t.Fatal("the task has not ended")
	}
	if err := codec.Decode(r.history[r.view().Last-1], &past); err != nil {
		t.Fatal(err)
	}
	var output []byte
	for _, chunk := range past.Products[0].Stdout.Chunks {
		output = append(output, r.history[chunk.Ref-1]...)
	}
	return r.view().State, past, string(output) + string(past.Products[0].Stdout.Rest)
}

func TestOutputThatComesAgainInOtherChunksIsStoredOnce(t *testing.T) {
	r := newRig(t, "a")
	r.print("one ")
	r.print("two ")
	r.Rejoin(r.workers[0].link, r.attempt)
	r.print("one two three ")
	r.Rejoin(r.workers[0].link, r.attempt)
	r.print("on")
	r.report("e two three four")
	if state, _, output := r.outcome(t); state != task.Done || output != "one two three four" {
		t.Errorf("the task is %s, with the output %q", state, output)
	}
	if len(r.running) != 0 {
		t.Error("something of the attempt is still held")
	}
}

func TestAReportWaitsUntilDroppedOutputHasComeAgain(t *testing.T) {
	r := newRig(t, "a")
	r.print("one ")
	r.blockDisk()
	r.print("two ")
	r.backlog = 0
	r.print("three ")
	r.report("four")
	r.EndCanceled()
	if r.view().State != task.Running || !r.workers[0].link.MustResend {
		t.Fatalf("with output missing, the task is %s", r.view().State)
	}
	r.Rejoin(r.workers[0].link, r.attempt)
	r.print("one two three ")
	r.report("four")
	if state, _, output := r.outcome(t); state != task.Done || output != "one two three four" {
		t.Errorf("the task is %s, with the output %q", state, output)
	}
}

func TestACancelEndsAPostponedAttemptAndMarksTheHoleInItsOutput(t *testing.T) {
	r := newRig(t, "a")
	r.blockDisk()
	r.print("dropped")
	r.report("the end")
	if err := r.config.Core.Jobs.Cancel(1, api.Cancel{}); err != nil {
		t.Fatal(err)
	}
	r.EndCanceled()
	state, _, output := r.outcome(t)
	if state != task.Canceled || !strings.Contains(output, "is missing here") || !strings.HasSuffix(output, "the end") {
		t.Errorf("the task is %s, with the output %q", state, output)
	}
}

func TestAValueThatWasNotStoredIsNeverASuccess(t *testing.T) {
	r := newRig(t, "a")
	unstored := r.workers[0].link.Unstored
	unstored["big"] = links.Unstored{Blob: "big"}
	r.report("", task.Value{Blob: "big"})
	if r.view().State != task.Running {
		t.Fatalf("with its value missing, the task is %s", r.view().State)
	}
	unstored["big"] = links.Unstored{Blob: "big", Fatal: &task.Ending{Cause: task.Exited, Reason: "too large"}}
	r.report("", task.Value{Blob: "big"})
	if state, past, _ := r.outcome(t); state != task.Failed || past.Ending.Reason != "too large" {
		t.Errorf("the task is %s, and ended with %+v", state, past.Ending)
	}
}

func TestLiveOutputLeavesMemoryOnceItIsReadButForItsTail(t *testing.T) {
	r := newRig(t, "a")
	w := r.workers[0]
	for range 3 {
		r.TakeChunk(w.link, &protocol.Chunk{Attempt: r.attempt, Data: make([]byte, liveTail), BeyondLog: true})
	}
	r.NoteRead(r.attempt, []int64{3 * liveTail})
	chunks := r.Streams(r.attempt)[0].Chunks
	if len(chunks) != 2 || !chunks[0].IsGap() || chunks[0].Size != 2*liveTail || r.history != nil {
		t.Errorf("there are %d chunks, and %d are stored", len(chunks), len(r.history))
	}
	if len(w.sent) != 1 || w.sent[0].Other.OutputRead[0].Offsets != [2]int64{2 * liveTail, 0} {
		t.Errorf("the worker got %+v", w.sent)
	}
	r.report("")
	if !slices.ContainsFunc(r.history, func(entry []byte) bool { return len(entry) == liveTail }) {
		t.Error("the tail was not stored")
	}
}

func TestABarrierIsReleasedToEveryPartAndAgainToOneThatWasAway(t *testing.T) {
	r := newRig(t, "a", "b")
	entered := protocol.Signal{Attempt: r.attempt, Parts: 2, Signal: barrier.Signal{Kind: barrier.Entered, Round: 1}}
	a, b := r.workers[0], r.workers[1]
	r.TakeSignal(a.link, entered)
	if a.sent != nil {
		t.Fatal("the barrier was released early")
	}
	r.TakeSignal(b.link, entered)
	if len(a.sent) != 1 || len(b.sent) != 1 || &a.sent[0].Encoded[0] != &b.sent[0].Encoded[0] {
		t.Fatalf("the workers do not share one frame: %+v and %+v", a.sent, b.sent)
	}
	r.Rejoin(b.link, r.attempt)
	if len(b.sent) != 2 || b.sent[1].Other.Signals[0].Signal.Kind != barrier.Released {
		t.Errorf("after it rejoined, the worker got %+v", b.sent[1:])
	}
}
