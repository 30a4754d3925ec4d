// Package locator tells a worker where its server is, and whether the cluster's directory has been deleted.
// It answers promptly even when that directory is hung.
package locator

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// readTimeout is well within the second that a server gives a worker to come back.
	readTimeout = 200 * time.Millisecond
	// deletedAfter is how long the directory must be seen to be missing, as a user may move it away and back.
	deletedAfter = 5 * time.Second
)

// Locator reads the access file in the background, and remembers the last good one. It is safe for concurrent use.
type Locator struct {
	read func() (*wire.Access, error)

	mu      sync.Mutex
	last    *wire.Access
	err     error         // of the last read
	reading chan struct{} // closed when the read under way ends; nil if there is none
	began   time.Time     // of that read
	dir     directory
}

// New returns a locator that calls read for the access file.
func New(read func() (*wire.Access, error)) *Locator { return &Locator{read: read} }

// Access returns what the access file says. If that is slow, missing or damaged, it returns what the file said last.
func (l *Locator) Access() (*wire.Access, error) {
	l.mu.Lock()
	if l.reading == nil {
		l.reading, l.began = make(chan struct{}), time.Now()
		go l.refresh(l.reading, l.dir)
	}
	reading := l.reading
	var timeout <-chan time.Time
	if l.last != nil {
		timeout = time.After(time.Until(l.began.Add(readTimeout)))
	}
	l.mu.Unlock()
	select {
	case <-reading:
	case <-timeout:
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil {
		return nil, l.err
	}
	return l.last, nil
}

func (l *Locator) refresh(done chan struct{}, dir directory) {
	access, err := l.read()
	l.mu.Lock()
	l.err = err
	if err == nil {
		l.last, dir.path = access, clusterdir.Dir(access.Dir)
	}
	l.mu.Unlock()
	dir.look(time.Now())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dir, l.reading = dir, nil
	close(done)
}

// Deleted reports whether the looks that [Locator.Access] has taken show the cluster's directory to have been deleted.
func (l *Locator) Deleted() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dir.missingFor >= deletedAfter
}

// directory is what has been seen of the cluster's directory. It watches the journal's folder. The directory itself may
// survive a deletion, if files were written into it meanwhile, and a purge can delete the access file alone.
type directory struct {
	path         clusterdir.Dir
	seen         bool
	device       uint64 // on which it was seen
	missingSince time.Time
	missingFor   time.Duration
}

func (d *directory) look(now time.Time) {
	if d.path == "" {
		return
	}
	path := d.path.Journal()
	info, err := os.Stat(path)
	missing := errors.Is(err, fs.ErrNotExist)
	for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		info, err = os.Stat(path)
	}
	switch {
	case err == nil && !missing:
		*d = directory{path: d.path, seen: true, device: deviceOf(info)}
	case err != nil || !d.seen || deviceOf(info) != d.device: // its file system has failed, or is not mounted
		d.missingSince, d.missingFor = time.Time{}, 0
	case d.missingSince.IsZero():
		d.missingSince = now
	default:
		d.missingFor = now.Sub(d.missingSince)
	}
}

func deviceOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Dev }
