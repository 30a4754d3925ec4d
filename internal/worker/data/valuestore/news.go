package valuestore

import (
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// change is a set of things that the server may have to be told about one value. What it is told depends on the state
// at that time, so that one message never says two opposite things.
type change uint8

const (
	held change = 1 << iota
	gone
	wanted
	unwanted
	stored
	unstored
)

// news is what the server has yet to hear.
type news struct {
	// pending spares the frames of small calls the store's lock.
	pending atomic.Bool

	// The store's lock guards these.
	changes map[protocol.ValueID]change
	wake    func()
}

// announce needs the lock.
func (s *Store) announce(id protocol.ValueID, what change) {
	n := &s.news
	if n.changes == nil {
		n.changes = map[protocol.ValueID]change{}
	}
	n.changes[id] |= what
	n.pending.Store(true)
	if n.wake != nil {
		n.wake()
	}
}

// Connect makes the next news list all copies and wants, for the hello of a new connection. From then on wake is called
// at each change. It must not block.
func (s *Store) Connect(wake func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.news.wake = wake
	for id, f := range s.copies {
		if !f.inline {
			s.announce(id, held)
		}
		if f.stored {
			s.announce(id, stored)
		}
	}
	for id := range s.inRunners {
		s.announce(id, held)
	}
	for id := range s.fetches {
		s.announce(id, wanted)
	}
}

// News returns what has changed since it was last called, or nil.
func (s *Store) News() *protocol.ValueNews {
	if !s.news.pending.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	news := &protocol.ValueNews{}
	for id, what := range s.news.changes {
		s.addNews(news, id, what)
	}
	s.news.changes = nil
	s.news.pending.Store(false)
	return news
}

// addNews needs the lock.
func (s *Store) addNews(news *protocol.ValueNews, id protocol.ValueID, what change) {
	if what&stored != 0 {
		news.Stored = append(news.Stored, id)
	} else if what&unstored != 0 {
		news.Unstored = append(news.Unstored, id)
	}
	if here := s.describe(id); here != nil {
		if what&^(stored|unstored) != 0 {
			news.Held = append(news.Held, *here)
		}
		return
	}
	// To the server a want implies that the copy has gone, whereas Gone would end the want.
	if t := s.fetches[id]; t != nil && t.asked {
		if what&wanted != 0 {
			news.Wanted = append(news.Wanted, protocol.Want{ValueID: id, Failed: t.failed})
		}
	} else if what&gone != 0 {
		news.Gone = append(news.Gone, id)
	} else if what&unwanted != 0 {
		news.Unwanted = append(news.Unwanted, id)
	}
}

// describe returns nil for a value that is not here. It needs the lock.
func (s *Store) describe(id protocol.ValueID) *protocol.Copy {
	if f := s.copies[id]; f != nil {
		spilled := f.folder.memory == nil && s.folders()[0].memory != nil
		return &protocol.Copy{ValueID: id, Size: f.size, Kept: f.kept, Spilled: spilled}
	}
	if d := s.inRunners[id]; d != nil {
		return &protocol.Copy{ValueID: id, Size: d.size, Kept: true}
	}
	return nil
}
