package server

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/codec"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/mpi"
	"github.com/sortie-hpc/sortie/internal/placement"
	"github.com/sortie-hpc/sortie/internal/wire"
)

// underway is what the server holds for an attempt that has printed, or whose ranks span nodes.
// A restart loses it, and the workers send it again.
type underway struct {
	parts    []placement.WorkerID
	products []core.Product
	// reported parts are complete. What they send again on a new connection is of no use.
	reported []bool
	relay    *mpi.Relay
	world    int // that the relay serves
}

// partOf returns an attempt and a worker's position in it, or nil if it has no part in such an attempt.
func (s *Server) partOf(id core.AttemptID, worker placement.WorkerID) (*underway, int) {
	u := s.underway[id]
	if u == nil {
		parts := s.core.Parts(id)
		u = &underway{parts: parts, products: make([]core.Product, len(parts)), reported: make([]bool, len(parts))}
	}
	part := slices.Index(u.parts, worker)
	if part < 0 {
		return nil, 0
	}
	s.underway[id] = u
	return u, part
}

func (s *Server) noteChunk(from placement.WorkerID, chunk *wire.Chunk, stored core.Chunk) {
	u, part := s.partOf(chunk.Attempt, from)
	if u == nil || u.reported[part] {
		return
	}
	stream := &u.products[part].Stdout
	if chunk.Stderr {
		stream = &u.products[part].Stderr
	}
	stream.Chunks = append(stream.Chunks, stored)
}

func (s *Server) noteReport(from placement.WorkerID, report *core.Report) {
	if s.underway[report.Attempt] != nil {
		if u, part := s.partOf(report.Attempt, from); u != nil {
			u.reported[part] = true
		}
	}
	s.core.Report(from, report)
}

func (s *Server) relay(from placement.WorkerID, signal wire.Signal) {
	u, part := s.partOf(signal.Attempt, from)
	if u == nil {
		return
	}
	if note := signal.Note; note != nil {
		if to := note.Part; to >= 0 && to < len(u.parts) {
			note.Part = part
			s.links[u.parts[to]].send(item{signal: &signal})
		}
		return
	}
	if signal.World < u.world {
		return
	}
	if u.relay == nil || signal.World > u.world {
		u.relay, u.world = mpi.NewRelay(min(signal.Parts, len(u.parts))), signal.World
	}
	// A barrier's keys go to every part, and grow with their count. So all share one copy, not one for each link.
	var frame []byte
	for _, delivery := range u.relay.Handle(part, signal.Signal) {
		if frame == nil {
			frame = wire.AppendFrame(nil, &wire.ToWorker{Signals: []wire.Signal{{Attempt: signal.Attempt, Signal: delivery.Signal, World: u.world}}})
		}
		s.links[u.parts[delivery.Part]].send(item{frame: frame})
	}
}

// rejoin prepares for a worker to send an attempt's output from the start.
func (s *Server) rejoin(l *link, id core.AttemptID) {
	if u := s.underway[id]; u != nil && slices.Contains(u.parts, l.worker) {
		if part := slices.Index(u.parts, l.worker); !u.reported[part] {
			u.products[part] = core.Product{}
		}
		s.replayRelay(l, id)
	}
}

// replayRelay sends a worker the signals of an attempt that it may have missed.
func (s *Server) replayRelay(l *link, id core.AttemptID) {
	u := s.underway[id]
	if u == nil || u.relay == nil || !slices.Contains(u.parts, l.worker) {
		return
	}
	for _, signal := range u.relay.Replay(slices.Index(u.parts, l.worker)) {
		l.send(item{signal: &wire.Signal{Attempt: id, Signal: signal, World: u.world}})
	}
}

// history is the core's view of the store.
type history struct{ *Server }

func (h history) End() core.Ref { return h.store.End() }

func (h history) Add(id core.AttemptID, past *core.Past) core.Ref {
	if u := h.underway[id]; u != nil {
		delete(h.underway, id)
		for part := range past.Products {
			past.Products[part].Stdout.Chunks = storeUnread(h.store, u.products[part].Stdout.Chunks)
			past.Products[part].Stderr.Chunks = storeUnread(h.store, u.products[part].Stderr.Chunks)
		}
	}
	h.entry = codec.Append(h.entry[:0], past)
	return h.store.Append(h.entry)
}

// readPast may be called from any goroutine.
func (s *Server) readPast(ref core.Ref) (*core.Past, error) {
	entry, err := s.store.Read(ref)
	if err != nil {
		return nil, err
	}
	past := &core.Past{}
	return past, codec.DecodeStrictly(entry, past)
}
