package valuestore

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

// Draft is the file of a value that is being written, by the worker or by another process. It must end with one of
// [Draft.AddResult], [Draft.Discard] and [Draft.Refuse].
type Draft struct {
	*os.File
	store        *Store
	folder       *folder
	size         int64
	beyondBudget bool
}

// create makes a draft in a folder, unless the store would then have more than a limit there.
func (s *Store) create(f *folder, size, limit int64) (*Draft, error) {
	if err := s.space.claim(f, size, limit); err != nil {
		return nil, err
	}
	d := &Draft{store: s, folder: f, size: size}
	path, err := s.newPath(f)
	if err == nil {
		d.File, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err == nil && size >= smallValue {
		err = d.allocate()
	}
	if err != nil {
		d.Discard()
		return nil, err
	}
	return d, nil
}

// allocate fails only for want of space. Many file systems cannot allocate, and the write is then the test.
func (d *Draft) allocate() error {
	if err := unix.Fallocate(int(d.Fd()), 0, 0, d.size); disk.IsFull(err) {
		return err
	}
	return nil
}

// Discard removes the draft, which may be nil.
func (d *Draft) Discard() { d.end(time.Time{}) }

// Refuse is [Draft.Discard] for a draft that could not be written. The next draft then goes to another folder, or
// waits until room has been made in this one.
func (d *Draft) Refuse() { d.end(time.Now()) }

func (d *Draft) end(refusedAt time.Time) {
	if d == nil {
		return
	}
	if d.File != nil {
		_ = d.Close()
		_ = os.Remove(d.Name())
	}
	s := d.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.space.inFlight--
	s.space.use(d.folder, -d.size)
	if !refusedAt.IsZero() {
		d.folder.refusedAt = refusedAt
	}
	if d.File != nil {
		s.space.notify()
	}
}

// fill writes the draft, and ends it after a failure.
func (d *Draft) fill(write func(*os.File) error) error {
	err := write(d.File)
	if err == nil {
		err = d.Close() // a network file system reports a failed write here
	}
	if disk.IsFull(err) {
		d.Refuse()
	} else if err != nil {
		d.Discard()
	}
	return err
}

// write reserves a draft and fills it.
func (s *Store) write(ctx context.Context, size int64, write func(*os.File) error) (*Draft, error) {
	for tries := 0; ; tries++ {
		draft, err := s.Reserve(ctx, size)
		if err != nil {
			return nil, err
		}
		err = draft.fill(write)
		if !disk.IsFull(err) || tries == len(s.folders()) {
			return draft, err
		}
	}
}

// file turns the draft into a file that is not yet in the store.
func (d *Draft) file(id protocol.ValueID) *File {
	_ = d.Close()
	s := d.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.space.inFlight--
	s.space.notify()
	return &File{store: s, id: id, size: d.size, path: d.Name(), folder: d.folder}
}

// add makes a copy of the draft's value known to the server, which may then send other workers here for it.
func (d *Draft) add(id protocol.ValueID, kept bool) *File {
	s, f := d.store, d.file(id)
	f.kept = kept
	s.mu.Lock()
	defer s.unlock()
	s.announce(id, held)
	return s.insert(f)
}

// MayStay reports whether the worker can afford to keep the draft's value.
func (d *Draft) MayStay() bool {
	_, err := os.Stat(d.Name())
	return err == nil && !d.beyondBudget && d.size >= smallValue && !d.store.Leaving()
}

// AddResult is add for a call's value. One that is not kept must be sent to the server. The file stays until
// acknowledged is called, when the server has the call's report.
func (d *Draft) AddResult(id protocol.ValueID, kept bool) (acknowledged func()) {
	s, f := d.store, d.file(id)
	unsent := d.size
	if kept {
		f.kept, unsent = true, 0
	}
	s.mu.Lock()
	defer s.unlock()
	f = s.insert(f)
	s.announce(id, held)
	s.space.inFlight++
	d.folder.unsent += unsent
	return func() {
		s.mu.Lock()
		defer s.unlock()
		s.space.inFlight--
		d.folder.unsent -= unsent
		f.release()
		s.space.notify()
	}
}

// Size is the size of the draft's value.
func (d *Draft) Size() int64 { return d.size }
