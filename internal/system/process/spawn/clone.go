//go:build amd64 || arm64

package spawn

import "sync/atomic"

// clone makes a child that shares this process's memory, and returns its pid, or a negative errno. The child makes the
// system calls in steps until one fails or execs, and uses no stack. The kernel then sets starting to 0.
func clone(flags uintptr, starting *atomic.Uint32, steps *step) int
