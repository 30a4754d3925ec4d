package worker

import (
	"context"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// The first part of an attempt on several nodes leads the others by notes. The server only
// forwards those, so the parts number, confirm and repeat them, and none is lost with a server.

// The topics. Each keeps its own order, so that none waits behind another.
const (
	topicSkip    protocol.Topic = iota + 1 // whether --creates makes the attempt needless
	topicPlans                             // of each world
	topicOrders                            // to a world that runs
	topicNews                              // of a script's world, for the lead
	topicSilence                           // since when each part has printed nothing
	topicExits                             // that the ranks of a part under a launcher have all exited
	topicEnded                             // whether a part has succeeded, for the lead that holds the --creates paths
)

const (
	lead = 0
	// noteWindow is how many notes may be unread before their sender waits.
	noteWindow = 16
	noteRepeat = 2 * time.Second
)

// notes is an attempt's side of those exchanges. The worker's lock guards it.
type notes struct {
	lines   map[lineKey]*line
	unread  []*protocol.Note
	changed chan struct{} // closed at a change, if anyone waits
	repeat  *time.Timer
}

type lineKey struct {
	part  int
	topic protocol.Topic
}

// line counts the notes of one topic between this part and one other.
type line struct {
	unconfirmed          []*protocol.Note
	sent, received, read uint64
}

func (n *notes) line(part int, topic protocol.Topic) *line {
	if n.lines == nil {
		n.lines = map[lineKey]*line{}
	}
	key := lineKey{part, topic}
	if n.lines[key] == nil {
		n.lines[key] = &line{}
	}
	return n.lines[key]
}

// awaitNotes holds the worker's lock but while it waits for a condition.
func (w *worker) awaitNotes(ctx context.Context, n *notes, condition func() bool) error {
	for ctx.Err() == nil && !condition() {
		if n.changed == nil {
			n.changed = make(chan struct{})
		}
		changed := n.changed
		w.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		w.mu.Lock()
	}
	return ctx.Err()
}

// tell sends a note to another part. It waits only while that part is far behind, and gives up with ctx.
func (w *worker) tell(ctx context.Context, a *attempt, part int, topic protocol.Topic, body any) {
	note := &protocol.Note{Part: part, Topic: topic, Body: codec.Encode(body)}
	w.mu.Lock()
	defer w.mu.Unlock()
	l := a.notes.line(part, topic)
	if w.awaitNotes(ctx, &a.notes, func() bool { return len(l.unconfirmed) < noteWindow }) != nil {
		return
	}
	l.sent++
	note.Number, l.unconfirmed = l.sent, append(l.unconfirmed, note)
	w.outbox.signal(protocol.Signal{Attempt: a.Attempt, Note: note})
	w.repeatLater(a)
}

// tellOthers is for the lead, and reaches the rest of so many parts.
func (w *worker) tellOthers(ctx context.Context, a *attempt, parts int, topic protocol.Topic, body any) {
	for part := lead + 1; part < parts; part++ {
		w.tell(ctx, a, part, topic, body)
	}
}

func (w *worker) repeatLater(a *attempt) {
	if a.notes.repeat != nil {
		return
	}
	a.notes.repeat = time.AfterFunc(noteRepeat, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		a.notes.repeat = nil
		for _, l := range a.notes.lines {
			for _, note := range l.unconfirmed {
				if w.attempts[a.Attempt] == a {
					w.outbox.signal(protocol.Signal{Attempt: a.Attempt, Note: note})
					w.repeatLater(a)
				}
			}
		}
	})
}

// hear waits for the next note of a topic from any part. It is false once ctx has ended.
func hear[T any](ctx context.Context, w *worker, a *attempt, topic protocol.Topic) (body T, part int, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var i int
	if w.awaitNotes(ctx, &a.notes, func() bool {
		i = slices.IndexFunc(a.notes.unread, func(note *protocol.Note) bool { return note.Topic == topic })
		return i >= 0
	}) != nil {
		return body, 0, false
	}
	note := a.notes.unread[i]
	a.notes.unread = slices.Delete(a.notes.unread, i, i+1)
	a.notes.line(note.Part, topic).read = note.Number
	w.confirm(a, note)
	_ = codec.Decode(note.Body, &body) // a worker of this protocol wrote it
	return body, note.Part, true
}

func (w *worker) confirm(a *attempt, note *protocol.Note) {
	read := a.notes.line(note.Part, note.Topic).read
	w.outbox.signal(protocol.Signal{Attempt: a.Attempt, Note: &protocol.Note{Part: note.Part, Topic: note.Topic, Read: read}})
}

// takeNote takes a note, or a confirmation, from the server. The caller holds the worker's lock.
func (w *worker) takeNote(a *attempt, note *protocol.Note) {
	switch l := a.notes.line(note.Part, note.Topic); note.Number {
	case 0:
		l.unconfirmed = slices.DeleteFunc(l.unconfirmed, func(mine *protocol.Note) bool { return mine.Number <= note.Read })
	case l.received + 1:
		l.received, a.notes.unread = note.Number, append(a.notes.unread, note)
	case l.read:
		w.confirm(a, note) // the last confirmation was lost
	}
	if a.notes.changed != nil {
		close(a.notes.changed)
		a.notes.changed = nil
	}
}
