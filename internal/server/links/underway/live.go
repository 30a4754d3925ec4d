package underway

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Once the log of a task is full, output that a client reads live passes through the server's memory and is not stored.
// The worker keeps that output too until it hears that the client has it, so a restart of the server loses none.

// liveTail is how much of a live stream's end is kept for the log, as the end says why a task failed.
const liveTail = 1 << 20

func isUnstored(chunk protocol.StoredChunk) bool { return chunk.Unstored != nil }

// storeUnread moves into the history what is still in memory when an attempt ends.
func (u *Attempts) storeUnread(job task.JobID, chunks []protocol.StoredChunk) []protocol.StoredChunk {
	chunks = slices.Clone(chunks) // a request may be reading the list
	for i, chunk := range chunks {
		if isUnstored(chunk) {
			chunks[i] = protocol.StoredChunk{Size: chunk.Size, Ref: u.storeOutput(job, chunk.Unstored)}
		}
	}
	return chunks
}

// NoteRead drops from memory what a live reader has had, and tells the workers so.
// The offsets are the reader's, in the order of [Attempts.Streams].
func (u *Attempts) NoteRead(id protocol.AttemptID, offsets []int64) {
	a := u.running[id]
	if a == nil {
		return
	}
	for position, worker := range a.workers {
		read := protocol.OutputRead{Attempt: id}
		for i := 0; i < 2 && 2*position+i < len(offsets); i++ {
			read.Offsets[i] = a.parts[position].streams[i].dropUnstored(offsets[2*position+i] - liveTail)
		}
		if read.Offsets != [2]int64{} {
			u.config.Links.Of(worker).Send(&protocol.ToWorker{OutputRead: []protocol.OutputRead{read}})
		}
	}
}

// dropUnstored replaces the unstored chunks before an offset by one gap.
// It returns the offset at which the gap ends, or 0 if it dropped nothing.
func (s *stream) dropUnstored(before int64) (end int64) {
	first := slices.IndexFunc(s.Chunks, isUnstored)
	if first < 0 {
		return 0
	}
	end = protocol.Stream{Chunks: s.Chunks[:first]}.Size()
	gap, next := protocol.StoredChunk{}, first
	for ; next < len(s.Chunks) && end+int64(s.Chunks[next].Size) <= before; next++ {
		gap.Size += s.Chunks[next].Size
		end += int64(s.Chunks[next].Size)
	}
	if next == first {
		return 0
	}
	if first > 0 && s.Chunks[first-1].IsGap() {
		first--
		gap.Size += s.Chunks[first].Size
	}
	s.Chunks = slices.Concat(s.Chunks[:first], []protocol.StoredChunk{gap}, s.Chunks[next:])
	return end
}
