package conn

import (
	"bytes"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

var hello = &protocol.FromWorker{Hello: &protocol.Hello{}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig plays both the worker and the server's loop around one connection.
type rig struct {
	*Host
	t        *testing.T
	blocked  atomic.Bool
	worker   net.Conn
	arrivals chan links.Arrival
}

func newRig(t *testing.T) *rig {
	logger := log.New(io.Discard, "", 0)
	files := storage.New(clusterdir.Dir(t.TempDir()), true, logger)
	must(t, files.Replay(core.New(explain.Describe), 1))
	r := &rig{t: t, arrivals: make(chan links.Arrival, 8)}
	r.Host = &Host{Files: files, DiskBlocked: r.blocked.Load, Log: logger}
	return r
}

func (r *rig) arrive(a links.Arrival) { r.arrivals <- a }

// connect returns once the worker has had the greeting.
func (r *rig) connect() {
	ours, theirs := net.Pipe()
	r.worker = theirs
	r.t.Cleanup(func() { _ = theirs.Close() })
	go r.Serve(ours, r.arrive)
	must(r.t, wire.ReadFrame(r.worker, &protocol.Greeting{}))
}

func (r *rig) send(frame *protocol.FromWorker) links.Arrival {
	must(r.t, wire.WriteFrame(r.worker, frame))
	return <-r.arrivals
}

func (r *rig) receive() (frame protocol.ToWorker) {
	must(r.t, wire.ReadFrame(r.worker, &frame))
	return frame
}

func TestAConnectionThatDoesNotBeginWithAHelloIsEnded(t *testing.T) {
	r := newRig(t)
	r.connect()
	if a := r.send(&protocol.FromWorker{Leaving: true}); a.Frame != nil {
		t.Errorf("the loop got %+v", a.Frame)
	}
}

func TestAStepIsSentOnceUntilItsJobIsReleased(t *testing.T) {
	r := newRig(t)
	r.connect()
	l := r.send(hello).Link
	function := task.Value{Stored: uint64(r.Files.AppendArguments(1, []byte("function")))}
	step := &task.Step{Function: function}
	start := func() *protocol.Assignment {
		assignment := &protocol.Assignment{Held: protocol.Held{Task: task.ID{Job: 1}}, Job: &task.Job{}, Step: step}
		l.Conn.Send(links.Message{Order: protocol.Order{Start: assignment}})
		return r.receive().Orders[0].Start
	}
	if first := start(); first.Job == nil || string(first.Step.Function.Data) != "function" {
		t.Errorf("the first assignment is %+v", first)
	}
	if second := start(); second.Job != nil || second.Step != nil {
		t.Errorf("the second assignment is %+v", second)
	}
	l.Send(&protocol.ToWorker{Release: []task.JobID{1}})
	r.receive()
	if third := start(); third.Job == nil || string(third.Step.Function.Data) != "function" {
		t.Errorf("after the release, the assignment is %+v", third)
	}
}

func TestMessagesKeepTheirOrderAndAcknowledgementsComeLast(t *testing.T) {
	r := newRig(t)
	ours, theirs := net.Pipe()
	defer theirs.Close()
	r.worker = theirs
	c := newConn(ours)
	c.Acknowledge(9)
	c.Send(links.Message{Order: protocol.Order{Stop: 1}})
	c.Send(links.Message{Other: &protocol.ToWorker{Release: []task.JobID{2}}})
	c.Send(links.Message{Order: protocol.Order{Stop: 3}})
	c.Send(links.Message{Encoded: wire.AppendFrame(nil, &protocol.ToWorker{Refusal: "shared"})})
	if stops := c.queuedStops(); len(stops) != 2 {
		t.Errorf("a heartbeat would carry %+v", stops)
	}
	go newSender(c, r.Host).run()
	defer c.Close()

	if f := r.receive(); len(f.Orders) != 1 || f.Orders[0].Stop != 1 || len(f.Release) != 1 {
		t.Errorf("the first frame is %+v", f)
	}
	if f := r.receive(); len(f.Orders) != 1 || f.Orders[0].Stop != 3 {
		t.Errorf("the second frame is %+v", f)
	}
	if f := r.receive(); f.Refusal != "shared" {
		t.Errorf("the third frame is %+v", f)
	}
	if f := r.receive(); len(f.Orders) != 1 || f.Orders[0].Ack != 9 {
		t.Errorf("the last frame is %+v", f)
	}
}

func pieceOf(blob string, offset, size int64, last bool) *protocol.FromWorker {
	piece := protocol.Piece{Job: 1, Blob: blob, Offset: offset, Data: []byte("data"), Size: size, Last: last}
	return &protocol.FromWorker{Pieces: []protocol.Piece{piece}}
}

func TestAValueIsEitherStoredWholeOrReportedAsMissing(t *testing.T) {
	r := newRig(t)
	r.connect()
	r.send(hello)
	r.send(pieceOf("whole", 0, 8, false))
	if a := r.send(pieceOf("whole", 4, 8, true)); a.Unstored != nil || !r.Files.Blobs.Has(1, "whole") {
		t.Errorf("a value was not stored: %+v", a.Unstored)
	}
	if a := r.send(pieceOf("huge", 0, 1<<60, false)); len(a.Unstored) != 1 || a.Unstored[0].Fatal == nil {
		t.Errorf("a value larger than the disk gave %+v", a.Unstored)
	}

	r.send(pieceOf("torn", 0, 12, false))
	r.blocked.Store(true)
	r.send(pieceOf("torn", 4, 12, false))
	r.blocked.Store(false)
	if a := r.send(pieceOf("torn", 8, 12, true)); len(a.Unstored) != 1 || r.Files.Blobs.Has(1, "torn") {
		t.Errorf("a value with a piece missing gave %+v", a.Unstored)
	}
}

func TestSavedResultsAreReadLikeAConnectionAndATornFileIsAnError(t *testing.T) {
	r := newRig(t)
	var saved bytes.Buffer
	must(t, wire.WriteFrame(&saved, &protocol.Greeting{Protocol: protocol.Version}))
	must(t, wire.WriteFrame(&saved, hello))
	must(t, wire.WriteFrame(&saved, &protocol.FromWorker{Reports: []protocol.Report{{Attempt: 1}}}))
	path := filepath.Join(t.TempDir(), "results")
	for cut, wantFrames := range []int{2, 1} {
		must(t, os.WriteFile(path, saved.Bytes()[:saved.Len()-cut], 0o600))
		_, err := r.ReadSaved(path, r.arrive)
		frames := 0
		for (<-r.arrivals).Frame != nil {
			frames++
		}
		if frames != wantFrames || (err != nil) != (cut > 0) {
			t.Errorf("with %d bytes cut off, %d frames came, and the error %v", cut, frames, err)
		}
	}
}
