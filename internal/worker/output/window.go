package output

// windowSize is how far a task may print ahead of its reader, once its log is full.
const windowSize = 16 << 20

// window is the part of a live stream that comes after its log. It is held in memory until the reader has it.
type window struct {
	from   int64 // where the log ends
	start  int64 // of unread
	unread []byte
}

// Part is a stretch of a stream, all of one kind.
type Part struct {
	Data []byte
	// BeyondLog says that the log is full, so Data is only for the live reader.
	BeyondLog bool
	// Gap counts bytes that the reader has had, and that are kept no longer. Such a part has no Data.
	Gap int64
}

// Size is how far the part advances in its stream.
func (p Part) Size() int64 { return p.Gap + int64(len(p.Data)) }

func (w *window) part(offset int64, limit int) Part {
	if offset < w.start {
		return Part{Gap: w.start - offset}
	}
	// No byte of it is ever overwritten, so it needs no copy.
	data := w.unread[offset-w.start:]
	return Part{Data: data[:min(len(data), limit)], BeyondLog: true}
}

func (w *window) release(offset int64) {
	count := min(max(offset-w.start, 0), int64(len(w.unread)))
	w.unread, w.start = w.unread[count:], w.start+count
}
