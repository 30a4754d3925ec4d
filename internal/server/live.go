package server

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// The output of a task that is read live passes through the server's memory once its log is full.
// The worker keeps it too, until it hears that the reader has it, so a restart of the server loses none.

// liveTail is how much the log keeps of a live stream's end, which says why a task failed.
const liveTail = 1 << 20

// storeUnread writes what is still passing to the store, when its attempt has ended.
func (h historyStore) storeUnread(job task.JobID, chunks []protocol.StoredChunk) []protocol.StoredChunk {
	if !slices.ContainsFunc(chunks, isPassing) {
		return chunks
	}
	chunks = slices.Clone(chunks) // a request may be reading them
	for i, chunk := range chunks {
		if isPassing(chunk) {
			chunks[i] = protocol.StoredChunk{Size: chunk.Size, Ref: h.addOutput(job, chunk.Unstored)}
		}
	}
	return chunks
}

func isPassing(chunk protocol.StoredChunk) bool { return chunk.Unstored != nil }

// release drops what the reader has had, by its offset in each stream, and returns what to tell each part that has lost some.
func (u *underway) release(id protocol.AttemptID, read []int64) map[placement.WorkerID]*protocol.OutputRead {
	var news map[placement.WorkerID]*protocol.OutputRead
	for i, offset := range read[:min(len(read), 2*len(u.parts))] {
		worker := u.parts[i/2]
		released := dropPassing(u.stream(i/2, i%2), offset-liveTail)
		if released == 0 {
			continue
		}
		if news == nil {
			news = map[placement.WorkerID]*protocol.OutputRead{}
		}
		if news[worker] == nil {
			news[worker] = &protocol.OutputRead{Attempt: id}
		}
		news[worker].Offsets[i%2] = released
	}
	return news
}

// dropPassing turns the passing chunks before an offset into one gap, and returns where that ends, or 0 with none.
func dropPassing(stream *protocol.Stream, before int64) (end int64) {
	first := slices.IndexFunc(stream.Chunks, isPassing)
	if first < 0 {
		return 0
	}
	end = protocol.Stream{Chunks: stream.Chunks[:first]}.Size()
	gap, next := protocol.StoredChunk{}, first
	for ; next < len(stream.Chunks) && end+int64(stream.Chunks[next].Size) <= before; next++ {
		gap.Size += stream.Chunks[next].Size
		end += int64(stream.Chunks[next].Size)
	}
	if next == first {
		return 0
	}
	if first > 0 && stream.Chunks[first-1].IsGap() {
		first--
		gap.Size += stream.Chunks[first].Size
	}
	stream.Chunks = slices.Concat(stream.Chunks[:first], []protocol.StoredChunk{gap}, stream.Chunks[next:])
	return end
}
