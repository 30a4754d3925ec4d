package valuestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/peer"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// maxDownloads is how many values a worker asks for at once. Each download has one piece in memory, and writes into
	// space that was reserved for it.
	maxDownloads, fewDownloads = 16, 2
	// maxFailures ends a fetch whose sources fail for minutes although the server counts them as alive. The server has
	// a lower limit of its own, at which it turns to another way of getting the value. This one bounds all the ways.
	maxFailures  = 40
	failurePause = 100 * time.Millisecond
)

// ErrMissing says that no worker has a value any more, and nor does the server.
var ErrMissing = errors.New("a value that it takes was lost")

// Pin returns a value's file. Calls that want one value share one fetch.
func (s *Store) Pin(ctx context.Context, id protocol.ValueID) (*File, error) {
	for {
		f, err := s.pinHere(ctx, id)
		if f != nil || err != nil {
			return f, err
		}
		t := s.joinFetch(id)
		if t == nil {
			continue
		}
		f, err = t.await(ctx)
		// A fetch that others wait for is canceled only because the value has arrived in another way.
		if !errors.Is(err, context.Canceled) || ctx.Err() != nil {
			return f, err
		}
	}
}

// pinAll is [Store.PinValue] for several values, which are fetched side by side. After an error it has pinned none.
func (s *Store) pinAll(ctx context.Context, job task.JobID, values []task.Value) ([]*File, error) {
	files := make([]*File, len(values))
	var missing []int
	for i, value := range values {
		name := Name(value)
		files[i] = s.pinFile(protocol.ValueID{Job: job, Name: name})
		if files[i] == nil && name != "" {
			missing = append(missing, i)
		}
	}
	if missing == nil {
		return files, nil
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var pinning sync.WaitGroup
	for _, i := range missing {
		pinning.Go(func() {
			f, err := s.PinValue(ctx, job, values[i])
			files[i] = f
			if err != nil {
				fail(err)
			}
		})
	}
	pinning.Wait()
	if ctx.Err() == nil {
		return files, nil
	}
	for _, f := range files {
		f.Release()
	}
	return nil, context.Cause(ctx)
}

// fetch brings one value to this worker.
type fetch struct {
	store  *Store
	id     protocol.ValueID
	cancel context.CancelFunc
	orders chan *protocol.ValueOrder // the server's latest answer
	done   chan struct{}

	// The store's lock guards these.
	waiters int
	keep    bool   // the server is moving the value here
	asked   bool   // the server knows of the fetch, and must hear of its end
	failed  string // the token of the source that has failed last
	file    *File  // pinned once for each waiter
	err     error
}

// joinFetch returns nil if the value has arrived meanwhile.
func (s *Store) joinFetch(id protocol.ValueID) *fetch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.copies[id] != nil {
		return nil
	}
	t := s.fetches[id]
	if t == nil {
		t = s.startFetch(id, false)
	}
	t.waiters++
	return t
}

// startFetch needs the lock.
func (s *Store) startFetch(id protocol.ValueID, ordered bool) *fetch {
	ctx, cancel := context.WithCancel(context.Background())
	t := &fetch{
		store: s, id: id, cancel: cancel, asked: ordered,
		orders: make(chan *protocol.ValueOrder, 1), done: make(chan struct{}),
	}
	s.fetches[id] = t
	go func() {
		defer cancel()
		t.finish(t.run(ctx, ordered))
	}()
	return t
}

// steerFetch takes an order about a value that is not here. It needs the lock.
func (s *Store) steerFetch(order *protocol.ValueOrder) {
	id := order.ValueID
	t := s.fetches[id]
	if t == nil && order.Keep && order.Source != nil {
		t = s.startFetch(id, true)
	}
	if t == nil {
		if order.Keep || order.Source != nil {
			s.announce(id, gone|unwanted)
		}
		return
	}
	t.keep = t.keep || order.Keep
	if order.Source == nil && !order.Missing {
		return
	}
	t.asked = true
	t.dropOrder()
	t.orders <- order
}

// dropOrder forgets an answer that has not been used. It needs the lock.
func (t *fetch) dropOrder() {
	select {
	case <-t.orders:
	default:
	}
}

func (t *fetch) await(ctx context.Context) (*File, error) {
	select {
	case <-t.done:
		return t.file, t.err
	case <-ctx.Done():
	}
	t.store.mu.Lock()
	defer t.store.unlock()
	if t.file != nil {
		t.file.release()
	}
	t.waiters--
	t.cancelIfUnwanted()
	return nil, ctx.Err()
}

// cancelIfUnwanted needs the lock.
func (t *fetch) cancelIfUnwanted() {
	if t.waiters == 0 && !t.keep {
		t.cancel()
		t.unlist()
	}
}

// unlist lets a later call start a new fetch. It needs the lock.
func (t *fetch) unlist() {
	s := t.store
	if s.fetches[t.id] != t {
		return
	}
	delete(s.fetches, t.id)
	if t.asked {
		s.announce(t.id, unwanted)
	}
}

func (t *fetch) finish(f *File, err error) {
	s := t.store
	s.mu.Lock()
	defer s.unlock()
	defer close(t.done)
	t.unlist()
	if err != nil {
		t.err = fmt.Errorf("cannot fetch a value: %w", err)
		return
	}
	f.kept = t.keep
	t.file = s.insert(f)
	t.file.users += t.waiters
	t.file.release()
	s.announce(t.id, held)
}

// run tries the sources that the server names, until one gives the value. A fetch that the server has ordered comes
// with its first source, and does not queue, because the server bounds such moves itself.
func (t *fetch) run(ctx context.Context, ordered bool) (*File, error) {
	s := t.store
	if !ordered {
		select {
		case s.downloads <- struct{}{}:
			defer func() { <-s.downloads }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if f := s.linkBlob(t.id); f != nil {
			return f, nil
		}
		t.ask("")
	}
	for failures := 0; ; failures++ {
		source, err := t.awaitSource(ctx)
		if err != nil {
			return nil, err
		}
		if source.Peer == nil {
			return t.fromServer(ctx)
		}
		f, err := t.fromPeer(ctx, *source.Peer, peer.Route(source.Relay))
		if _, noRoom := errors.AsType[noRoomError](err); err == nil || noRoom || failures == maxFailures {
			return f, err
		}
		t.cancelIfUnawaited()
		select {
		case <-time.After(time.Duration(failures) * failurePause):
			t.ask(source.Peer.Token)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// cancelIfUnawaited follows a failure. It ends a move that only the server wants, which the server then plans anew.
func (t *fetch) cancelIfUnawaited() {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	if t.waiters == 0 {
		t.cancel()
		t.unlist()
	}
}

func (t *fetch) ask(failed string) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	if t.store.fetches[t.id] == t {
		t.asked, t.failed = true, failed
		t.dropOrder()
		t.store.announce(t.id, wanted)
	}
}

// awaitSource waits for as long as the server is there, because all of a value's sources may be busy.
func (t *fetch) awaitSource(ctx context.Context) (*protocol.Source, error) {
	config := &t.store.config
	for seen := time.Now(); ; {
		select {
		case order := <-t.orders:
			if order.Missing {
				return nil, ErrMissing
			}
			return order.Source, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
		if config.Healthy() {
			seen = time.Now()
		} else if time.Since(seen) > config.Timeout {
			return nil, client.ErrNoServer
		}
	}
}

// noRoomError is a failure of this node, which no other source would cure.
type noRoomError struct{ error }

func (e noRoomError) Unwrap() error { return e.error }

// receive writes a stream into a new file.
func (t *fetch) receive(ctx context.Context, size int64, from io.Reader) (*File, error) {
	draft, err := t.store.Reserve(ctx, size)
	if err != nil {
		return nil, noRoomError{err}
	}
	err = draft.fill(func(to *os.File) error { return copyInPieces(to, from) })
	if err != nil {
		return nil, err
	}
	return draft.file(t.id), nil
}

func (t *fetch) fromServer(ctx context.Context) (f *File, err error) {
	var failure error
	err = t.store.config.Server.Blobs(t.id.Job).Read(ctx, t.id.Name, func(size int64, from io.Reader) (err error) {
		f, err = t.receive(ctx, size, blobs.Checked(t.id.Name, size, from))
		_, noRoom := errors.AsType[noRoomError](err)
		_, unwritable := errors.AsType[*os.PathError](err)
		if noRoom || errors.Is(err, disk.ErrDamaged) || (unwritable && !disk.IsFull(err)) {
			failure = err
			return &api.Error{} // a refusal is not tried again
		}
		return err
	})
	if failure != nil {
		return nil, failure
	}
	return f, err
}

func (t *fetch) fromPeer(ctx context.Context, holder api.Peer, route peer.Route) (*File, error) {
	value, err := client.OpenHeld(ctx, t.store.config.Peers, holder, t.id.Job, t.id.Name, route)
	if err != nil {
		return nil, err
	}
	defer value.Close()
	if value.File != nil {
		if f := t.store.link(t.id, func(to string) bool { return os.Link(value.File.Name(), to) == nil }); f != nil {
			return f, nil
		}
	}
	return t.receive(ctx, value.Size, value)
}

// linkBlob links to a blob in the cluster's directory. It returns nil if that cannot be done.
func (s *Store) linkBlob(id protocol.ValueID) *File {
	if !s.config.Links.InUse() {
		return nil
	}
	return s.link(id, func(to string) bool { return s.config.Links.Fetch(id.Job, id.Name, to) })
}

// link makes a file of a hard link, in whichever folder a function can make one. It returns nil if there is none.
func (s *Store) link(id protocol.ValueID, link func(to string) bool) *File {
	for _, f := range s.folders() {
		path, err := s.newPath(f)
		if err != nil || !link(path) {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.space.use(f, info.Size())
		return &File{store: s, id: id, size: info.Size(), path: path, folder: f}
	}
	return nil
}
