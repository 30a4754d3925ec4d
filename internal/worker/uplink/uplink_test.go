package uplink

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// idle is a worker with nothing to do.
type idle struct{}

func (idle) Jobs() []task.JobID                 { return nil }
func (idle) Obey(*protocol.ToWorker)            {}
func (idle) Disconnected()                      {}
func (idle) ServerAway(time.Time) time.Duration { return time.Hour }

// connect returns a function that reads frames until one is wanted, and a function that closes the connection.
func connect(t *testing.T, l *Link) (await func(wanted func(*protocol.FromWorker) bool), hangUp func()) {
	ours, server := net.Pipe()
	c := l.open(ours, idle{})
	_ = server.SetDeadline(time.Now().Add(time.Minute))
	await = func(wanted func(*protocol.FromWorker) bool) {
		for frame := new(protocol.FromWorker); !wanted(frame); {
			*frame = protocol.FromWorker{}
			if err := wire.ReadFrame(server, frame); err != nil {
				t.Fatal(err)
			}
		}
	}
	return await, func() {
		_ = server.Close()
		c.running.Wait()
	}
}

func hasReport(frame *protocol.FromWorker) bool { return len(frame.Reports) == 1 }

func TestADelayedReportArrivesAndComesAgainOnTheNextConnection(t *testing.T) {
	l := New(protocol.Identity{}, nil, 0)
	l.Values = valuestore.New(valuestore.Config{})
	await, hangUp := connect(t, l)
	await(func(frame *protocol.FromWorker) bool { return frame.Hello != nil })
	entry := &mailbox.Entry{}
	l.Update(func(m *mailbox.Mailbox) { m.Hold(entry) })
	l.Report(entry, &protocol.Report{}, nil, time.Millisecond)
	await(hasReport)
	hangUp()
	if _, connected := l.Connections(); connected || l.Healthy() {
		t.Error("the loss of the connection went unnoticed")
	}
	await, hangUp = connect(t, l)
	await(hasReport)
	hangUp()
}

func TestALeavingWorkerStaysUntilItsAttemptsAreAcknowledged(t *testing.T) {
	l := New(protocol.Identity{}, nil, 0)
	l.Values = valuestore.New(valuestore.Config{})
	entry := &mailbox.Entry{}
	l.Update(func(m *mailbox.Mailbox) { m.Hold(entry) })
	await, hangUp := connect(t, l)
	defer hangUp()
	l.Leave()
	await(func(frame *protocol.FromWorker) bool { return frame.Leaving })
	if l.staying.Err() != nil {
		t.Fatal("it left with an attempt held")
	}
	l.Update(func(m *mailbox.Mailbox) { m.Drop(entry) })
	<-l.staying.Done()
	l.Update(func(*mailbox.Mailbox) {
		if !l.settled {
			t.Error("it left only by its timeout")
		}
	})
}

func TestABlocksWorkerWaitsAMinuteForItsFirstContact(t *testing.T) {
	silent := &wire.UnreachableError{Host: "login", Answers: []string{"10.0.0.1:7: no answer"}}
	for _, embedded := range []bool{false, true} {
		d := &New(protocol.Identity{Tag: "block"}, nil, 10*time.Minute).dialer
		d.cluster.embedded = embedded
		if err := d.giveUp(silent, time.Now().Add(-40*time.Second), false, idle{}); err != nil {
			t.Errorf("after 40 s: %v", err)
		}
		err := d.giveUp(silent, time.Now().Add(-61*time.Second), false, idle{})
		if err == nil || !strings.Contains(err.Error(), "10.0.0.1:7") {
			t.Errorf("after a minute: %v", err)
		}
	}
}

func TestLargeSavedResultsHaveTimeForTheirSync(t *testing.T) {
	var timeout time.Duration
	file := watchedWriter{Writer: io.Discard, resetTimeout: func(d time.Duration) bool {
		timeout = d
		return true
	}}
	frame := make([]byte, 1<<20)
	for range 4096 {
		if _, err := file.Write(frame); err != nil {
			t.Fatal(err)
		}
	}
	if timeout < time.Minute {
		t.Errorf("4 GiB must be synced within %s", timeout)
	}
}
