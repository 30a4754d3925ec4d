// Package peers carries notes between the parts of an attempt that runs on several nodes. Each part has an [Exchange].
//
// The server only forwards notes, and keeps none. So the parts number their notes, confirm them, and repeat those that
// are not confirmed. A note therefore arrives once and in order, also when the server restarts.
package peers

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// The topics of notes. Each topic has an order of its own, so that no topic waits behind another.
const (
	Skip    protocol.Topic = iota + 1 // from the lead: whether the --creates paths make the attempt needless
	Plans                             // from the lead: how the ranks of a world start
	Orders                            // from the lead, to a world that runs
	Relayed                           // to the lead: the output and the ending of a script's world
	Silence                           // both ways: for how long each part has printed nothing
	Exits                             // to the lead: all ranks of a part under a launcher have exited
	Ended                             // to the lead, which holds the --creates paths: whether a part has succeeded
	Streams                           // to the lead: a part's share of the output files, and how it has ended
)

// Lead is the number of the first part, which decides for the others.
const Lead = 0

const (
	// window is how many notes may be unread before their sender waits.
	window      = 16
	repeatEvery = 2 * time.Second
)

// Exchange is one part's side of an attempt's notes. Any goroutine may use it.
type Exchange struct {
	send func(*protocol.Note)

	mu       sync.Mutex
	channels map[channelKey]*channel
	unread   []*protocol.Note
	changed  chan struct{} // closed and replaced when a note or a confirmation arrives
	repeat   *time.Timer

	open  context.Context
	close context.CancelFunc
}

type channelKey struct {
	part  int
	topic protocol.Topic
}

// channel counts the notes of one topic between this part and one other.
type channel struct {
	unconfirmed          []*protocol.Note
	sent, received, read uint64
}

// New returns an exchange that hands its notes to send. Send must not block, and may lose notes.
func New(send func(*protocol.Note)) *Exchange {
	e := &Exchange{send: send, channels: map[channelKey]*channel{}, changed: make(chan struct{})}
	e.open, e.close = context.WithCancel(context.Background())
	return e
}

// Context ends when the exchange is closed.
func (e *Exchange) Context() context.Context { return e.open }

func (e *Exchange) channel(part int, topic protocol.Topic) *channel {
	key := channelKey{part, topic}
	if e.channels[key] == nil {
		e.channels[key] = &channel{}
	}
	return e.channels[key]
}

// await reports whether a condition held before ctx ended. It needs the lock, and frees it while it waits.
func (e *Exchange) await(ctx context.Context, condition func() bool) bool {
	for ctx.Err() == nil && !condition() {
		changed := e.changed
		e.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		e.mu.Lock()
	}
	return ctx.Err() == nil
}

// Send sends a note to another part. It waits only while that part is far behind, and gives up when ctx ends.
func (e *Exchange) Send(ctx context.Context, part int, topic protocol.Topic, body any) {
	note := &protocol.Note{Part: part, Topic: topic, Body: codec.Encode(body)}
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.channel(part, topic)
	if !e.await(ctx, func() bool { return len(c.unconfirmed) < window }) {
		return
	}
	c.sent++
	note.Number = c.sent
	c.unconfirmed = append(c.unconfirmed, note)
	e.transmit(note)
}

// Broadcast sends a note from the lead to the rest of the first so many parts. With one part, e may be nil.
func (e *Exchange) Broadcast(ctx context.Context, parts int, topic protocol.Topic, body any) {
	for part := Lead + 1; part < parts; part++ {
		e.Send(ctx, part, topic, body)
	}
}

func (e *Exchange) transmit(note *protocol.Note) {
	e.send(note)
	if e.repeat == nil {
		e.repeat = time.AfterFunc(repeatEvery, e.repeatUnconfirmed)
	}
}

func (e *Exchange) repeatUnconfirmed() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.open.Err() != nil {
		return
	}
	e.repeat = nil
	for _, c := range e.channels {
		for _, note := range c.unconfirmed {
			e.transmit(note)
		}
	}
}

// Receive waits for the next note of a topic, from any part. It returns false once ctx has ended.
func Receive[T any](ctx context.Context, e *Exchange, topic protocol.Topic) (body T, part int, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wanted := func(note *protocol.Note) bool { return note.Topic == topic }
	if !e.await(ctx, func() bool { return slices.ContainsFunc(e.unread, wanted) }) {
		return body, 0, false
	}
	i := slices.IndexFunc(e.unread, wanted)
	note := e.unread[i]
	e.unread = slices.Delete(e.unread, i, i+1)
	e.channel(note.Part, topic).read = note.Number
	e.confirm(note)
	_ = codec.Decode(note.Body, &body) // a worker with the same protocol wrote it
	return body, note.Part, true
}

func (e *Exchange) confirm(note *protocol.Note) {
	e.send(&protocol.Note{Part: note.Part, Topic: note.Topic, Read: note.Number})
}

// Deliver takes a note, or a confirmation, that the server has forwarded.
func (e *Exchange) Deliver(note *protocol.Note) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch c := e.channel(note.Part, note.Topic); note.Number {
	case 0:
		confirmed := func(own *protocol.Note) bool { return own.Number <= note.Read }
		c.unconfirmed = slices.DeleteFunc(c.unconfirmed, confirmed)
	case c.received + 1:
		c.received++
		e.unread = append(e.unread, note)
	case c.read:
		e.confirm(note) // the note was repeated, so its confirmation was lost
	}
	close(e.changed)
	e.changed = make(chan struct{})
}

// Unconfirmed reports whether a note that the attempt cannot do without has yet to be read. Notes on silence
// and on exits only serve time limits.
func (e *Exchange) Unconfirmed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for key, c := range e.channels {
		if len(c.unconfirmed) > 0 && key.topic != Silence && key.topic != Exits {
			return true
		}
	}
	return false
}

// Close ends the repeats.
func (e *Exchange) Close() { e.close() }
