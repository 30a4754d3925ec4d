package valuestore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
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

// space decides where a value goes, and makes room for it.
type space struct {
	store     *Store
	crowdedAt atomic.Pointer[time.Time] // when other values last left no room for one

	// The store's lock guards these.
	promised int64 // the memory that tasks have asked for
	inMemory int64 // the bytes of all folders that are in memory
	inFlight int   // drafts, and results that wait for their acknowledgement
	watched  map[*folder]bool
	changed  chan struct{} // nil unless someone waits for room
}

func (sp *space) notify() {
	if sp.changed != nil {
		close(sp.changed)
		sp.changed = nil
	}
}

// Reserve returns a file that has space for a value of some size.
func (s *Store) Reserve(ctx context.Context, size int64) (*Draft, error) {
	return s.space.reserve(ctx, size)
}

// use counts bytes in a folder. It needs the lock.
func (sp *space) use(f *folder, size int64) {
	f.used += size
	if f.memory != nil {
		sp.inMemory += size
	}
}

// free undoes use. It needs the lock.
func (sp *space) free(f *folder, size int64) {
	sp.use(f, -size)
	f.refusedAt = time.Time{}
	sp.notify()
}

// limits are the most bytes that the store may have in a folder. Values may stay within the budget, which leaves half
// of the room to the tasks. Only the values that a task is using may go on up to the capacity.
type limits struct{ budget, capacity int64 }

func (sp *space) measure(f *folder) limits {
	free := f.free()
	sp.store.mu.Lock()
	defer sp.store.mu.Unlock()
	l := limits{budget: (f.used + free) / 2, capacity: f.used + free}
	if mem := sp.store.config.Mem; f.memory != nil {
		elsewhere := sp.inMemory - f.used
		l.budget = min(l.budget, min(mem/memoryPortion, mem-sp.promised)-elsewhere)
	}
	return l
}

// reserve makes room if it must. It evicts copies that nothing needs, then moves kept copies to another folder or to
// the server, and then waits for results to reach the server.
func (sp *space) reserve(ctx context.Context, size int64) (*Draft, error) {
	if size < smallValue {
		draft, err := sp.store.create(sp.store.folders()[0], size, math.MaxInt64)
		if err == nil {
			return draft, nil
		}
	}
	for began, holdBack := time.Now(), true; ctx.Err() == nil; {
		changed, inFlight := sp.awaitable()
		if draft := sp.reserveInBudget(ctx, size); draft != nil {
			return draft, nil
		}
		draft, couldFit, err := sp.reserveBeyondBudget(size, holdBack)
		if err == nil {
			return draft, nil
		}
		if couldFit && slices.ContainsFunc(sp.store.folders(), func(f *folder) bool { return sp.giveUpOne(ctx, f) }) {
			continue
		}
		if !couldFit {
			return nil, cmp.Or(ctx.Err(), sp.explainNoRoom(size, err))
		}
		if !inFlight || !holdBack {
			sp.crowdedAt.Store(new(time.Now()))
			return nil, cmp.Or[error](ctx.Err(), crowdedError{sp.explainNoRoom(size, err)})
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(roomTimeout):
			holdBack = !sp.store.config.Healthy() && time.Since(began) < sp.store.config.Timeout
		}
	}
	return nil, ctx.Err()
}

func (sp *space) explainNoRoom(size int64, err error) error {
	return fmt.Errorf("the node has no room for a value of %s, in %s or in memory: %w; set $TMPDIR to a larger disk",
		task.FormatBytes(size), sp.store.config.Scratch, err)
}

// awaitable returns a channel that closes when there may be more room, and reports whether some will come by itself.
func (sp *space) awaitable() (changed <-chan struct{}, inFlight bool) {
	sp.store.mu.Lock()
	defer sp.store.mu.Unlock()
	if sp.changed == nil {
		sp.changed = make(chan struct{})
	}
	return sp.changed, sp.inFlight > 0
}

// reserveInBudget returns nil if no folder's budget has room, even without the copies that can be moved away.
func (sp *space) reserveInBudget(ctx context.Context, size int64) *Draft {
	for {
		var crowded *folder
		for _, f := range sp.store.folders() {
			budget := sp.measure(f).budget
			draft, err := sp.store.create(f, size, budget)
			if err == nil {
				return draft
			}
			sp.store.mu.Lock()
			if f.used+size > budget && f.used-f.cached.bytes-f.kept.bytes+size <= budget {
				crowded = cmp.Or(crowded, f)
			}
			sp.store.mu.Unlock()
		}
		if crowded == nil || !sp.giveUpOne(ctx, crowded) {
			return nil
		}
	}
}

// reserveBeyondBudget prefers a disk to memory. With holdBack it puts nothing into memory while too many results there
// have yet to be sent. After a failure, couldFit says that freeing space could help.
func (sp *space) reserveBeyondBudget(size int64, holdBack bool) (draft *Draft, couldFit bool, failure error) {
	folders := slices.Clone(sp.store.folders())
	if folders[0].memory != nil && folders[len(folders)-1].memory == nil {
		slices.Reverse(folders)
	}
	for _, f := range folders {
		capacity := sp.measure(f).capacity
		limit := capacity
		sp.store.mu.Lock()
		if holdBack && f.memory != nil && f.unsent > maxUnsent {
			limit = 0
		}
		sp.store.mu.Unlock()
		draft, err := sp.store.create(f, size, limit)
		if err == nil {
			draft.beyondBudget = true
			return draft, false, nil
		}
		couldFit = couldFit || (disk.IsFull(err) && size <= capacity)
		failure = cmp.Or(failure, err)
	}
	return nil, couldFit, failure
}

// claim counts a draft in a folder, if evicting copies that nothing needs can keep the folder within a limit.
func (sp *space) claim(f *folder, size, limit int64) error {
	sp.store.mu.Lock()
	defer sp.store.unlock()
	if f.used-f.cached.bytes+size > limit || time.Since(f.refusedAt) < refusalPause {
		return syscall.ENOSPC
	}
	for f.used+size > limit {
		f.cached.oldest().evict()
	}
	sp.use(f, size)
	sp.inFlight++
	return nil
}

// giveUpOne frees a folder of one idle copy, and reports whether it could.
func (sp *space) giveUpOne(ctx context.Context, from *folder) bool {
	sp.store.mu.Lock()
	f := cmp.Or(from.cached.oldest(), from.kept.oldest())
	if f == nil {
		sp.store.mu.Unlock()
		return false
	}
	if !f.kept || f.stored {
		f.evict()
		sp.store.unlock()
		return true
	}
	f.pin()
	sp.store.mu.Unlock()
	if sp.spill(f) || (sp.store.config.Healthy() && sp.store.uploads.send(ctx, f) == nil) {
		f.discard()
		return true
	}
	f.Release()
	return false
}

// spill puts a copy in another folder in the place of a pinned file, and reports whether any had room for it.
func (sp *space) spill(f *File) bool {
	for _, other := range sp.store.folders() {
		if other == f.folder {
			continue
		}
		draft, err := sp.store.create(other, f.size, sp.measure(other).budget)
		if err != nil || draft.fill(copyOf(f.path)) != nil {
			return false
		}
		moved := draft.file(f.id)
		sp.store.mu.Lock()
		defer sp.store.unlock()
		moved.kept, moved.stored = f.kept, f.stored
		moved.pin()
		if sp.store.copies[f.id] == f {
			sp.store.copies[f.id] = moved
			sp.store.announce(f.id, held)
		}
		moved.release()
		return true
	}
	return false
}

// trim brings a folder back within its budget, as far as its idle copies allow.
func (sp *space) trim(ctx context.Context, f *folder) {
	for {
		budget := sp.measure(f).budget
		sp.store.mu.Lock()
		over := f.used > budget
		sp.store.mu.Unlock()
		if !over || !sp.giveUpOne(ctx, f) {
			return
		}
	}
}

// noteIdle has a folder trimmed for as long as it has idle copies that matter. It needs the lock.
func (sp *space) noteIdle(f *folder) {
	if sp.watched[f] || f.cached.bytes+f.kept.bytes < smallValue {
		return
	}
	if sp.watched == nil {
		sp.watched = map[*folder]bool{}
	}
	sp.watched[f] = true
	pause := diskCheckPause
	if f.memory != nil {
		pause = memoryCheckPause
	}
	time.AfterFunc(pause, func() {
		sp.trim(context.Background(), f)
		sp.store.mu.Lock()
		defer sp.store.mu.Unlock()
		sp.watched[f] = false
		sp.noteIdle(f)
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
			s.space.trim(ctx, f)
		}
	}
}
