// Package mailbox decides what a worker sends to its server. A [Mailbox] keeps each attempt's report, output and values
// until the server has acknowledged the attempt, and sends them again from their start on each new [Connection].
//
// The package has no socket, goroutine, file, lock or clock, so that the simulator can drive it. After any change,
// a driver sends what is due like this:
//
//	for connection.Take(records) {
//		err := connection.Write(send)
//	}
//
// Answers to recalls, signals and stacks are not kept. They are dropped while there is no connection, because the next
// hello settles every recall, signals are repeated, and a user can ask for stacks again.
package mailbox

import (
	"maps"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Output is what an attempt has printed. Stream 0 is stdout, and stream 1 is stderr.
type Output interface {
	Size(stream int) int64
	// PastLog reports whether some of the output is only for a live reader, and so must not travel inside a report.
	PastLog() bool
	// Read returns up to limit bytes from an offset. After an error the chunk still has its full length.
	Read(stream int, offset int64, limit int) (protocol.Chunk, error)
}

// Value is a result that is too large for a report, and is sent ahead of the report in pieces.
type Value interface {
	// ReadPiece reads from an offset into the buffer.
	ReadPiece(offset int64, buffer []byte) (protocol.Piece, error)
}

// Entry is what the mailbox keeps of one attempt. Its owner sets the exported fields, and calls [Mailbox.Hold].
type Entry struct {
	Held   protocol.Held
	Output Output // nil for an attempt that prints nothing

	report *protocol.Report
	values []Value
	ready  *protocol.Ready
	// barrier holds the signals that tell a new connection how far the attempt's ranks have come.
	barrier []protocol.Signal

	unstreamed int  // bytes printed since the output last filled a frame
	streamDue  bool // a call of StreamDue is to come
	streams    int  // how many of those calls were asked for
}

// Mailbox holds a worker's messages. Calls to it, and to [Connection.Take], must not overlap.
type Mailbox struct {
	identity   protocol.Identity
	entries    map[protocol.AttemptID]*Entry
	unkillable []protocol.Unkillable
	leaving    bool
	dials      uint64
	// current is never nil. While the worker is not connected, it is a connection that nobody reads.
	current   *Connection
	connected bool
}

// New returns an empty mailbox with no connection.
func New(identity protocol.Identity) *Mailbox {
	return &Mailbox{identity: identity, entries: map[protocol.AttemptID]*Entry{}, current: &Connection{}}
}

// Connect starts a connection with the hello, followed by everything that the server has not acknowledged.
// The jobs are those for which the worker keeps something.
func (m *Mailbox) Connect(jobs []task.JobID) *Connection {
	m.dials++
	hello := &protocol.Hello{Identity: m.identity, Dial: m.dials}
	m.current = &Connection{sent: map[*Entry]*progress{}}
	m.current.due.urgent = protocol.FromWorker{Hello: hello, Jobs: jobs, Leaving: m.leaving}
	m.connected = true
	m.SetUnkillable(m.unkillable)
	for _, id := range slices.Sorted(maps.Keys(m.entries)) {
		e := m.entries[id]
		hello.Held = append(hello.Held, e.Held)
		m.Signal(e.barrier...)
		if e.report != nil {
			m.Report(e, e.report, e.values)
			continue
		}
		m.stream(e)
		if e.ready != nil {
			m.Ready(e, e.ready.Endpoint)
		}
	}
	return m.current
}

// Disconnect gives up the current connection.
func (m *Mailbox) Disconnect() {
	m.current = &Connection{}
	m.connected = false
}

// Connections counts the connections so far, and reports whether the latest is still in use.
func (m *Mailbox) Connections() (count uint64, connected bool) { return m.dials, m.connected }

// due returns the queue of the current connection. With no connection the queue starts empty each time, so that
// messages do not pile up during an outage.
func (m *Mailbox) due() *queue {
	if !m.connected {
		m.current.due = queue{}
	}
	return &m.current.due
}

// Hold adds an attempt that the worker has accepted. Every hello lists it until it is dropped or given back.
func (m *Mailbox) Hold(e *Entry) { m.entries[e.Held.Attempt] = e }

// Drop forgets attempts that the server has acknowledged, or has called stale.
func (m *Mailbox) Drop(entries ...*Entry) {
	for _, e := range entries {
		delete(m.entries, e.Held.Attempt)
	}
}

// GiveBack forgets an attempt that never started, and tells the server so.
func (m *Mailbox) GiveBack(e *Entry) {
	m.Drop(e)
	answer := m.due().recalled()
	answer.Returned = append(answer.Returned, e.Held.Attempt)
}

// Keep answers the recall of an attempt that cannot be given back.
func (m *Mailbox) Keep(id protocol.AttemptID) {
	answer := m.due().recalled()
	answer.Kept = append(answer.Kept, id)
}

// Report sends how an attempt ended, after the rest of its output and its large values.
func (m *Mailbox) Report(e *Entry, report *protocol.Report, values []Value) {
	e.report, e.values = report, values
	due := m.due()
	due.finished = append(due.finished, e)
}

// Printed notes that an attempt has printed more. It reports whether enough output waits to fill a frame, which is
// then due at once. If delay is not zero, the caller must call [Mailbox.StreamDue] after that time.
//
// The delay lets most tasks end first, so that their output travels with their report. It grows as an attempt goes on,
// so that a task that prints all the time does not make millions of chunks.
func (m *Mailbox) Printed(e *Entry, bytes int) (full bool, delay time.Duration) {
	e.unstreamed += bytes
	full = e.unstreamed >= frameBudget
	if full {
		e.unstreamed = 0
		m.stream(e)
	}
	if e.streamDue {
		return full, 0
	}
	e.streamDue = true
	e.streams++
	return full, min(50*time.Millisecond+time.Duration(e.streams)*time.Millisecond, 5*time.Second)
}

// StreamDue sends what an attempt has printed so far. It reports false if the attempt has ended meanwhile.
func (m *Mailbox) StreamDue(e *Entry) bool {
	e.streamDue = false
	m.stream(e)
	return e.report == nil
}

func (m *Mailbox) stream(e *Entry) {
	due := m.due()
	if e.Output != nil && e.report == nil && !slices.Contains(due.streaming, e) {
		due.streaming = append(due.streaming, e)
	}
}

// Ready says where a service listens. An empty endpoint says that the service has closed its port.
func (m *Mailbox) Ready(e *Entry, endpoint task.Endpoint) {
	if e.report == nil {
		e.ready = &protocol.Ready{Attempt: e.Held.Attempt, Endpoint: endpoint}
		urgent := &m.due().urgent
		urgent.Ready = append(urgent.Ready, *e.ready)
	}
}

// Signal sends messages for the other parts of an MPI attempt.
func (m *Mailbox) Signal(signals ...protocol.Signal) {
	urgent := &m.due().urgent
	urgent.Signals = append(urgent.Signals, signals...)
}

// SetBarrier replaces the signals that each new connection repeats for an attempt, because a server that has
// restarted knows nothing of the barriers between the attempt's ranks.
func (m *Mailbox) SetBarrier(e *Entry, signals []protocol.Signal) { e.barrier = signals }

// Values sends what has changed about the worker's values. It must be taken before the next news is added.
func (m *Mailbox) Values(news *protocol.ValueNews) { m.due().urgent.Values = news }

// Stacks answers a question of `sortie stacks`.
func (m *Mailbox) Stacks(answer protocol.StacksAnswer) {
	urgent := &m.due().urgent
	urgent.Stacks = append(urgent.Stacks, answer)
}

// SetUnkillable replaces the list of processes that have outlasted SIGKILL.
func (m *Mailbox) SetUnkillable(all []protocol.Unkillable) {
	m.unkillable = append([]protocol.Unkillable{}, all...)
	m.due().urgent.Unkillable = new(m.unkillable)
}

// Leave says, on this connection and on every later one, that the worker takes no more work.
func (m *Mailbox) Leave() {
	m.leaving = true
	m.due().urgent.Leaving = true
}

// Empty reports whether every attempt has been acknowledged or given back.
func (m *Mailbox) Empty() bool { return len(m.entries) == 0 }

// Settled reports whether the mailbox is empty, and the server has been sent all that it must know before the worker
// exits.
func (m *Mailbox) Settled() bool {
	due := m.due()
	unsent := m.current.writing || due.urgent.Leaving || due.urgent.Recalled != nil || len(due.finished) > 0
	return m.connected && m.Empty() && !unsent
}
