package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// maxIdleParents bounds the warm interpreters of one executor, which may give each call its own directory.
const maxIdleParents = 8

// Forker is what [Parents] needs of a [Parent].
type Forker interface {
	Fork(*Spec) (*Runner, error)
	Alive() bool
	Close()
}

// Parents holds one job's parents by key. Parents with different keys start concurrently. It is safe for concurrent
// use, and its zero value is ready.
type Parents struct {
	failures Failures

	mu    sync.Mutex
	byKey map[string]*sharedParent
	idle  []*sharedParent // least recently used first
}

type sharedParent struct {
	key   string
	users int // who start it, wait for it or fork from it

	// The rest is set before started is closed. A start that was canceled leaves neither.
	started chan struct{}
	parent  Forker
	err     error
}

// Fork forks from the key's parent. If there is none it calls start, which must return when ctx ends.
func (ps *Parents) Fork(ctx context.Context, key string, spec *Spec, start func() (Forker, error)) (*Runner, error) {
	for ctx.Err() == nil {
		r, again, err := ps.tryFork(ctx, key, spec, start)
		if !again {
			return r, err
		}
	}
	return nil, ctx.Err()
}

// tryFork returns again if the parent's start was canceled, because another caller may have canceled it.
func (ps *Parents) tryFork(
	ctx context.Context, key string, spec *Spec, start func() (Forker, error),
) (r *Runner, again bool, err error) {
	shared, isNew := ps.use(key)
	defer ps.release(shared)
	if isNew {
		if err := ps.start(ctx, shared, start); err != nil {
			return nil, false, err
		}
	}
	select {
	case <-shared.started:
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	if shared.parent == nil {
		return nil, shared.err == nil, shared.err
	}
	r, err = shared.parent.Fork(spec)
	return r, false, err
}

// TransientError is a failed start that is not remembered, because the next start may work.
type TransientError struct{ Err error }

func (e TransientError) Error() string { return e.Err.Error() }

// start starts a parent for all who wait for it. It returns only a [TransientError], which is for its own caller.
func (ps *Parents) start(ctx context.Context, shared *sharedParent, start func() (Forker, error)) error {
	defer close(shared.started)
	shared.err = ps.failures.Recent(shared.key)
	if shared.err != nil {
		return nil
	}
	parent, err := start()
	if _, transient := errors.AsType[TransientError](err); transient {
		return err
	}
	if err == nil {
		shared.parent = parent
	} else if ctx.Err() == nil {
		shared.err = err
		ps.failures.Note(shared.key, err)
	}
	return nil
}

// useless reports whether the parent has failed to start, or has died since.
func (s *sharedParent) useless() bool {
	select {
	case <-s.started:
		return s.parent == nil || !s.parent.Alive()
	default:
		return false
	}
}

// use returns the parent for a key, which is not closed until release. If isNew is set, the caller must start it.
func (ps *Parents) use(key string) (shared *sharedParent, isNew bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	shared = ps.byKey[key]
	if shared != nil && !shared.useless() {
		ps.idle = slices.DeleteFunc(ps.idle, func(other *sharedParent) bool { return other == shared })
		shared.users++
		return shared, false
	}
	if ps.byKey == nil {
		ps.byKey = map[string]*sharedParent{}
	}
	shared = &sharedParent{key: key, users: 1, started: make(chan struct{})}
	ps.byKey[key] = shared
	return shared, true
}

// release closes the idle parents that are useless, and the longest unused beyond the limit.
func (ps *Parents) release(shared *sharedParent) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	shared.users--
	if shared.users > 0 {
		return
	}
	var kept []*sharedParent
	for _, other := range append(ps.idle, shared) {
		if other.useless() {
			ps.discard(other)
		} else {
			kept = append(kept, other)
		}
	}
	if len(kept) > maxIdleParents {
		ps.discard(kept[0])
		kept = kept[1:]
	}
	ps.idle = kept
}

func (ps *Parents) discard(shared *sharedParent) {
	if ps.byKey[shared.key] == shared {
		delete(ps.byKey, shared.key)
	}
	if shared.parent != nil {
		shared.parent.Close()
	}
}

// Close ends the parents. No [Parents.Fork] may be under way.
func (ps *Parents) Close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, shared := range ps.idle {
		ps.discard(shared)
	}
	ps.idle = nil
}

// failureMemory is how long a failed start of Python is remembered. The calls that follow fail at once and need not
// wait, but a repair is still noticed soon.
const failureMemory = 5 * time.Second

// Failures remembers for a short while why interpreters could not start. It is safe for concurrent use.
type Failures struct{ byKey sync.Map }

// Note records a failure.
func (f *Failures) Note(key string, err error) {
	f.byKey.Store(key, &err)
	time.AfterFunc(failureMemory, func() { f.byKey.CompareAndDelete(key, &err) })
}

// Recent returns a key's failure, or nil if it has had none lately.
func (f *Failures) Recent(key string) error {
	if failure, found := f.byKey.Load(key); found {
		return *failure.(*error)
	}
	return nil
}
