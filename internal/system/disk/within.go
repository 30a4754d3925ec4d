package disk

import (
	"sync/atomic"
	"time"
)

// Within returns what some work on files gives, or the zero value if that takes too long, as on a hung file system.
// The work then goes on by itself.
func Within[T any](timeout time.Duration, work func() T) (value T) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	select {
	case value = <-done:
	case <-time.After(timeout):
	}
	return value
}

// Finishes is [Within] for work that has no result. It reports whether the work has finished in time.
func Finishes(timeout time.Duration, work func()) bool {
	return Within(timeout, func() bool {
		work()
		return true
	})
}

// Guard runs work that may hang. Work that has hung occupies a thread, so the guard starts no more until it has
// returned. The zero value is ready, and it is safe for concurrent use.
type Guard struct{ overdue atomic.Int32 }

// Try reports whether the work has finished within the timeout. If not, it may still be running.
func (g *Guard) Try(timeout time.Duration, work func()) (finished bool) {
	if g.overdue.Load() > 0 {
		return false
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		g.overdue.Add(1)
		go func() {
			<-done
			g.overdue.Add(-1)
		}()
		return false
	}
}
