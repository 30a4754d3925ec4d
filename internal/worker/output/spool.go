// Package output holds what a task prints until the server has it. A [Limiter] keeps the head and the tail of a
// long stream, and a [Spool] stores what is kept.
package output

import (
	"os"
	"sync"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// spoolMemory is how much of a stream stays in memory. Most tasks print less, and touch no file.
const spoolMemory = 64 << 10

// Spool holds one stream on the node until the server has stored it. One goroutine may write while another reads. No
// file operation runs under its lock, so only those two goroutines can wait for the disk. The zero Spool is ready.
type Spool struct {
	mu     sync.Mutex
	start  []byte
	rest   *os.File // unlinked, so nothing is left whatever happens to the worker
	size   int64
	window *window // of a live stream
}

// Live makes the spool keep only the first log bytes for good. Later bytes are kept only until [Spool.Release].
func (s *Spool) Live(log int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log = max(log, s.size)
	s.window = &window{from: log, start: log}
}

// Write appends. When the node's disk is full it keeps what it has, and fails.
func (s *Spool) Write(data []byte) (int, error) {
	s.mu.Lock()
	logged := data
	if s.window != nil {
		logged = data[:min(int64(len(data)), max(s.window.from-s.size, 0))]
	}
	file := s.rest
	inMemory := len(logged) == 0 || (file == nil && len(s.start)+len(logged) <= spoolMemory)
	s.mu.Unlock()

	n, err := len(logged), error(nil)
	if !inMemory {
		file, n, err = spill(file, logged)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.rest = file
	if inMemory {
		s.start = append(s.start, logged...)
	}
	if err == nil && s.window != nil {
		s.window.unread, n = append(s.window.unread, data[n:]...), len(data)
	}
	s.size += int64(n)
	return n, err
}

// spill writes to a file, which it makes if it is nil.
func spill(file *os.File, data []byte) (_ *os.File, n int, err error) {
	if file == nil {
		if err := os.MkdirAll(os.TempDir(), 0o700); err != nil { // a cleaner removes empty folders too
			return nil, 0, err
		}
		file, err = os.CreateTemp("", "sortie-output-")
		if err != nil {
			return nil, 0, err
		}
		_ = os.Remove(file.Name())
	}
	n, err = file.Write(data)
	return file, n, err
}

// Size counts the bytes written.
func (s *Spool) Size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// PastLog reports whether a live stream has outgrown its log.
func (s *Spool) PastLog() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.window != nil && s.size > s.window.from
}

// Full reports whether the writer of a live stream should wait for its reader.
func (s *Spool) Full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.window != nil && len(s.window.unread) >= windowSize
}

// Release drops what a live stream holds beyond its log and before an offset.
func (s *Spool) Release(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window != nil {
		s.window.release(offset)
	}
}

// Read returns up to limit bytes from an offset. After an error the chunk still has its full length.
func (s *Spool) Read(offset int64, limit int) (protocol.Chunk, error) {
	s.mu.Lock()
	chunk, unread := s.readMemory(offset, limit)
	file, inMemory := s.rest, int64(len(s.start))
	s.mu.Unlock()
	if len(unread) == 0 {
		return chunk, nil
	}
	_, err := file.ReadAt(unread, max(offset-inMemory, 0))
	return chunk, err
}

// readMemory also returns the end of the chunk that is yet to be read from the file.
func (s *Spool) readMemory(offset int64, limit int) (chunk protocol.Chunk, unread []byte) {
	end := s.size
	switch {
	case offset >= s.size:
		return protocol.Chunk{}, nil
	case s.window != nil && offset >= s.window.from:
		return s.window.chunk(offset, limit), nil
	case s.window != nil:
		end = min(end, s.window.from)
	}
	data := make([]byte, min(int64(limit), end-offset))
	copied := copy(data, s.start[min(offset, int64(len(s.start))):])
	return protocol.Chunk{Data: data}, data[copied:]
}

// Close frees the stream.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file := s.rest; file != nil {
		go func() { _ = file.Close() }() // to free a large file takes long
	}
	s.start, s.rest, s.size, s.window = nil, nil, 0, nil
}
