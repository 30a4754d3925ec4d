package protocol

// Ref is a place in the history. 0 is none.
type Ref uint64

// Segment is the number of one file of the history.
type Segment uint32

const offsetBits = 36

// At returns the place at an offset in the segment.
func (s Segment) At(offset int64) Ref { return Ref(s)<<offsetBits | Ref(offset) }

// Segment is the file that holds the place.
func (r Ref) Segment() Segment { return Segment(r >> offsetBits) }

// Offset is where the place is in its segment.
func (r Ref) Offset() int64 { return int64(r & (1<<offsetBits - 1)) }
