// Package ports finds free TCP ports for tasks, and sees which ports their processes have opened.
package ports

import (
	"math/rand/v2"
	"syscall"
)

// Ports for tasks come from below the range that Linux hands to outgoing connections.
const (
	lowestPort = 12_000
	portRange  = 20_000
	// MaxCount is the most that [Free] may be asked for.
	MaxCount = portRange / 2
)

// Free returns the first of count consecutive ports that nothing uses now.
func Free(count int) (first int) {
	for range 20 {
		first = lowestPort + rand.IntN(portRange-count)
		free := 0
		for free < count && isFree(first+free) {
			free++
		}
		if free == count {
			break
		}
	}
	return first
}

func isFree(port int) bool {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port}) == nil
}
