// Package openfiles keeps the limit on open files that this program was started with.
//
// Package syscall raises that limit in its init, and has no way to ask for the old one. This package
// imports nothing and its path sorts before "syscall", so the language initialises it first.
package openfiles

import _ "unsafe" // for go:linkname

const resource = 7 // RLIMIT_NOFILE

// Soft is the soft limit.
var Soft = read()

func read() uint64 {
	var limit [2]uint64
	_ = prlimit(0, resource, nil, &limit) // a process may always read its own
	return limit[0]
}

// Go keeps this name for golang.org/x/sys/unix, which reaches it in the same way.
//
//go:linkname prlimit syscall.prlimit
func prlimit(pid, resource int, limit, old *[2]uint64) error
