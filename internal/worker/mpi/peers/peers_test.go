package peers

import (
	"context"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// side is one of two parts, with the notes that it has sent and the server has not forwarded yet.
type side struct {
	*Exchange
	sent []protocol.Note
}

func newSide() *side {
	s := &side{}
	s.Exchange = New(func(note *protocol.Note) { s.sent = append(s.sent, *note) })
	return s
}

func (s *side) forwardTo(other *side) {
	for _, note := range s.sent {
		note.Part = 1 - note.Part
		other.Deliver(&note)
	}
	s.sent = nil
}

func TestNotesArriveOnceAndInOrderThroughLosses(t *testing.T) {
	lead, other := newSide(), newSide()
	defer lead.Close()
	lead.Broadcast(t.Context(), 2, Plans, "first")
	lead.sent = nil // lost with a server
	lead.Broadcast(t.Context(), 2, Plans, "second")
	lead.repeatUnconfirmed()
	lead.repeatUnconfirmed()
	lead.forwardTo(other)
	for _, wanted := range []string{"first", "second"} {
		if got, from, _ := Receive[string](t.Context(), other.Exchange, Plans); got != wanted || from != Lead {
			t.Errorf("got %q from part %d, and not %q", got, from, wanted)
		}
	}
	if len(other.unread) > 0 {
		t.Error("a note came twice")
	}
	other.sent = nil // the confirmations are lost too
	if !lead.Unconfirmed() {
		t.Error("the notes count as read without a confirmation")
	}
	lead.repeatUnconfirmed()
	lead.forwardTo(other)
	other.forwardTo(lead)
	if lead.Unconfirmed() {
		t.Error("a repeated note was not confirmed again")
	}
}

func TestOneTopicDoesNotWaitBehindAnother(t *testing.T) {
	lead, other := newSide(), newSide()
	defer lead.Close()
	for range window {
		lead.Send(t.Context(), 1, Orders, "unread")
	}
	lead.Send(t.Context(), 1, Skip, true)
	lead.forwardTo(other)
	if skip, _, _ := Receive[bool](t.Context(), other.Exchange, Skip); !skip {
		t.Error("the note did not arrive")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, ok := Receive[int](ended, other.Exchange, Exits); ok {
		t.Error("a note came from nowhere")
	}
}
