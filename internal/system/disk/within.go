package disk

import "time"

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
