// Package output keeps what tasks produce. On a node that is a [Spool] behind a [Limiter]. On the
// server it is a [Store] of segments that all jobs share, and [Blobs] for large Python values.
package output

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/disk"
)

const (
	// segmentSize is when a segment is full. It is also the unit in which `forget` frees the disk.
	segmentSize = 64 << 20
	bufferSize  = 256 << 10
	offsetBits  = 36
	headerSize  = 8 // an entry's length and checksum
	maxOpen     = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Store is an append-only series of checksummed entries, in files N.seg. Each server writes only
// to segments that it created. Nothing refers to an entry until it has been synced, so a torn
// tail is never read. Goroutines may share a Store.
type Store struct {
	dir     string
	durable bool // Sync will be called

	mu      sync.Mutex
	current uint64   // the segment being written
	file    *os.File // nil until it has an entry
	written int64
	buffer  []byte // follows the written bytes
	dirty   bool
	named   bool  // the folder has been synced since the file was made
	err     error // the first failure, after which nothing is safe

	full []*os.File // segments that wait for their last sync

	reading sync.Mutex
	open    map[uint64]*os.File
}

// OpenStore touches no file until the first entry is appended.
func OpenStore(dir string, durable bool) *Store {
	s := &Store{dir: dir, durable: durable, current: 1, open: map[uint64]*os.File{}}
	if segments := s.segments(); len(segments) > 0 {
		s.current = slices.Max(segments) + 1
	}
	return s
}

func (s *Store) segments() []uint64 {
	var numbers []uint64
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if number, err := strconv.ParseUint(strings.TrimSuffix(entry.Name(), ".seg"), 10, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func (s *Store) path(segment uint64) string {
	return filepath.Join(s.dir, fmt.Sprintf("%06d.seg", segment))
}

func ref(segment uint64, offset int64) core.Ref {
	return core.Ref(segment<<offsetBits | uint64(offset))
}

// End is a place that no later entry comes before.
func (s *Store) End() core.Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	return ref(s.current, s.written+int64(len(s.buffer)))
}

// Append adds an entry. A failure is kept for [Store.Err] and [Store.Sync].
func (s *Store) Append(entry []byte) core.Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil || s.written >= segmentSize {
		s.roll()
	}
	place := ref(s.current, s.written+int64(len(s.buffer)))
	if s.err != nil {
		return place
	}
	s.buffer = binary.BigEndian.AppendUint32(s.buffer, uint32(len(entry)))
	s.buffer = binary.BigEndian.AppendUint32(s.buffer, crc32.Checksum(entry, castagnoli))
	s.buffer, s.dirty = append(s.buffer, entry...), true
	if len(s.buffer) >= bufferSize {
		s.flush()
	}
	return place
}

func (s *Store) flush() {
	if s.err != nil || len(s.buffer) == 0 {
		return
	}
	if _, s.err = s.file.Write(s.buffer); s.err == nil {
		s.written += int64(len(s.buffer))
		s.buffer = s.buffer[:0]
	}
}

func (s *Store) roll() {
	if s.flush(); s.err != nil {
		return
	}
	if s.file != nil {
		if s.current++; s.durable {
			s.full = append(s.full, s.file)
		} else if s.err = s.file.Close(); s.err != nil {
			return
		}
	}
	s.file, s.written, s.named = nil, 0, false
	if s.err = os.MkdirAll(s.dir, 0o700); s.err != nil {
		return
	}
	// A deposed server may have taken the next number.
	for ; ; s.current++ {
		s.file, s.err = os.OpenFile(s.path(s.current), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if !errors.Is(s.err, fs.ErrExist) {
			return
		}
	}
}

// Err is the first failure to write.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Sync makes every entry so far safe. It is for one goroutine at a time.
func (s *Store) Sync() error {
	s.mu.Lock()
	s.flush()
	full, file, dirty, named, err := s.full, s.file, s.dirty, s.named, s.err
	s.full, s.dirty, s.named = nil, false, true
	s.mu.Unlock()

	for _, segment := range full {
		err = errors.Join(err, segment.Sync(), segment.Close())
	}
	if err != nil || !dirty {
		return err
	}
	if !named {
		err = errors.Join(disk.SyncDir(s.dir), disk.SyncDir(filepath.Dir(s.dir)))
	}
	return errors.Join(err, unix.Fdatasync(int(file.Fd())))
}

// Read returns the entry at a place.
func (s *Store) Read(place core.Ref) ([]byte, error) {
	segment, offset := uint64(place)>>offsetBits, int64(place)&(1<<offsetBits-1)
	s.mu.Lock()
	if start := offset - s.written; segment == s.current && start >= 0 && start < int64(len(s.buffer)) {
		defer s.mu.Unlock()
		entry := s.buffer[start:]
		return slices.Clone(entry[headerSize:][:binary.BigEndian.Uint32(entry)]), nil
	}
	s.mu.Unlock()
	entry, err := s.readFile(segment, offset)
	if err != nil {
		return nil, fmt.Errorf("read %s at byte %d: %w", s.path(segment), offset, err)
	}
	return entry, nil
}

var errDamaged = errors.New("the entry is damaged")

func (s *Store) readFile(segment uint64, offset int64) ([]byte, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	file := s.open[segment]
	if file == nil {
		if len(s.open) == maxOpen {
			s.closeReaders()
		}
		var err error
		if file, err = os.Open(s.path(segment)); err != nil {
			return nil, err
		}
		s.open[segment] = file
	}
	first := make([]byte, 256) // holds most entries whole
	n, _ := file.ReadAt(first, offset)
	if n < headerSize {
		return nil, errDamaged
	}
	size, sum := int64(binary.BigEndian.Uint32(first)), binary.BigEndian.Uint32(first[4:])
	entry := first[headerSize:min(int64(n), headerSize+size)]
	if int64(len(entry)) < size {
		if info, err := file.Stat(); err != nil || offset+headerSize+size > info.Size() {
			return nil, errDamaged
		}
		entry = make([]byte, size)
		if _, err := io.ReadFull(io.NewSectionReader(file, offset+headerSize, size), entry); err != nil {
			return nil, err
		}
	}
	if crc32.Checksum(entry, castagnoli) != sum {
		return nil, errDamaged
	}
	return entry, nil
}

func (s *Store) closeReaders() {
	for _, file := range s.open {
		_ = file.Close()
	}
	clear(s.open)
}

// Segment is the number of one file.
type Segment uint64

// Span returns the first place in the segment, and the first after it.
func (s Segment) Span() (from, to core.Ref) { return ref(uint64(s), 0), ref(uint64(s)+1, 0) }

// Closed lists the segments that may be removed. The newest always stays, so that numbers keep rising.
func (s *Store) Closed() []Segment {
	var closed []Segment
	numbers := slices.Sorted(slices.Values(s.segments()))
	for _, number := range numbers[:max(len(numbers)-1, 0)] {
		closed = append(closed, Segment(number))
	}
	return closed
}

// Remove deletes segments that [Store.Closed] listed.
func (s *Store) Remove(segments []Segment) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.closeReaders()
	var err error
	for _, segment := range segments {
		err = errors.Join(err, os.RemoveAll(s.path(uint64(segment))))
	}
	return err
}

// Close releases the files. Entries that were not synced may be lost.
func (s *Store) Close() {
	s.reading.Lock()
	s.closeReaders()
	s.reading.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range append(s.full, s.file) {
		_ = file.Close()
	}
	s.err = fs.ErrClosed
}
