package server

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// underway is what the server holds for an attempt that has printed, or whose ranks span nodes.
// A restart loses it, and the workers send it again.
type underway struct {
	parts    []placement.WorkerID
	products []protocol.Product
	progress [][2]streamProgress
	// reported parts are complete. What they send again on a new connection is of no use.
	reported []bool
	relay    *barrier.Relay
	world    int // that the relay serves
}

// streamProgress counts the bytes of a stream that the server has kept, and those that have come on the
// worker's present connection. That is fewer while it sends them again, and more once some were dropped.
type streamProgress struct{ kept, received int64 }

func (u *underway) stream(part, which int) *protocol.Stream {
	return [2]*protocol.Stream{&u.products[part].Stdout, &u.products[part].Stderr}[which]
}

// partOf returns an attempt and a worker's position in it, or nil if it has no part in such an attempt.
func (s *Server) partOf(id protocol.AttemptID, worker placement.WorkerID) (*underway, int) {
	u := s.underway[id]
	if u == nil {
		parts := s.core.Parts(id)
		u = &underway{parts: parts, products: make([]protocol.Product, len(parts)), reported: make([]bool, len(parts))}
		u.progress = make([][2]streamProgress, len(parts))
	}
	part := slices.Index(u.parts, worker)
	if part < 0 {
		return nil, 0
	}
	s.underway[id] = u
	return u, part
}

func (s *Server) noteChunk(from *link, chunk *protocol.Chunk) {
	u, part := s.partOf(chunk.Attempt, from.worker)
	if u == nil || u.reported[part] {
		return
	}
	which := 0
	if chunk.Stderr {
		which = 1
	}
	progress, size := &u.progress[part][which], chunk.Gap+int64(len(chunk.Data))
	known := progress.kept - progress.received
	if progress.received += size; known >= size {
		return
	}
	if backlog, _ := s.store.Backlog(); known < 0 || (!chunk.BeyondLog && backlog > outputBacklog && s.health.blocked()) {
		from.mustResend = true
		return
	}
	kept := protocol.StoredChunk{Size: int(size - known)}
	switch {
	case chunk.Gap > 0:
	case chunk.BeyondLog:
		kept.Unstored = chunk.Data[known:]
	default:
		kept.Ref = historyStore{s}.addOutput(s.core.TaskOf(chunk.Attempt).Job, chunk.Data[known:])
	}
	stream := u.stream(part, which)
	stream.Chunks, progress.kept = append(stream.Chunks, kept), progress.received
}

func (s *Server) noteReport(from *link, report *protocol.Report) {
	lacking, valueBytes := checkValues(from, report)
	if s.underway[report.Attempt] == nil && !lacking {
		s.core.Report(from.worker, report)
		return
	}
	u, part := s.partOf(report.Attempt, from.worker)
	if u == nil || u.reported[part] {
		s.core.Report(from.worker, report)
		return
	}
	p := postponed{report: report}
	for which, stream := range []*protocol.Stream{&report.Product.Stdout, &report.Product.Stderr} {
		ahead := u.progress[part][which].kept - u.progress[part][which].received
		// On an earlier connection, the start of the rest may have come as chunks.
		stream.Rest, p.dropped[which] = stream.Rest[min(max(ahead, 0), int64(len(stream.Rest))):], max(-ahead, 0)
	}
	if lacking || p.dropped != [2]int64{} {
		s.postpone(from, p, valueBytes)
	} else {
		s.takeReport(from.worker, report)
	}
}

// takeReport passes on the report of a part that is complete.
func (s *Server) takeReport(from placement.WorkerID, report *protocol.Report) {
	if u, part := s.partOf(report.Attempt, from); u != nil {
		u.reported[part] = true
	}
	delete(s.postponed, partKey{report.Attempt, from})
	s.core.Report(from, report)
}

func (s *Server) relay(from placement.WorkerID, signal protocol.Signal) {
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
		u.relay, u.world = barrier.NewRelay(min(signal.Parts, len(u.parts))), signal.World
	}
	// A barrier's keys go to every part, and grow with their count. So all share one copy, not one for each link.
	var frame []byte
	for _, delivery := range u.relay.Handle(part, signal.Signal) {
		if frame == nil {
			frame = wire.AppendFrame(nil, &protocol.ToWorker{Signals: []protocol.Signal{{Attempt: signal.Attempt, Signal: delivery.Signal, World: u.world}}})
		}
		s.links[u.parts[delivery.Part]].send(item{frame: frame})
	}
}

// rejoin prepares for a worker to send an attempt's output from the start. What is in the history is not stored twice.
func (s *Server) rejoin(l *link, id protocol.AttemptID) {
	if u := s.underway[id]; u != nil && slices.Contains(u.parts, l.worker) {
		part := slices.Index(u.parts, l.worker)
		for which := 0; which < 2 && !u.reported[part]; which++ {
			stream := u.stream(part, which)
			if end := slices.IndexFunc(stream.Chunks, func(c protocol.StoredChunk) bool { return c.Ref == 0 }); end >= 0 {
				stream.Chunks = stream.Chunks[:end:end] // a request may be reading those after it
			}
			u.progress[part][which] = streamProgress{kept: stream.Size()}
		}
		s.replayRelay(l, id)
	}
}

// replayRelay sends a worker the signals of an attempt that it may have missed.
func (s *Server) replayRelay(l *link, id protocol.AttemptID) {
	u := s.underway[id]
	if u == nil || u.relay == nil || !slices.Contains(u.parts, l.worker) {
		return
	}
	for _, signal := range u.relay.Replay(slices.Index(u.parts, l.worker)) {
		l.send(item{signal: &protocol.Signal{Attempt: id, Signal: signal, World: u.world}})
	}
}
