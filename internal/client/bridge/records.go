package bridge

import "github.com/sortie-hpc/sortie/internal/api"

// recordReader passes each log record on once, although a worker that dials again repeats the last ones.
type recordReader struct {
	cursor uint64
	next   map[uint64]uint64 // the number of each stream's next record
}

// take returns the page's records that are new.
func (r *recordReader) take(page *api.Results) (fresh [][]byte) {
	r.cursor = page.RecordsCursor
	for _, batch := range page.Records {
		first := max(r.next[batch.Stream], batch.First)
		if first < batch.End() {
			fresh = append(fresh, batch.Data[first-batch.First:]...)
			r.next[batch.Stream] = batch.End()
		}
	}
	return fresh
}
