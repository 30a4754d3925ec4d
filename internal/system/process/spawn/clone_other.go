//go:build !amd64 && !arm64

package spawn

import (
	"sync/atomic"
	"syscall"
)

// clone fails where there is no assembly for it, so that [New] returns nil.
func clone(uintptr, *atomic.Uint32, *step) int { return -int(syscall.ENOSYS) }
