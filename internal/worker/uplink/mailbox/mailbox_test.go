package mailbox

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// printed is an attempt's stdout.
type printed struct {
	text  string
	fault error
}

func (p *printed) Size(stream int) int64 { return int64(len(p.text) * (1 - stream)) }
func (p *printed) PastLog() bool         { return false }

func (p *printed) Read(stream int, offset int64, limit int) (protocol.Chunk, error) {
	end := min(offset+int64(limit), p.Size(stream))
	return protocol.Chunk{Data: []byte(p.text[offset:end])}, p.fault
}

type removedValue struct{}

func (removedValue) ReadPiece(int64, []byte) (protocol.Piece, error) {
	return protocol.Piece{}, fs.ErrNotExist
}

func hold(m *Mailbox, id protocol.AttemptID, output Output) *Entry {
	e := &Entry{Held: protocol.Held{Attempt: id}, Output: output}
	m.Hold(e)
	return e
}

func finish(m *Mailbox, e *Entry, values ...Value) {
	m.Report(e, &protocol.Report{Attempt: e.Held.Attempt}, values)
}

func flush(c *Connection, records ...protocol.Records) (frames []protocol.FromWorker) {
	for ; c.Take(records); records = nil {
		_ = c.Write(func(frame *protocol.FromWorker) error {
			frames = append(frames, *frame)
			return nil
		})
	}
	return frames
}

func TestAReportIsSentOnEachConnectionUntilItIsAcknowledged(t *testing.T) {
	m := New(protocol.Identity{})
	e := hold(m, 7, &printed{text: "hello\n"})
	finish(m, e)
	for dial := range uint64(2) {
		frame := flush(m.Connect(nil))[0]
		if frame.Hello.Dial != dial+1 || len(frame.Hello.Held) != 1 || len(frame.Reports) != 1 {
			t.Fatalf("connection %d began with %+v", dial+1, frame)
		}
		if text := string(frame.Reports[0].Product.Stdout.Rest); text != "hello\n" {
			t.Errorf("the report holds %q", text)
		}
		m.Disconnect()
	}
	m.Drop(e)
	if frame := flush(m.Connect(nil))[0]; frame.Hello.Held != nil || frame.Reports != nil {
		t.Errorf("after the acknowledgement: %+v", frame)
	}
}

func TestANewConnectionRepeatsStateAndNotAnswers(t *testing.T) {
	m := New(protocol.Identity{})
	m.Ready(hold(m, 2, nil), task.Endpoint{Port: 80})
	m.SetBarrier(hold(m, 1, nil), []protocol.Signal{{World: 5}})
	m.GiveBack(hold(m, 3, nil))
	m.Signal(protocol.Signal{Attempt: 1})
	m.SetUnkillable([]protocol.Unkillable{{PID: 9}})
	m.Leave()
	frame := flush(m.Connect(nil))[0]
	if held := frame.Hello.Held; len(held) != 2 || held[0].Attempt != 1 || held[1].Attempt != 2 {
		t.Errorf("the hello lists %+v", held)
	}
	if !frame.Leaving || len(frame.Ready) != 1 || len(*frame.Unkillable) != 1 {
		t.Errorf("something is missing from %+v", frame)
	}
	if frame.Recalled != nil || len(frame.Signals) != 1 || frame.Signals[0].World != 5 {
		t.Errorf("old answers were sent: %+v", frame)
	}
}

func TestLongOutputArrivesWholeAndHoldsUpNoOtherReport(t *testing.T) {
	m := New(protocol.Identity{})
	text := strings.Repeat("a line of output\n", frameBudget/4)
	finish(m, hold(m, 1, &printed{text: text}))
	finish(m, hold(m, 2, nil))
	var got []byte
	var order []protocol.AttemptID
	for _, frame := range flush(m.Connect(nil)) {
		for _, chunk := range frame.Chunks {
			got = append(got, chunk.Data...)
			if got[len(got)-1] != '\n' {
				t.Error("a chunk ends within a line")
			}
		}
		for _, report := range frame.Reports {
			got = append(got, report.Product.Stdout.Rest...)
			order = append(order, report.Attempt)
		}
	}
	if string(got) != text || !slices.Equal(order, []protocol.AttemptID{2, 1}) {
		t.Errorf("got %d of %d bytes, and reports in the order %v", len(got), len(text), order)
	}
}

func TestOutputThatWasStreamedIsNotRepeatedInTheReport(t *testing.T) {
	m := New(protocol.Identity{})
	c := m.Connect(nil)
	output := &printed{text: "first\n"}
	e := hold(m, 1, output)
	if _, delay := m.Printed(e, 6); delay == 0 || flush(c)[0].Chunks != nil {
		t.Fatal("new output did not wait")
	}
	m.StreamDue(e)
	early := flush(c)[0].Chunks[0].Data
	output.text += "last\n"
	finish(m, e)
	if rest := flush(c)[0].Reports[0].Product.Stdout.Rest; string(early) != "first\n" || string(rest) != "last\n" {
		t.Errorf("got %q and then %q", early, rest)
	}
}

func TestWhatTheNodeHasLostIsNoSuccess(t *testing.T) {
	m := New(protocol.Identity{})
	finish(m, hold(m, 1, &printed{text: "text", fault: errors.New("bad disk")}))
	finish(m, hold(m, 2, nil), removedValue{})
	reports := flush(m.Connect(nil))[0].Reports
	if reports[0].Ending.Cause != task.Exited || reports[1].Ending.Cause != task.Interrupted {
		t.Errorf("got %+v", reports)
	}
}

func TestManyRecordsAreCutIntoFramesBehindTheHello(t *testing.T) {
	m := New(protocol.Identity{})
	finish(m, hold(m, 1, nil))
	half := protocol.Records{Batch: api.Records{Data: [][]byte{make([]byte, frameBudget/2)}}}
	frames := flush(m.Connect(nil), half, half, half)
	if len(frames) != 2 {
		t.Fatalf("got %d frames", len(frames))
	}
	if first := frames[0]; first.Hello == nil || len(first.Records) != 2 || first.Reports != nil {
		t.Errorf("the first frame has %d batches and %d reports", len(first.Records), len(first.Reports))
	}
	if last := frames[1]; last.Hello != nil || len(last.Records) != 1 || len(last.Reports) != 1 {
		t.Errorf("the last frame has %d batches and %d reports", len(last.Records), len(last.Reports))
	}
}

func TestLeavingIsSettledOnlyOnceItIsSentAndAllIsAcknowledged(t *testing.T) {
	m := New(protocol.Identity{})
	c := m.Connect(nil)
	e := hold(m, 1, nil)
	m.Leave()
	flush(c)
	if m.Settled() {
		t.Error("settled with an attempt held")
	}
	m.GiveBack(e)
	if m.Settled() {
		t.Error("settled before the attempt was returned")
	}
	flush(c)
	if !m.Settled() {
		t.Error("not settled at the end")
	}
}
