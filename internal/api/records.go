package api

// Records are Python log records of a job's calls on one worker. Go never opens them. The same records may come again
// after a broken connection, so a reader identifies them by stream and number.
type Records struct {
	Stream uint64   `json:"stream" cbor:"1,keyasint"`
	First  uint64   `json:"first" cbor:"2,keyasint"` // the first record's number; a stream counts from 0
	Data   [][]byte `json:"data" cbor:"3,keyasint"`
}

// End is the number after that of the last record.
func (r *Records) End() uint64 { return r.First + uint64(len(r.Data)) }

// Size is roughly how much memory the records take.
func (r *Records) Size() (size int) {
	for _, record := range r.Data {
		size += RecordSize(record)
	}
	return size
}

// RecordSize includes a record's overhead, so that tiny records cannot pile up without bound.
func RecordSize(record []byte) int { return 32 + len(record) }
