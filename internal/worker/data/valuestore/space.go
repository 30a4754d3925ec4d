package valuestore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// smallValue is the size below which a file is written without measuring its folder first.
	smallValue = 256 << 10
	// memoryPortion is the fraction of the worker's memory that is the budget for values in memory.
	memoryPortion = 4
	// maxUnsent is how much memory the results that are on their way to the server may take beyond that budget.
	maxUnsent = 128 << 20
	// A folder whose write has failed is passed over for refusalPause, or until one of its files goes.
	refusalPause = 5 * time.Second
	// roomTimeout is how long a value waits for room while nothing changes, unless the server is away.
	roomTimeout = 30 * time.Second
	// Tasks may take the space of idle values at any time. They fill memory much faster than a disk.
	memoryCheckPause = 50 * time.Millisecond
	diskCheckPause   = 500 * time.Millisecond
)

// space is what the store knows of its room, apart from each folder's own counts. The store's lock guards it.
type space struct {
	promised int64 // the memory that tasks have asked for
	inMemory int64 // the bytes of all folders that are in memory
	passing  int   // drafts, and results that wait for their acknowledgement
	watched  map[*folder]bool
	changed  chan struct{} // nil unless someone waits for room
}

func (s *space) notify() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// use counts bytes in a folder. It needs the lock.
func (s *Store) use(f *folder, size int64) {
	f.used += size
	if f.memory != nil {
		s.space.inMemory += size
	}
}

// free undoes use. It needs the lock.
func (s *Store) free(f *folder, size int64) {
	s.use(f, -size)
	f.refusedAt = time.Time{}
	s.space.notify()
}

// limits are the most bytes that the store may have in a folder. Values may stay within the budget, which leaves half
// of the room to the tasks. Only the values that a task is using may go on up to the capacity.
type limits struct{ budget, capacity int64 }

func (s *Store) measure(f *folder) limits {
	free := f.free()
	s.mu.Lock()
	defer s.mu.Unlock()
	l := limits{budget: (f.used + free) / 2, capacity: f.used + free}
	if mem := s.config.Mem; f.memory != nil {
		elsewhere := s.space.inMemory - f.used
		l.budget = min(l.budget, min(mem/memoryPortion, mem-s.space.promised)-elsewhere)
	}
	return l
}

// Reserve returns a file that has space for a value of some size. To make room it evicts copies that nothing needs,
// then moves kept copies to another folder or to the server, and then waits for results to reach the server.
func (s *Store) Reserve(ctx context.Context, size int64) (*Draft, error) {
	if size < smallValue {
		draft, err := s.create(s.folders()[0], size, math.MaxInt64)
		if err == nil {
			return draft, nil
		}
	}
	for began, holdBack := time.Now(), true; ctx.Err() == nil; {
		changed, passing := s.awaitable()
		if draft := s.reserveInBudget(ctx, size); draft != nil {
			return draft, nil
		}
		draft, hopeful, err := s.reserveBeyondBudget(size, holdBack)
		if err == nil {
			return draft, nil
		}
		if hopeful && slices.ContainsFunc(s.folders(), func(f *folder) bool { return s.giveUpOne(ctx, f) }) {
			continue
		}
		if !hopeful || !passing || !holdBack {
			return nil, cmp.Or(ctx.Err(), s.explainNoRoom(size, err))
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(roomTimeout):
			holdBack = !s.config.Healthy() && time.Since(began) < s.config.Timeout
		}
	}
	return nil, ctx.Err()
}

func (s *Store) explainNoRoom(size int64, err error) error {
	return fmt.Errorf("the node has no room for a value of %s, in %s or in memory: %w; set $TMPDIR to a larger disk",
		task.FormatBytes(size), s.config.Scratch, err)
}

// awaitable returns a channel that closes when there may be more room, and reports whether some will come by itself.
func (s *Store) awaitable() (changed <-chan struct{}, passing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.space.changed == nil {
		s.space.changed = make(chan struct{})
	}
	return s.space.changed, s.space.passing > 0
}

// reserveInBudget returns nil if no folder's budget has room, even without the copies that can be moved away.
func (s *Store) reserveInBudget(ctx context.Context, size int64) *Draft {
	for {
		var crowded *folder
		for _, f := range s.folders() {
			budget := s.measure(f).budget
			draft, err := s.create(f, size, budget)
			if err == nil {
				return draft
			}
			s.mu.Lock()
			if f.used+size > budget && f.used-f.cached.bytes-f.kept.bytes+size <= budget {
				crowded = cmp.Or(crowded, f)
			}
			s.mu.Unlock()
		}
		if crowded == nil || !s.giveUpOne(ctx, crowded) {
			return nil
		}
	}
}

// reserveBeyondBudget prefers a disk to memory. With holdBack it puts nothing into memory while too many results there
// have yet to be sent. After a failure, hopeful says that freeing space could help.
func (s *Store) reserveBeyondBudget(size int64, holdBack bool) (draft *Draft, hopeful bool, failure error) {
	folders := slices.Clone(s.folders())
	if folders[0].memory != nil && folders[len(folders)-1].memory == nil {
		slices.Reverse(folders)
	}
	for _, f := range folders {
		capacity := s.measure(f).capacity
		limit := capacity
		s.mu.Lock()
		if holdBack && f.memory != nil && f.unsent > maxUnsent {
			limit = 0
		}
		s.mu.Unlock()
		draft, err := s.create(f, size, limit)
		if err == nil {
			draft.beyondBudget = true
			return draft, false, nil
		}
		hopeful = hopeful || (disk.IsFull(err) && size <= capacity)
		failure = cmp.Or(failure, err)
	}
	return nil, hopeful, failure
}

// claim counts a draft in a folder, if evicting copies that nothing needs can keep the folder within a limit.
func (s *Store) claim(f *folder, size, limit int64) error {
	s.mu.Lock()
	defer s.unlock()
	if f.used-f.cached.bytes+size > limit || time.Since(f.refusedAt) < refusalPause {
		return syscall.ENOSPC
	}
	for f.used+size > limit {
		f.cached.oldest().evict()
	}
	s.use(f, size)
	s.space.passing++
	return nil
}

// giveUpOne frees a folder of one idle copy, and reports whether it could.
func (s *Store) giveUpOne(ctx context.Context, from *folder) bool {
	s.mu.Lock()
	f := cmp.Or(from.cached.oldest(), from.kept.oldest())
	if f == nil {
		s.mu.Unlock()
		return false
	}
	if !f.kept || f.stored {
		f.evict()
		s.unlock()
		return true
	}
	f.pin()
	s.mu.Unlock()
	if s.spill(f) || (s.config.Healthy() && s.upload(ctx, f) == nil) {
		f.discard()
		return true
	}
	f.Release()
	return false
}

// spill puts a copy in another folder in the place of a pinned file, and reports whether any had room for it.
func (s *Store) spill(f *File) bool {
	for _, other := range s.folders() {
		if other == f.folder {
			continue
		}
		draft, err := s.create(other, f.size, s.measure(other).budget)
		if err != nil || draft.fill(copyOf(f.path)) != nil {
			return false
		}
		moved := draft.file(f.id)
		s.mu.Lock()
		defer s.unlock()
		moved.kept, moved.stored = f.kept, f.stored
		moved.pin()
		if s.copies[f.id] == f {
			s.copies[f.id] = moved
			s.announce(f.id, held)
		}
		moved.release()
		return true
	}
	return false
}

// trim brings a folder back within its budget, as far as its idle copies allow.
func (s *Store) trim(ctx context.Context, f *folder) {
	for {
		budget := s.measure(f).budget
		s.mu.Lock()
		over := f.used > budget
		s.mu.Unlock()
		if !over || !s.giveUpOne(ctx, f) {
			return
		}
	}
}

// noteIdle has a folder trimmed for as long as it has idle copies that matter. It needs the lock.
func (s *Store) noteIdle(f *folder) {
	if s.space.watched[f] || f.cached.bytes+f.kept.bytes < smallValue {
		return
	}
	if s.space.watched == nil {
		s.space.watched = map[*folder]bool{}
	}
	s.space.watched[f] = true
	pause := diskCheckPause
	if f.memory != nil {
		pause = memoryCheckPause
	}
	time.AfterFunc(pause, func() {
		s.trim(context.Background(), f)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.space.watched[f] = false
		s.noteIdle(f)
	})
}

// Promise sets memory aside for a task, and moves values out of it. A negative size gives the memory back.
func (s *Store) Promise(mem int64) {
	s.mu.Lock()
	s.space.promised += mem
	crowded := mem > 0 && s.space.inMemory > max(s.config.Mem-s.space.promised, smallValue)
	s.mu.Unlock()
	if !crowded {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), roomTimeout)
	defer cancel()
	for _, f := range s.folders() {
		if f.memory != nil {
			s.trim(ctx, f)
		}
	}
}
