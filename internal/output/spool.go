package output

import (
	"os"
	"sync"
)

// spoolMemory is how much of a stream stays in memory. Most tasks print less, and touch no file.
const spoolMemory = 64 << 10

// Spool holds one stream on the node until the server has it safe. One goroutine may write while
// another reads. The zero Spool is ready.
type Spool struct {
	mu     sync.Mutex
	start  []byte
	rest   *os.File // unlinked, so nothing is left whatever happens to the worker
	size   int64
	window *window // of a live stream
}

// Live makes the spool keep only so many bytes as a log, and the others only until [Spool.Release].
func (s *Spool) Live(log int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log = max(log, s.size)
	s.window = &window{from: log, start: log}
}

// Write appends. When the node's disk is full it keeps what it has, and fails.
func (s *Spool) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window == nil {
		return s.keep(data)
	}
	logged, err := s.keep(data[:min(int64(len(data)), max(s.window.from-s.size, 0))])
	if err != nil {
		return logged, err
	}
	s.window.unread = append(s.window.unread, data[logged:]...)
	s.size += int64(len(data) - logged)
	return len(data), nil
}

func (s *Spool) keep(data []byte) (int, error) {
	if len(data) == 0 || (s.rest == nil && len(s.start)+len(data) <= spoolMemory) {
		s.start = append(s.start, data...)
		s.size += int64(len(data))
		return len(data), nil
	}
	if s.rest == nil {
		file, err := os.CreateTemp("", "sortie-output-")
		if err != nil {
			return 0, err
		}
		_ = os.Remove(file.Name())
		s.rest = file
	}
	n, err := s.rest.Write(data)
	s.size += int64(n)
	return n, err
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

// Read returns the part that starts at an offset, with up to limit bytes. It has its full size after an error too.
func (s *Spool) Read(offset int64, limit int) (Part, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.size
	switch {
	case offset >= s.size:
		return Part{}, nil
	case s.window != nil && offset >= s.window.from:
		return s.window.part(offset, limit), nil
	case s.window != nil:
		end = min(end, s.window.from)
	}
	data := make([]byte, min(int64(limit), end-offset))
	inMemory := int64(len(s.start))
	copied := copy(data, s.start[min(offset, inMemory):])
	if copied == len(data) {
		return Part{Data: data}, nil
	}
	_, err := s.rest.ReadAt(data[copied:], max(offset-inMemory, 0))
	return Part{Data: data}, err
}

// Close frees the stream.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rest != nil {
		_ = s.rest.Close()
	}
	s.start, s.rest, s.size, s.window = nil, nil, 0, nil
}
