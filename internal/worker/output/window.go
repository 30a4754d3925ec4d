package output

import "github.com/sortie-hpc/sortie/internal/protocol"

// windowSize is how far a task may print ahead of its reader, once its log is full.
const windowSize = 16 << 20

// window is the part of a live stream that comes after its log. It is held in memory until the reader has it.
type window struct {
	from   int64 // where the log ends
	start  int64 // of unread
	unread []byte
}

func (w *window) chunk(offset int64, limit int) protocol.Chunk {
	if offset < w.start {
		return protocol.Chunk{Gap: w.start - offset}
	}
	// No unread byte is ever overwritten, so the chunk needs no copy.
	data := w.unread[offset-w.start:]
	return protocol.Chunk{Data: data[:min(len(data), limit)], BeyondLog: true}
}

func (w *window) release(offset int64) {
	count := min(max(offset-w.start, 0), int64(len(w.unread)))
	w.unread, w.start = w.unread[count:], w.start+count
}
