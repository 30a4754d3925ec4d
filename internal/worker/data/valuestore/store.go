// Package valuestore keeps a worker's large values, as one file each, and moves them between workers.
//
// [Store.Pin] gives a value's file, which it fetches if it must. [Store.Reserve] gives space for a new value, and makes
// room if it must. A [Lease] does both for one attempt. An [InRunner] value is still in the process that made it. The
// server decides which copies must be kept and where to fetch from: [Store.News] tells it what has changed here, and
// [Store.Obey] takes its orders.
package valuestore

import (
	"container/list"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/data/localblobs"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

// maxCached bounds the number of copies that nothing needs, because each costs an inode however small it is.
const maxCached = 4096

// Config is what a store needs of its worker.
type Config struct {
	Scratch scratch.Folder
	Mem     int64 // the worker's memory
	// Limited says that the user's limits leave the worker few files or threads to spare.
	Limited bool
	Peers   *peer.Client
	Server  *client.Client
	Links   *localblobs.Links
	// Healthy reports whether the server is there. Timeout is how long a value waits for a server that is not.
	Healthy func() bool
	Timeout time.Duration
}

// Store holds the values of all of a worker's jobs. It is safe for concurrent use.
type Store struct {
	config        Config
	runnerTimeout time.Duration
	// folders lists the places for files, the best first. Finding them is left until the first value.
	folders   func() []*folder
	made      atomic.Int64 // files so far
	downloads chan struct{}
	uploads   uploads
	space     space
	leases    leases
	news      news

	// The lock is taken under the uplink's, so nothing that takes that one may be called while it is held.
	mu        sync.Mutex
	copies    map[protocol.ValueID]*File
	inRunners map[protocol.ValueID]*InRunner
	fetches   map[protocol.ValueID]*fetch
	leaving   bool
	trash     []string // paths that unlock removes
}

// New returns an empty store. Its files are in folders that the worker's keeper removes.
func New(config Config) *Store {
	downloads := maxDownloads
	if config.Limited {
		downloads = fewDownloads
	}
	s := &Store{
		config:        config,
		runnerTimeout: runnerTimeout,
		folders:       sync.OnceValue(func() []*folder { return findFolders(config.Scratch) }),
		downloads:     make(chan struct{}, downloads),
		leases:        leases{turn: make(chan struct{}, 1)},
		copies:        map[protocol.ValueID]*File{},
		inRunners:     map[protocol.ValueID]*InRunner{},
		fetches:       map[protocol.ValueID]*fetch{},
	}
	s.space = space{store: s}
	s.uploads = uploads{
		store: s, slots: make(chan struct{}, maxUploads), running: map[protocol.ValueID]context.CancelFunc{},
	}
	return s
}

// unlock frees the lock, and then removes the files that were given up under it.
func (s *Store) unlock() {
	trash := s.trash
	s.trash = nil
	s.mu.Unlock()
	removeAll(trash)
}

func removeAll(paths []string) {
	for _, path := range paths {
		_ = os.Remove(path)
	}
}

// File is a whole value on this node. Whoever is given one has pinned it, and must release it. Nothing may write to it.
// The methods of a nil File do nothing.
type File struct {
	store  *Store
	id     protocol.ValueID
	size   int64
	path   string
	folder *folder
	// inline marks a value that came inside a message, of which the server need not hear.
	inline bool

	// The store's lock guards these.
	users        int
	kept, stored bool
	idle         *list.Element // its place in one of its folder's lists, while it has no users
}

// Path is where the file stays until it is released.
func (f *File) Path() string {
	if f == nil {
		return ""
	}
	return f.path
}

// Share pins the file once more.
func (f *File) Share() *File {
	if f != nil {
		f.store.mu.Lock()
		defer f.store.mu.Unlock()
		f.pin()
	}
	return f
}

// pin needs the lock.
func (f *File) pin() {
	if f.idle != nil {
		f.list().remove(f)
	}
	f.users++
}

func (f *File) list() *idleList {
	if f.kept {
		return &f.folder.kept
	}
	return &f.folder.cached
}

// Release lets the store move or remove the file.
func (f *File) Release() {
	if f != nil {
		f.store.mu.Lock()
		defer f.store.unlock()
		f.release()
	}
}

// release needs the lock.
func (f *File) release() {
	s := f.store
	f.users--
	if f.users > 0 {
		return
	}
	if s.copies[f.id] != f {
		s.trash = append(s.trash, f.path)
		s.space.free(f.folder, f.size)
		return
	}
	f.list().add(f)
	if f.folder.cached.files.Len() > maxCached {
		f.folder.cached.oldest().evict()
	}
	s.space.noteIdle(f.folder)
}

// forget takes the copy out of the store. Its file goes with its last user. It needs the lock.
func (f *File) forget() {
	f.pin()
	if f.store.copies[f.id] == f {
		delete(f.store.copies, f.id)
	}
	f.release()
}

// evict is forget for a copy that the server counts on. It needs the lock.
func (f *File) evict() {
	if !f.inline && f.store.copies[f.id] == f {
		f.store.announce(f.id, gone)
	}
	f.forget()
}

// discard evicts and releases a pinned copy.
func (f *File) discard() {
	f.store.mu.Lock()
	defer f.store.unlock()
	f.evict()
	f.release()
}

// keep makes it a copy that only the server may drop. It needs the lock.
func (f *File) keep() {
	f.pin()
	f.kept = true
	f.release()
}

// insert adds a new file, and returns it pinned. If the value is here already, it returns that copy instead.
// It needs the lock.
func (s *Store) insert(f *File) *File {
	if t := s.fetches[f.id]; t != nil { // the server will take the new copy for the end of the want
		f.kept = f.kept || t.keep
		t.cancel()
		t.unlist()
	}
	f.pin()
	known := s.copies[f.id]
	if known == nil {
		s.copies[f.id] = f
		return f
	}
	f.release()
	known.pin()
	known.kept = known.kept || f.kept
	return known
}

// pinFile returns a value's file, or nil if there is none.
func (s *Store) pinFile(id protocol.ValueID) *File {
	s.mu.Lock()
	f := s.copies[id]
	if f != nil {
		f.pin()
	}
	s.mu.Unlock()
	// A cleaner of /tmp may have removed the file. It spares one that was used lately.
	if now := time.Now(); f != nil && errors.Is(os.Chtimes(f.path, now, now), fs.ErrNotExist) {
		f.discard()
		return nil
	}
	return f
}

// pinHere is pinFile for a value that may still be in its runner.
func (s *Store) pinHere(ctx context.Context, id protocol.ValueID) (*File, error) {
	s.mu.Lock()
	d := s.inRunners[id]
	if d != nil && d.taken {
		d.lose()
	}
	s.mu.Unlock()
	if err := d.Settle(ctx); err != nil {
		return nil, err
	}
	return s.pinFile(id), nil
}

// Name is equal for equal values, and "" for no value.
func Name(value task.Value) string {
	if value.Data == nil {
		return value.Blob
	}
	sum := sha256.Sum256(value.Data)
	return hex.EncodeToString(sum[:])
}

// PinValue is [Store.Pin] for a value that may be inside its message. It returns nil for no value.
func (s *Store) PinValue(ctx context.Context, job task.JobID, value task.Value) (*File, error) {
	id := protocol.ValueID{Job: job, Name: Name(value)}
	switch {
	case id.Name == "":
		return nil, nil
	case value.Data == nil:
		return s.Pin(ctx, id)
	}
	if f := s.pinFile(id); f != nil {
		return f, nil
	}
	draft, err := s.write(ctx, int64(len(value.Data)), func(to *os.File) error {
		_, err := to.Write(value.Data)
		return err
	})
	if err != nil {
		return nil, err
	}
	f := draft.file(id)
	f.inline = true
	s.mu.Lock()
	defer s.unlock()
	return s.insert(f), nil
}

// ReleaseJob evicts those of a job's copies that are not kept.
func (s *Store) ReleaseJob(job task.JobID) {
	s.mu.Lock()
	defer s.unlock()
	for id, f := range s.copies {
		if id.Job == job && !f.kept && f.users == 0 {
			f.evict()
		}
	}
}

// Obey carries out one of the server's orders. It waits for neither a disk nor the network.
func (s *Store) Obey(order *protocol.ValueOrder) {
	id := order.ValueID
	s.mu.Lock()
	defer s.mu.Unlock()
	f, d := s.copies[id], s.inRunners[id]
	switch {
	case order.Drop:
		s.drop(id)
	case f == nil && d == nil:
		s.steerFetch(order)
	case order.Keep || order.Source != nil:
		if f != nil && order.Keep {
			f.keep()
		}
		s.announce(id, held)
	}
	if order.Store {
		s.uploads.start(id)
	}
	if len(s.trash) > 0 {
		go removeAll(s.trash)
		s.trash = nil
	}
}

// drop needs the lock.
func (s *Store) drop(id protocol.ValueID) {
	if cancel := s.uploads.running[id]; cancel != nil {
		cancel()
	}
	if f := s.copies[id]; f != nil {
		f.forget()
	}
	if d := s.inRunners[id]; d != nil {
		delete(s.inRunners, id)
		d.start()
	}
	if t := s.fetches[id]; t != nil {
		t.keep = false
		t.cancelIfUnwanted()
	}
}
