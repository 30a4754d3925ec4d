package commit

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
)

const (
	// failedCompactionDelay is the wait after a compaction that failed, as each try fills a disk that is nearly full.
	failedCompactionDelay = time.Minute
	// requestedCompactionDelay is the least time between a compaction and one that was only requested.
	// The time is longer after a slow snapshot, so that requests hold the loop for at most a fiftieth of its time.
	requestedCompactionDelay, snapshotTimeFactor = 5 * time.Second, 50
)

// Compaction decides when the journal is replaced by a snapshot.
type Compaction struct {
	// Growth is how far the journal has grown since its snapshot. The writer's caller keeps it up to date.
	Growth int64
	// Requested asks for a compaction however little the journal has grown.
	Requested bool

	threshold int64 // the growth that was last found to be worth a compaction
	running   bool
	// No compaction starts before notBefore, and none that was only requested starts before requestsAfter.
	notBefore, requestsAfter time.Time
}

// due weighs the growth against the next snapshot, which is far larger than the last once a large cluster has filled.
func (c *Compaction) due(state *core.State, now time.Time) bool {
	if c.running || now.Before(c.notBefore) {
		return false
	}
	if c.Growth > c.threshold {
		c.threshold = 2 * state.SnapshotFloor()
	}
	return c.Growth > c.threshold || (c.Requested && now.After(c.requestsAfter))
}

func (c *Compaction) begin() { *c = Compaction{running: true} }

// Encoded says when the encoding of a snapshot began, and that it has now ended.
func (c *Compaction) Encoded(began, now time.Time) {
	c.requestsAfter = now.Add(max(requestedCompactionDelay, snapshotTimeFactor*now.Sub(began)))
}

// End says that the snapshot has been written, or has failed to be.
func (c *Compaction) End(err error, now time.Time) {
	c.running = false
	if err != nil {
		c.Requested = true
		c.notBefore = now.Add(failedCompactionDelay)
	}
}
