package valuestore

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// deferTimeout bounds how long a value stays in a process. Its memory is not counted there, and dies with the process.
const deferTimeout = time.Second

// Owner is the process that has a [Deferred] value. Unless the value is taken, one of the two methods is called, once.
type Owner interface {
	// Write puts the value into a file that exists.
	Write(path string) error
	Discard()
}

// Deferred is a result that has no file yet, because its only reader may run in the process that made it. To the server
// it is a kept copy like any other. Its file is written as soon as anyone else wants it.
type Deferred struct {
	store *Store
	id    protocol.ValueID
	size  int64
	owner Owner
	timer *time.Timer

	// The store's lock guards these.
	taken   bool
	settled chan struct{} // nil until the owner is asked to write or discard the value, and closed once it has
}

// Defer adds a call's value that its owner still has.
func (s *Store) Defer(id protocol.ValueID, size int64, owner Owner) *Deferred {
	d := &Deferred{store: s, id: id, size: size, owner: owner}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deferred[id] = d
	s.announce(id, held)
	d.timer = time.AfterFunc(s.deferTimeout, func() { _ = d.Settle(context.Background()) })
	return d
}

// Take gives the value to a call that will run in its owner, and reports false if it is too late for that.
// The call may change the value, so [Deferred.UsedUp] must follow, or else [Deferred.GiveBack].
func (d *Deferred) Take() bool {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.timer.Stop()
	d.taken = d.settled == nil
	return d.taken
}

// GiveBack undoes [Deferred.Take] for a call that never began.
func (d *Deferred) GiveBack() {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.taken = false
	d.timer.Reset(d.store.deferTimeout)
}

// UsedUp tells the server that a value which was taken exists no more.
func (d *Deferred) UsedUp() {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.lose()
}

// lose needs the lock.
func (d *Deferred) lose() {
	if s := d.store; s.deferred[d.id] == d {
		delete(s.deferred, d.id)
		s.announce(d.id, gone)
	}
}

// Settle returns when the owner is no longer needed for the value, which may be nil. It fails only if ctx ends.
func (d *Deferred) Settle(ctx context.Context) error {
	if d == nil {
		return nil
	}
	d.store.mu.Lock()
	d.start()
	settled := d.settled
	d.store.mu.Unlock()
	if settled == nil {
		return nil
	}
	select {
	case <-settled:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// start has the value written, or discarded if the server has dropped it. It needs the lock.
func (d *Deferred) start() {
	if d.taken || d.settled != nil {
		return
	}
	d.timer.Stop()
	d.settled = make(chan struct{})
	needed := d.store.deferred[d.id] == d
	go func() {
		defer close(d.settled)
		if needed {
			d.write()
		} else {
			d.owner.Discard()
		}
	}()
}

func (d *Deferred) write() {
	s := d.store
	draft, err := s.Reserve(context.Background(), d.size)
	if err == nil {
		err = draft.fill(func(to *os.File) error { return d.owner.Write(to.Name()) })
	} else {
		d.owner.Discard()
	}
	if err != nil {
		log.Printf("the value %s of job %d is lost, and will be made again: %v", d.id.Name, d.id.Job, err)
		d.UsedUp()
		return
	}
	f := draft.file(d.id)
	f.kept = true
	s.mu.Lock()
	defer s.unlock()
	f = s.insert(f)
	if s.deferred[d.id] != d {
		f.forget()
	}
	delete(s.deferred, d.id)
	f.release()
}
