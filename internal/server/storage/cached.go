package storage

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// viewTimeout is how long a view waits for the disk before it makes do with the last value.
const viewTimeout = time.Second

// Cached is something that a view reads from a disk which may hang. At most one read is under way at a time,
// so a hung disk holds up only one goroutine. The zero value is ready for use, and goroutines may share it.
type Cached[T any] struct {
	waiting   sync.Mutex // held while a caller waits for a read
	waitEnded time.Time
	reading   atomic.Bool
	last      atomic.Pointer[T]
}

// Get returns a fresh value if one comes within a second, and otherwise the last value.
// Callers that come while another waits share its read.
func (c *Cached[T]) Get(read func() T) T {
	asked := time.Now()
	c.waiting.Lock()
	defer c.waiting.Unlock()
	if !c.waitEnded.After(asked) && !c.reading.Swap(true) {
		disk.Finishes(viewTimeout, func() {
			c.last.Store(new(read()))
			c.reading.Store(false)
		})
		c.waitEnded = time.Now()
	}
	return *cmp.Or(c.last.Load(), new(T))
}
