package bridge

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
)

// blobUsers counts who needs each of the job's blobs: unfinished calls, steps, live futures and parts. A blob stays
// known until a sweep takes it. No upload begins during a sweep, so a deletion never overtakes an upload of the same
// name. An empty name means no blob.
type blobUsers struct {
	mu     sync.Mutex
	users  map[string]int
	unused map[string]bool
	held   map[holder][]string
	parts  map[string]string // the blob of each part, by Python's name for the part
}

// holder is a call that needs blobs. A call needs its arguments while it may still run, and its value while Python has
// its future.
type holder struct {
	call    task.Ordinal
	isValue bool
}

func newBlobUsers() *blobUsers {
	return &blobUsers{
		users: map[string]int{}, unused: map[string]bool{}, held: map[holder][]string{}, parts: map[string]string{},
	}
}

// namePart notes which blob holds a part. The blob's name may end in a checksum, which Python does not know.
func (s *blobUsers) namePart(part, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parts[part] = name
}

// ofPart returns the name of the blob that holds a part.
func (s *blobUsers) ofPart(part string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.parts[part], part)
}

// hold adds a user, and reports whether the server has the blob.
func (s *blobUsers) hold(name string) (stored bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.add(name)
}

func (s *blobUsers) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(name)
}

// holdFor holds blobs until releaseFor is called with the same holder.
func (s *blobUsers) holdFor(by holder, names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if name != "" {
			s.add(name)
			s.held[by] = append(s.held[by], name)
		}
	}
}

// releaseFor releases a holder's blobs, and reports whether that has given a sweep anything to delete.
func (s *blobUsers) releaseFor(by holder) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.held[by]
	s.drop(names...)
	delete(s.held, by)
	return len(names) > 0 && len(s.unused) > 0
}

func (s *blobUsers) releaseAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.users {
		s.unused[name] = true
	}
}

func (s *blobUsers) takeUnused() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := slices.Collect(maps.Keys(s.unused))
	for _, name := range names {
		delete(s.users, name)
		delete(s.parts, blobs.WithoutChecksum(name))
	}
	clear(s.unused)
	return names
}

func (s *blobUsers) add(name string) (known bool) {
	_, known = s.users[name]
	s.users[name]++
	delete(s.unused, name)
	return known
}

func (s *blobUsers) drop(names ...string) {
	for _, name := range names {
		if s.users[name] == 1 {
			s.unused[name] = true
		}
		if s.users[name] > 0 {
			s.users[name]--
		}
	}
}
