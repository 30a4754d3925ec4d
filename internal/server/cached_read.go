package server

import (
	"sync"
	"time"
)

// viewPatience is how long a view waits for a look at the disk, before it does with the last.
const viewPatience = time.Second

// cachedRead is something that is read from a disk which may hang. One goroutine at most reads it.
type cachedRead[T any] struct {
	mu      sync.Mutex
	value   T
	reading chan struct{}
	due     time.Time // of the reading
}

// get returns a fresh value if it comes within [viewPatience], and otherwise the last.
func (l *cachedRead[T]) get(read func() T) T {
	l.mu.Lock()
	if l.reading == nil {
		done := make(chan struct{})
		l.reading, l.due = done, time.Now().Add(viewPatience)
		go func() {
			value := read()
			l.mu.Lock()
			defer l.mu.Unlock()
			l.value, l.reading = value, nil
			close(done)
		}()
	}
	done, due := l.reading, l.due
	l.mu.Unlock()
	select {
	case <-done:
	case <-time.After(time.Until(due)):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}
