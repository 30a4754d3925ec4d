//go:build amd64 || arm64

package spawn

import "sync/atomic"

// clone makes a child that shares this memory, and returns its pid or else an errno with a minus sign.
// The child takes steps until one fails or replaces it, and uses no stack. The kernel clears starting then.
func clone(flags uintptr, starting *atomic.Uint32, steps *step) int
