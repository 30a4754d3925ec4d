// Package history stores ended attempts, their output and the arguments of calls, in append-only segment files.
// Start with [OpenStore].
package history

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Small jobs share segments, so that there are few files. A job that outgrows that gets segments
// of its own, so that forgetting it frees its space whatever other jobs are kept.
const (
	sharedSize, ownSize = 4 << 20, 64 << 20
	// These limit how much one job may put into shared segments, and into how many.
	sharedBytesOfJob, sharedSegmentsOfJob = 256 << 10, 2
)

// Kind keeps arguments apart from output, as they are needed for a shorter time.
type Kind int

// The kinds of entry.
const (
	Output Kind = iota
	Arguments
)

// Store is a set of append-only files of checksummed entries. Each server writes only to segments
// that it created. Nothing refers to an entry until it has been synced, so a torn tail is never read.
//
// An entry stays in memory until [Store.Sync] has written it, and no lock that an append needs is
// held across a file operation. Goroutines may share a Store.
type Store struct {
	dir     string
	epoch   uint32
	durable bool

	mu       sync.Mutex
	segments map[protocol.Segment]*segment
	last     protocol.Segment
	shared   *segment // nil until a small job needs one
	jobs     map[task.JobID]*jobSegments
	dirty    map[protocol.Segment]*segment
	backlog  int
	progress chan struct{}

	writing     sync.Mutex
	dirUnsynced bool // the folder has a new file

	reader reader
}

// jobSegments is where a job's next entries go.
type jobSegments struct {
	own                         [2]*segment // by kind
	sharedBytes, sharedSegments int
	lastShared                  protocol.Segment
}

// OpenStore lists the segments in a folder. Last is the highest segment number in the journal. Its file may have been
// deleted, but the number must never be used again. Nothing is synced unless durable is set.
func OpenStore(dir string, epoch uint32, last protocol.Segment, durable bool) (*Store, error) {
	s := &Store{
		dir: dir, epoch: epoch, durable: durable, last: last, progress: make(chan struct{}),
		segments: map[protocol.Segment]*segment{}, dirty: map[protocol.Segment]*segment{},
		jobs: map[task.JobID]*jobSegments{},
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		// A server that was superseded may have used a number that its successor then used too.
		found := parseName(entry.Name())
		if found != nil && (s.segments[found.number] == nil || s.segments[found.number].epoch < found.epoch) {
			s.segments[found.number], s.last = found, max(s.last, found.number)
		}
	}
	return s, nil
}

func (s *Store) path(g *segment) string { return filepath.Join(s.dir, g.name()) }

// Append adds an entry of a job, which may not be empty. It touches no file.
func (s *Store) Append(job task.JobID, kind Kind, entry []byte) protocol.Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.segmentFor(job, kind, len(entry))
	if len(g.pending) == 0 {
		s.dirty[g.number] = g
	}
	s.backlog += headerSize + len(entry)
	return g.append(entry)
}

func (s *Store) segmentFor(job task.JobID, kind Kind, size int) *segment {
	j := s.jobs[job]
	if j == nil {
		j = &jobSegments{}
		s.jobs[job] = j
	}
	j.sharedBytes += size
	if j.sharedBytes <= sharedBytesOfJob {
		s.shared = s.withRoom(s.shared, sharedSize)
		if s.shared.number != j.lastShared {
			j.lastShared, j.sharedSegments = s.shared.number, j.sharedSegments+1
		}
		if j.sharedSegments <= sharedSegmentsOfJob {
			return s.shared
		}
	}
	j.sharedBytes = sharedBytesOfJob + 1
	j.own[kind] = s.withRoom(j.own[kind], ownSize)
	return j.own[kind]
}

// withRoom returns g, or a new segment if g is nil or has reached the size.
func (s *Store) withRoom(g *segment, size int64) *segment {
	if g == nil || g.size() >= size {
		s.last++
		g = &segment{number: s.last, epoch: s.epoch}
		s.segments[g.number] = g
	}
	return g
}

// EndJob closes a job's own segments. If it is reopened, it gets new ones.
func (s *Store) EndJob(job task.JobID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.jobs, job)
}

// Backlog counts the bytes that are only in memory. The channel is closed the next time that the count falls.
func (s *Store) Backlog() (bytes int, progress <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog, s.progress
}

// release drops the start of what a segment has in memory. The caller holds the lock.
func (s *Store) release(g *segment, bytes int) {
	g.release(bytes)
	if len(g.pending) == 0 {
		delete(s.dirty, g.number)
	}
	s.backlog -= bytes
	close(s.progress)
	s.progress = make(chan struct{})
}

// ErrGone ends a sentence about a file that should be there.
var ErrGone = errors.New("has been deleted, perhaps by a purge of old files")

// Read returns the entry at a place.
func (s *Store) Read(place protocol.Ref) (entry []byte, err error) {
	s.mu.Lock()
	g := s.segments[place.Segment()]
	if g != nil {
		entry = g.fromMemory(place.Offset())
	}
	s.mu.Unlock()
	switch {
	case g == nil:
		return nil, fmt.Errorf("segment %d in %s %w", place.Segment(), s.dir, ErrGone)
	case entry != nil:
		return entry, nil
	}
	entry, err = s.reader.read(s.path(g), place.Offset())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s %w", s.path(g), ErrGone)
	case err != nil:
		return nil, fmt.Errorf("read %s at byte %d: %w", s.path(g), place.Offset(), err)
	}
	return entry, nil
}

// Unused lists the segments that may be removed. Nothing more is appended to them after this call.
func (s *Store) Unused(used map[protocol.Segment]task.JobID) []protocol.Segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := map[*segment]bool{}
	for _, j := range s.jobs {
		open[j.own[Output]], open[j.own[Arguments]] = true, true
	}
	var unused []protocol.Segment
	for number, g := range s.segments {
		if _, isUsed := used[number]; !isUsed && !open[g] {
			unused = append(unused, number)
			if g == s.shared {
				s.shared = nil
			}
		}
	}
	return unused
}

// Remove deletes segments that [Store.Unused] listed, with whatever of them is still to be written.
func (s *Store) Remove(numbers []protocol.Segment) (err error) {
	for _, number := range numbers {
		err = errors.Join(err, s.remove(number))
	}
	return err
}

func (s *Store) remove(number protocol.Segment) error {
	// A write that is under way could otherwise create the file again.
	s.writing.Lock()
	s.mu.Lock()
	g := s.segments[number]
	if g != nil {
		s.release(g, len(g.pending))
	}
	s.mu.Unlock()
	s.writing.Unlock()
	if g == nil {
		return nil
	}
	s.reader.forget(s.path(g))
	if err := os.Remove(s.path(g)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.segments, number)
	return nil
}

// Sizes measures the segments, with what they have yet to write.
func (s *Store) Sizes() map[protocol.Segment]int64 {
	sizes := map[protocol.Segment]int64{}
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.segments))
	for _, g := range all {
		sizes[g.number] = g.size()
	}
	s.mu.Unlock()
	for _, g := range all {
		if g.epoch == s.epoch {
			continue
		}
		if info, err := os.Stat(s.path(g)); err == nil {
			sizes[g.number] = info.Size()
		}
	}
	return sizes
}

// Close releases the files. Entries that were not synced are lost.
func (s *Store) Close() { s.reader.forgetAll() }
