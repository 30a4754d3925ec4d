package valuestore

import (
	"cmp"
	"context"
	"errors"
	"log"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// crowdedTimeout bounds a wait for the room that other calls are using, because one of them may be waiting in turn for
// the call that has no room.
const crowdedTimeout = time.Hour

// Lease is the set of values that one attempt has pinned. The zero value has none.
//
// An attempt that finds no room while others are using theirs waits for them to end. It gives up its own values
// meanwhile, and does not count as one to wait for, so attempts never wait for each other.
type Lease struct {
	store *Store // nil until the first pin

	// The store's lock guards these.
	files  []*File
	active bool
}

// leases is what the store knows of all leases.
type leases struct {
	// turn lets those that have found no room try again one at a time, as several could each get only a part.
	turn chan struct{}

	// The store's lock guards these.
	active int // the leases that will free their room by themselves
	ended  int // how often one has stopped being active
}

// Pin is [Store.PinValue] for several values. It returns their paths, with "" for no value. Endless says that the
// attempt may run for as long as its job, so that others must not wait for it.
func (l *Lease) Pin(
	ctx context.Context, s *Store, job task.JobID, values []task.Value, endless bool,
) ([]string, error) {
	l.store = s
	paths := make([]string, len(values))
	isActive := !endless && slices.ContainsFunc(values, func(value task.Value) bool { return value.Blob != "" })
	try := func() error {
		if isActive {
			l.setActive(true)
		}
		files, err := s.pinAll(ctx, job, values)
		if err != nil {
			l.setActive(false)
			return err
		}
		for i, file := range files {
			paths[i] = file.Path()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		l.files = append(l.files, files...)
		return nil
	}
	err := try()
	if !isCrowded(err) {
		return paths, err
	}
	select {
	case s.leases.turn <- struct{}{}:
		defer func() { <-s.leases.turn }()
	case <-ctx.Done():
		return paths, ctx.Err()
	}
	ownEndings := 0
	if isActive {
		ownEndings = 1
	}
	return paths, s.whileCrowded(ctx, ownEndings, try)
}

// Reserve is [Store.Reserve] for the result of the lease's attempt. With stillRead, the attempt keeps its values even
// if it has to wait, because others of its processes may have yet to open them.
func (l *Lease) Reserve(ctx context.Context, s *Store, size int64, stillRead bool) (*Draft, error) {
	draft, err := s.Reserve(ctx, size)
	if !isCrowded(err) {
		return draft, err
	}
	l.setActive(false)
	if !stillRead {
		l.Release()
	}
	err = s.whileCrowded(ctx, 0, func() (err error) {
		draft, err = s.Reserve(ctx, size)
		return err
	})
	return draft, err
}

// Share pins one of the files once more, for a user that may outlast the attempt. It returns nil for "".
func (l *Lease) Share(path string) *File {
	if path == "" {
		return nil
	}
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	i := slices.IndexFunc(l.files, func(file *File) bool { return file.Path() == path })
	if i < 0 {
		return nil
	}
	l.files[i].pin()
	return l.files[i]
}

// Release lets the store move or remove the files.
func (l *Lease) Release() {
	s := l.store
	if s == nil {
		return
	}
	s.mu.Lock()
	for _, file := range l.files {
		if file != nil {
			file.release()
		}
	}
	l.files = nil
	wasActive := l.active
	s.unlock()
	if wasActive { // only now, when the files that nothing needs have gone from the disk
		l.setActive(false)
	}
}

func (l *Lease) setActive(active bool) {
	s := l.store
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.active == active {
		return
	}
	l.active = active
	if active {
		s.leases.active++
		return
	}
	s.leases.active--
	s.leases.ended++
	s.space.notify()
}

// crowdedError says that a value would fit if the other values were not there.
type crowdedError struct{ error }

func (e crowdedError) Unwrap() error { return e.error }

func isCrowded(err error) bool {
	_, crowded := errors.AsType[crowdedError](err)
	return crowded
}

// whileCrowded calls try again each time that another lease has ended, until none is left to wait for. A try that fails
// ends ownEndings leases itself.
func (s *Store) whileCrowded(ctx context.Context, ownEndings int, try func() error) error {
	waiting, stop := context.WithTimeout(ctx, crowdedTimeout)
	defer stop()
	for tries := 0; ; tries++ {
		s.mu.Lock()
		ended := s.leases.ended + ownEndings
		s.mu.Unlock()
		err := try()
		if !isCrowded(err) {
			return err
		}
		if tries == 0 {
			log.Printf("a call waits for other calls to end, because %v", err)
		}
		if !s.awaitLeaseEnd(waiting, ended) {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

// awaitLeaseEnd waits until more than some number of leases have ended. It reports false if that will not happen.
func (s *Store) awaitLeaseEnd(ctx context.Context, ended int) bool {
	for {
		changed, _ := s.space.awaitable()
		s.mu.Lock()
		hasEnded, active := s.leases.ended > ended, s.leases.active
		s.mu.Unlock()
		if hasEnded || active == 0 {
			return hasEnded
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
