package api

// Records are log records of a job's calls on one worker, which Go never opens. The same ones may come
// again after a broken link, so a reader tells them by their stream and number.
type Records struct {
	Stream uint64   `json:"stream" cbor:"1,keyasint"`
	First  uint64   `json:"first" cbor:"2,keyasint"` // the number of the first; a stream counts from 0
	Data   [][]byte `json:"data" cbor:"3,keyasint"`
}

// End is the number after that of the last record.
func (r *Records) End() uint64 { return r.First + uint64(len(r.Data)) }

// Size is about how much memory they take.
func (r *Records) Size() (size int) {
	for _, record := range r.Data {
		size += RecordSize(record)
	}
	return size
}

// RecordSize counts a record's overhead too, so that tiny ones cannot pile up without bound.
func RecordSize(record []byte) int { return 32 + len(record) }
