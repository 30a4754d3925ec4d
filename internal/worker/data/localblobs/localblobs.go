// Package localblobs lets a worker on the server's host pass large values as files in the cluster's
// directory. That is only a short cut: when the directory is full or hung, values cross the connection.
package localblobs

import (
	"crypto/rand"
	"os"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// linkTimeout is how long a link may take. A file that must be synced gets more, at slowestSync bytes a second.
	linkTimeout = 2 * time.Second
	slowestSync = 20 << 20
)

// Links links blobs to and from the server's directory. It links nothing until [Links.Use]. It is safe for concurrent
// use.
type Links struct {
	blobs atomic.Pointer[blobs.Blobs]
	guard disk.Guard
}

// Use names the server's blobs, or with nil says that it is on another host.
func (l *Links) Use(blobs *blobs.Blobs) { l.blobs.Store(blobs) }

// InUse reports whether the server is on this host.
func (l *Links) InUse() bool { return l.blobs.Load() != nil }

// Temporary reports whether the server is on this host, and its blobs go when it ends.
func (l *Links) Temporary() bool {
	blobs := l.blobs.Load()
	return blobs != nil && !blobs.Durable
}

// Fetch makes a hard link to a blob, and reports whether that worked.
func (l *Links) Fetch(job task.JobID, name, to string) bool {
	// The link is made under a temporary name. A link that finished after its timeout could otherwise take the real
	// name, and a download would then overwrite the blob through it.
	draft := to + "." + rand.Text()
	linked := l.try(linkTimeout, func(blobs *blobs.Blobs) error { return blobs.Lend(job, name, draft) })
	if !linked {
		_ = os.Remove(draft) // the blob may still be being checked
	}
	return linked && os.Rename(draft, to) == nil
}

// Store makes a blob of a file, and reports whether that worked.
func (l *Links) Store(job task.JobID, name, from string) bool {
	file, err := os.Stat(from)
	if err != nil {
		return false
	}
	timeout := linkTimeout + time.Duration(file.Size()/slowestSync)*time.Second
	return l.try(timeout, func(blobs *blobs.Blobs) error { return blobs.Copy(job, name, from) })
}

func (l *Links) try(timeout time.Duration, operation func(*blobs.Blobs) error) bool {
	blobs := l.blobs.Load()
	var err error
	return blobs != nil && l.guard.Try(timeout, func() { err = operation(blobs) }) && err == nil
}
