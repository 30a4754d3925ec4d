package history

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	maxOpen = 32
	// readAhead serves a run of small entries with one read, which matters when each takes a file server's round trip.
	readAhead = 32 << 10
)

// reader keeps some segments open. Reads do not wait for each other.
type reader struct {
	mu   sync.Mutex
	open map[string]*openSegment
}

type openSegment struct {
	*os.File
	// The bytes that were read last are in ahead. The slice is replaced and never changed, so it can be used without
	// the lock.
	start int64
	ahead []byte
}

func (r *reader) read(path string, offset int64) ([]byte, error) {
	r.mu.Lock()
	var known openSegment
	if r.open[path] != nil {
		known = *r.open[path]
	}
	r.mu.Unlock()
	if skip := offset - known.start; skip >= 0 && skip < int64(len(known.ahead)) {
		if entry, ok := entryAt(known.ahead[skip:]); ok {
			return slices.Clone(entry), nil
		}
	}
	if known.File != nil {
		if entry, err := r.readFile(known.File, offset); err == nil {
			return entry, nil
		}
		// Another read may have closed the file, or the file may have been replaced, so it is opened again.
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer r.keep(file)
	return r.readFile(file, offset)
}

func (r *reader) readFile(file *os.File, offset int64) ([]byte, error) {
	data := make([]byte, readAhead)
	n, err := file.ReadAt(data, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if entry, ok := entryAt(data[:n]); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		if open := r.open[file.Name()]; open != nil {
			open.start, open.ahead = offset, data[:n]
		}
		return slices.Clone(entry), nil
	}
	if n >= headerSize && binary.BigEndian.Uint64(data) == 0 { // a hole, in a file that was made again after a purge
		return nil, fs.ErrNotExist
	}
	// The length is checked before it is trusted with memory.
	size := headerSize + int64(binary.BigEndian.Uint32(data))
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if offset+size > info.Size() {
		return nil, disk.ErrDamaged
	}
	data = make([]byte, size)
	if _, err := file.ReadAt(data, offset); err != nil {
		return nil, err
	}
	if entry, ok := entryAt(data); ok {
		return entry, nil
	}
	return nil, disk.ErrDamaged
}

// entryAt returns the entry at the start of data, if it is complete and its checksum is right. No entry is empty, so a
// run of zeros is never taken for an entry.
func entryAt(data []byte) (entry []byte, ok bool) {
	if len(data) < headerSize {
		return nil, false
	}
	size := int(binary.BigEndian.Uint32(data))
	if size == 0 || size > len(data)-headerSize {
		return nil, false
	}
	entry = data[headerSize:][:size]
	return entry, checksum(entry) == binary.BigEndian.Uint32(data[4:])
}

func (r *reader) keep(file *os.File) {
	r.mu.Lock()
	dropped := map[string]*openSegment{}
	if len(r.open) == maxOpen || r.open == nil {
		dropped, r.open = r.open, dropped
	} else if earlier := r.open[file.Name()]; earlier != nil {
		dropped[file.Name()] = earlier
	}
	r.open[file.Name()] = &openSegment{File: file}
	r.mu.Unlock()
	closeAll(dropped)
}

// forget closes a file, as its space is not free while it is open.
func (r *reader) forget(path string) {
	r.mu.Lock()
	open := r.open[path]
	delete(r.open, path)
	r.mu.Unlock()
	if open != nil {
		_ = open.Close()
	}
}

func (r *reader) forgetAll() {
	r.mu.Lock()
	dropped := r.open
	r.open = nil
	r.mu.Unlock()
	closeAll(dropped)
}

func closeAll(files map[string]*openSegment) {
	for _, open := range files {
		_ = open.Close()
	}
}
