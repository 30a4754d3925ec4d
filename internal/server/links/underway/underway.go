// Package underway holds what workers have sent so far of the attempts that are running: their output, the signals
// between their MPI ranks, and the reports that wait for space on the disk. Start with [Attempts].
//
// A restart of the server loses all of it. That is safe, because a worker keeps everything of an attempt until the
// attempt is acknowledged, and sends it again from the start on each new connection. This package promises that
// output which comes twice is stored once, and that no report reaches the core while a part of its result is missing.
package underway

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// Store is the history of attempts. Its methods touch only memory, and the next commit writes what they append.
type Store interface {
	AppendOutput(job task.JobID, entry []byte) protocol.Ref
	AppendArguments(job task.JobID, entry []byte) protocol.Ref
	// Backlog counts the bytes that are not yet on the disk.
	Backlog() int
}

// Config is what [Attempts] needs of its surroundings.
type Config struct {
	Core  *core.State
	Links *links.Table
	Disk  *health.Monitor
	Store Store
	// AppendFrame encodes a message as a connection sends it.
	AppendFrame func(to []byte, message any) []byte
}

// Attempts holds the running attempts that have printed something, or whose ranks span nodes. Other attempts cost
// nothing here. Attempts is also the core's [core.History]. The server's loop owns it.
type Attempts struct {
	config    Config
	running   map[protocol.AttemptID]*attempt
	postponed map[partID]postponedReport
	entry     []byte // the buffer of the last entry in the history, for reuse
}

// attempt has one element in workers and in parts for each worker that it runs on.
type attempt struct {
	workers []placement.WorkerID
	parts   []part
	barrier *barrier.Relay
	world   int // the start of the MPI program that the barrier serves
}

type part struct {
	streams [2]stream // stdout and stderr
	// reported says that the part is complete, so whatever its worker sends again is ignored.
	reported bool
}

type stream struct {
	protocol.Stream
	// kept counts the bytes that the server has kept, and received the bytes that have come on the worker's current
	// link. Received is the lesser while the worker sends output again, and the greater once output was dropped.
	kept, received int64
}

// New returns a table with no attempt.
func New(config Config) *Attempts {
	return &Attempts{
		config: config, running: map[protocol.AttemptID]*attempt{}, postponed: map[partID]postponedReport{},
	}
}

// track returns an attempt and a worker's position in it, or nil if the worker has no part in a running attempt.
func (u *Attempts) track(id protocol.AttemptID, worker placement.WorkerID) (*attempt, int) {
	a := u.running[id]
	if a == nil {
		workers := u.config.Core.View.Parts(id)
		a = &attempt{workers: workers, parts: make([]part, len(workers))}
	}
	position := slices.Index(a.workers, worker)
	if position < 0 {
		return nil, 0
	}
	u.running[id] = a
	return a, position
}

// openPart returns a worker's part of an attempt, or nil if there is no such part or the part is complete.
func (u *Attempts) openPart(id protocol.AttemptID, worker placement.WorkerID) *part {
	a, position := u.track(id, worker)
	if a == nil || a.parts[position].reported {
		return nil
	}
	return &a.parts[position]
}

// Rejoin prepares for a worker to send an attempt's output from the start, on a new link.
func (u *Attempts) Rejoin(l *links.Link, id protocol.AttemptID) {
	if u.running[id] == nil {
		return
	}
	if p := u.openPart(id, l.Worker); p != nil {
		p.streams[0].rewind()
		p.streams[1].rewind()
	}
	u.ResendSignals(l, id)
}

// rewind keeps the chunks that are in the history, so that they are not stored twice. It drops the chunks that were
// only passing through to a live reader, as the worker knows better which of those the reader has had.
func (s *stream) rewind() {
	end := slices.IndexFunc(s.Chunks, func(c protocol.StoredChunk) bool { return c.Ref == 0 })
	if end >= 0 {
		s.Chunks = s.Chunks[:end:end] // a request may be reading the chunks after the end
	}
	s.kept, s.received = s.Size(), 0
}

// TakeChunk stores whatever is new in some output.
func (u *Attempts) TakeChunk(from *links.Link, chunk *protocol.Chunk) {
	p := u.openPart(chunk.Attempt, from.Worker)
	if p == nil {
		return
	}
	s := &p.streams[0]
	if chunk.Stderr {
		s = &p.streams[1]
	}
	size := chunk.Gap + int64(len(chunk.Data))
	known := s.kept - s.received
	s.received += size
	if known >= size {
		return
	}
	afterLoss := known < 0
	noSpace := !chunk.BeyondLog && u.config.Disk.Blocked() && u.config.Store.Backlog() > health.FullBacklog
	if afterLoss || noSpace {
		from.MustResend = true
		return
	}
	stored := protocol.StoredChunk{Size: int(size - known)}
	switch {
	case chunk.Gap > 0:
	case chunk.BeyondLog:
		stored.Unstored = chunk.Data[known:]
	default:
		stored.Ref = u.storeOutput(u.config.Core.View.TaskOf(chunk.Attempt).Job, chunk.Data[known:])
	}
	s.Chunks = append(s.Chunks, stored)
	s.kept = s.received
}

func (u *Attempts) storeOutput(job task.JobID, data []byte) protocol.Ref {
	place := u.config.Store.AppendOutput(job, data)
	u.config.Core.Attempts.NoteOutput(job, place)
	return place
}

// TakeReport passes a report to the core, or postpones the report if some of its output or values were dropped.
func (u *Attempts) TakeReport(from *links.Link, report *protocol.Report) {
	lacksValue, valueBytes := checkValues(from, report)
	var p *part
	if lacksValue || u.running[report.Attempt] != nil {
		p = u.openPart(report.Attempt, from.Worker)
	}
	if p == nil {
		u.config.Core.Attempts.Report(from.Worker, report)
		return
	}
	var dropped [2]int64
	for i, last := range streamsOf(&report.Product) {
		// On an earlier link, the start of the rest may have come as chunks.
		known := p.streams[i].kept - p.streams[i].received
		last.Rest = last.Rest[min(max(known, 0), int64(len(last.Rest))):]
		dropped[i] = max(-known, 0)
	}
	if lacksValue || dropped != [2]int64{} {
		u.postpone(from, postponedReport{report, dropped}, valueBytes)
		return
	}
	u.complete(from.Worker, report)
}

func streamsOf(product *protocol.Product) [2]*protocol.Stream {
	return [2]*protocol.Stream{&product.Stdout, &product.Stderr}
}

// complete passes on the report of a part to which nothing more will be added.
func (u *Attempts) complete(from placement.WorkerID, report *protocol.Report) {
	if p := u.openPart(report.Attempt, from); p != nil {
		p.reported = true
	}
	delete(u.postponed, partID{report.Attempt, from})
	u.config.Core.Attempts.Report(from, report)
}

// Add puts an attempt that has ended into the history, with the output that came while it ran.
func (u *Attempts) Add(job task.JobID, id protocol.AttemptID, past *core.Past) protocol.Ref {
	if a := u.running[id]; a != nil {
		delete(u.running, id)
		for position := range past.Products {
			for i, whole := range streamsOf(&past.Products[position]) {
				whole.Chunks = u.storeUnread(job, a.parts[position].streams[i].Chunks)
			}
		}
	}
	u.entry = codec.Append(u.entry[:0], past)
	return u.config.Store.AppendOutput(job, u.entry)
}

// AddValue puts a call's arguments, or a step's function, into the history.
func (u *Attempts) AddValue(job task.JobID, data []byte) protocol.Ref {
	return u.config.Store.AppendArguments(job, data)
}

// Streams lists the stdout and the stderr of each part of a running attempt in turn, as far as they have come.
func (u *Attempts) Streams(id protocol.AttemptID) (streams []protocol.Stream) {
	if a := u.running[id]; a != nil {
		for _, p := range a.parts {
			streams = append(streams, p.streams[0].Stream, p.streams[1].Stream)
		}
	}
	return streams
}
