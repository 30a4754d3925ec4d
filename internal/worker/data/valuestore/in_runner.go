package valuestore

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

// runnerTimeout bounds how long a value stays in a process. Its memory is not counted there, and dies with the process.
const runnerTimeout = time.Second

// crowdedPause is how long a node counts as crowded after a value has found no room.
const crowdedPause = 10 * time.Minute

// Owner is the process that has an [InRunner] value. Unless the value is taken, one of the two methods is called, once.
type Owner interface {
	// Write puts the value into a file that exists.
	Write(path string) error
	Discard()
}

// InRunner is a result that has no file yet, because its only reader may run in the process that made it. To the server
// it is a kept copy like any other. Its file is written as soon as anyone else wants it.
type InRunner struct {
	store *Store
	id    protocol.ValueID
	size  int64
	owner Owner
	timer *time.Timer

	// The store's lock guards these.
	taken   bool
	settled chan struct{} // nil until the owner is asked to write or discard the value, and closed once it has
}

// AllowsInRunner reports whether a result may stay in its runner. It may not on a crowded node: if no file can be made
// when the runner is needed for another call, the value is lost.
func (s *Store) AllowsInRunner() bool {
	crowdedAt := s.space.crowdedAt.Load()
	return !s.Leaving() && (crowdedAt == nil || time.Since(*crowdedAt) > crowdedPause)
}

// AddInRunner adds a call's value that its owner still has.
func (s *Store) AddInRunner(id protocol.ValueID, size int64, owner Owner) *InRunner {
	d := &InRunner{store: s, id: id, size: size, owner: owner}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inRunners[id] = d
	s.announce(id, held)
	d.timer = time.AfterFunc(s.runnerTimeout, func() { _ = d.Settle(context.Background()) })
	return d
}

// Take gives the value to a call that will run in its owner, and reports false if it is too late for that.
// The call may change the value, so [InRunner.UsedUp] must follow, or else [InRunner.GiveBack].
func (d *InRunner) Take() bool {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.timer.Stop()
	d.taken = d.settled == nil
	return d.taken
}

// GiveBack undoes [InRunner.Take] for a call that never began.
func (d *InRunner) GiveBack() {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.taken = false
	d.timer.Reset(d.store.runnerTimeout)
}

// UsedUp tells the server that a value which was taken exists no more.
func (d *InRunner) UsedUp() {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.lose()
}

// lose needs the lock.
func (d *InRunner) lose() {
	if s := d.store; s.inRunners[d.id] == d {
		delete(s.inRunners, d.id)
		s.announce(d.id, gone)
	}
}

// Settle returns when the owner is no longer needed for the value, which may be nil. It fails only if ctx ends.
func (d *InRunner) Settle(ctx context.Context) error {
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
func (d *InRunner) start() {
	if d.taken || d.settled != nil {
		return
	}
	d.timer.Stop()
	d.settled = make(chan struct{})
	needed := d.store.inRunners[d.id] == d
	go func() {
		defer close(d.settled)
		if needed {
			d.write()
		} else {
			d.owner.Discard()
		}
	}()
}

func (d *InRunner) write() {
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
	if s.inRunners[d.id] != d {
		f.forget()
	}
	delete(s.inRunners, d.id)
	f.release()
}
