package valuestore

import (
	"context"
	"log"
	"os"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
)

// maxUploads keeps many workers from flooding the login node's disk.
const maxUploads = 2

// uploads puts values into the cluster's directory.
type uploads struct {
	store *Store
	slots chan struct{}
	// running has the uploads in the background. The store's lock guards it.
	running map[protocol.ValueID]context.CancelFunc
}

// sendNamed puts a value that is here into the cluster's directory, and tells the server so.
func (u *uploads) sendNamed(ctx context.Context, id protocol.ValueID) error {
	s := u.store
	f, err := s.pinHere(ctx, id)
	if err != nil {
		return err
	}
	if f == nil {
		return ErrMissing
	}
	defer f.Release()
	return u.send(ctx, f)
}

// start is sendNamed in the background, which also tells the server of a failure. It needs the lock.
func (u *uploads) start(id protocol.ValueID) {
	s := u.store
	if u.running[id] != nil {
		return
	}
	if d := s.inRunners[id]; d != nil {
		d.start() // at once, because the next order may start a call that would take the value
	}
	ctx, cancel := context.WithCancel(context.Background())
	u.running[id] = cancel
	go func() {
		defer cancel()
		err := u.sendNamed(ctx, id)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(u.running, id)
		if err == nil {
			s.announce(id, stored)
		} else {
			s.announce(id, unstored|gone)
		}
	}()
}

// send uploads a pinned file, unless it has been sent.
func (u *uploads) send(ctx context.Context, f *File) error {
	s := u.store
	select {
	case u.slots <- struct{}{}:
		defer func() { <-u.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	sent := f.stored
	s.mu.Unlock()
	if !sent && !s.config.Links.Store(f.id.Job, f.id.Name, f.path) {
		file, err := os.Open(f.path)
		if err != nil {
			f.Share().discard()
			return err
		}
		defer file.Close()
		err = s.config.Server.Blobs(f.id.Job).PutFile(ctx, f.id.Name, file, f.size)
		if err != nil {
			return err
		}
	}
	s.noteStored(f)
	return nil
}

func (s *Store) noteStored(f *File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.stored = true
	s.announce(f.id, stored)
}

// Leave starts to upload the kept copies, which would be lost with the worker. No result may stay from then on.
func (s *Store) Leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving = true
	if !s.config.Healthy() {
		return
	}
	for _, id := range s.unsaved() {
		s.uploads.start(id)
	}
}

// Leaving reports whether [Store.Leave] has been called.
func (s *Store) Leaving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leaving
}

// Saving reports whether an upload, or the news of one, is still under way.
func (s *Store) Saving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.uploads.running) > 0 || s.news.pending.Load()
}

// Unsaved lists the kept copies that are not in the cluster's directory.
func (s *Store) Unsaved() []protocol.ValueID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unsaved()
}

func (s *Store) unsaved() (ids []protocol.ValueID) {
	for id, f := range s.copies {
		if f.kept && !f.stored {
			ids = append(ids, id)
		}
	}
	for id, d := range s.inRunners {
		if !d.taken {
			ids = append(ids, id)
		}
	}
	return ids
}

// SaveTo copies the unsaved values into the cluster's directory, for a worker that must exit while there is no server.
// It calls next with the size of each value before it copies that value.
func (s *Store) SaveTo(directory blobs.Blobs, next func(size int64)) {
	for _, id := range s.Unsaved() {
		f, _ := s.pinHere(context.Background(), id) // this context cannot end
		if f == nil {
			continue
		}
		next(f.size)
		err := directory.Copy(id.Job, id.Name, f.path)
		if err == nil {
			s.noteStored(f)
		} else {
			log.Printf("cannot save a value of job %d, so it will be made again: %v", id.Job, err)
		}
		f.Release()
	}
}
