package underway

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
	"github.com/sortie-hpc/sortie/internal/server/links"
)

// TakeSignal passes a signal from one part of an MPI attempt to the others.
func (u *Attempts) TakeSignal(from *links.Link, signal protocol.Signal) {
	a, position := u.track(signal.Attempt, from.Worker)
	if a == nil {
		return
	}
	if note := signal.Note; note != nil {
		if to := note.Part; to >= 0 && to < len(a.workers) {
			note.Part = position
			u.config.Links.Of(a.workers[to]).Send(&protocol.ToWorker{Signals: []protocol.Signal{signal}})
		}
		return
	}
	if signal.World < a.world {
		return
	}
	if a.barrier == nil || signal.World > a.world {
		a.barrier = barrier.NewRelay(min(signal.Parts, len(a.workers)))
		a.world = signal.World
	}
	// A barrier's keys go to every part, and their size grows with the number of parts. So all links share one copy.
	var frame []byte
	for _, delivery := range a.barrier.Handle(position, signal.Signal) {
		if frame == nil {
			frame = u.config.AppendFrame(nil, a.message(signal.Attempt, delivery.Signal))
		}
		if l := u.config.Links.Of(a.workers[delivery.Part]); l != nil {
			l.Conn.Send(links.Message{Encoded: frame})
		}
	}
}

// ResendSignals sends a worker the signals of an attempt that it may have missed. The worker has either been away,
// or is told to start the attempt later than the other workers were.
func (u *Attempts) ResendSignals(l *links.Link, id protocol.AttemptID) {
	a := u.running[id]
	if a == nil || a.barrier == nil || !slices.Contains(a.workers, l.Worker) {
		return
	}
	for _, signal := range a.barrier.Replay(slices.Index(a.workers, l.Worker)) {
		l.Send(a.message(id, signal))
	}
}

func (a *attempt) message(id protocol.AttemptID, signal barrier.Signal) *protocol.ToWorker {
	return &protocol.ToWorker{Signals: []protocol.Signal{{Attempt: id, Signal: signal, World: a.world}}}
}
