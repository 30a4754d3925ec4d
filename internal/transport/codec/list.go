package codec

import "encoding/binary"

// List is an array that is encoded as its elements come, so that they need not be kept.
type List struct {
	data  []byte
	count uint32
}

// Add encodes one more element.
func (l *List) Add(element any) {
	l.count++
	if l.count == 1 {
		l.data = append(l.data[:0], majorArray|26, 0, 0, 0, 0)
	}
	l.data = Append(grown(l.data), element)
	binary.BigEndian.PutUint32(l.data[1:], l.count)
}

// Bytes is the array, or nil if it has no element.
func (l *List) Bytes() []byte {
	if l.count == 0 {
		return nil
	}
	return l.data
}

// Emptied returns a list with no element, which may take over this one's buffer.
func (l *List) Emptied() List {
	if cap(l.data) > maxSpare {
		return List{}
	}
	return List{data: l.data}
}
