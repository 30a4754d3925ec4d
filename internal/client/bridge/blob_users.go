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
	lent   map[task.Ordinal][]string // the blobs of each call that may still run
	values map[task.Ordinal][]string // the blobs of each future's value
	parts  map[string]string         // the blob of each part, by Python's name for the part
}

func newBlobUsers() *blobUsers {
	return &blobUsers{
		users: map[string]int{}, unused: map[string]bool{},
		lent: map[task.Ordinal][]string{}, values: map[task.Ordinal][]string{}, parts: map[string]string{},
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

// lend holds blobs until a call can no longer run.
func (s *blobUsers) lend(call task.Ordinal, names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if name != "" {
			s.add(name)
			s.lent[call] = append(s.lent[call], name)
		}
	}
}

// finish releases the blobs that a call was lent, and reports whether a sweep has anything to delete.
func (s *blobUsers) finish(call task.Ordinal) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.lent[call]
	s.drop(names...)
	delete(s.lent, call)
	return len(names) > 0 && len(s.unused) > 0
}

// holdValue holds a blob of a call's result until releaseValues.
func (s *blobUsers) holdValue(call task.Ordinal, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(name)
	s.values[call] = append(s.values[call], name)
}

func (s *blobUsers) releaseValues(calls []task.Ordinal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range calls {
		s.drop(s.values[call]...)
		delete(s.values, call)
	}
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
