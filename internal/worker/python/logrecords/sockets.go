package logrecords

import (
	"context"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// gathering is the pause after each look at the sockets, so that a flood travels in batches.
const gathering = time.Millisecond

// Source is the part of a [runner.Runner] that gives records.
type Source interface {
	RecordSocket() int
	WaitingRecords() int
	ReadRecord(buffer []byte) (record []byte, size int, err error)
}

// sockets are those of a job's runners, busy or idle. One goroutine waits on them all, and sleeps while nothing is
// logged.
type sockets struct {
	// The lock is held from the read of a record until it is in the queue, which keeps their order.
	mu      sync.Mutex
	sources map[int]Source // by descriptor
	buffer  []byte
	watch   *process.Watch // nil until the first source
	stop    context.CancelFunc
}

// Listen reads a source's records as they come, until [Queue.Forget].
func (q *Queue) Listen(source Source) error {
	s := &q.sockets
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watch == nil {
		watch, err := process.NewWatch()
		if err != nil {
			return err
		}
		var ctx context.Context
		ctx, s.stop = context.WithCancel(context.Background())
		s.watch, s.sources, s.buffer = watch, map[int]Source{}, make([]byte, runner.RecordBuffer)
		go q.listen(ctx)
	}
	if err := s.watch.Add(source.RecordSocket()); err != nil {
		return err
	}
	s.sources[source.RecordSocket()] = source
	return nil
}

func (q *Queue) listen(ctx context.Context) {
	s := &q.sockets
	defer s.watch.Close()
	for ctx.Err() == nil {
		ready := s.watch.Wait(time.Time{})
		for _, socket := range ready {
			q.AwaitRoom(ctx) // before each, so that one flood cannot take all the room from the others
			s.mu.Lock()
			q.read(socket, false)
			s.mu.Unlock()
		}
		time.Sleep(gathering)
	}
}

// read takes what waits in a socket now, so a source that goes on logging cannot keep it there.
// Unless it must take all, it stops when the queue is full. The caller holds the sockets' lock.
func (q *Queue) read(socket int, all bool) {
	s := &q.sockets
	source := s.sources[socket]
	if source == nil {
		return
	}
	left := source.WaitingRecords()
	if left == 0 && all {
		return
	}
	defer q.sender.announce()
	// A socket that is ready with nothing in it has been shut, which only a read can tell.
	for left = max(left, 1); left > 0; {
		record, size, err := source.ReadRecord(s.buffer)
		if err != nil {
			s.remove(socket)
		}
		if size == 0 {
			return
		}
		left -= size
		if record == nil {
			continue
		}
		room := q.add(record)
		if !room && !all {
			return
		}
	}
}

// Drain adds all that a source has sent so far, even to a queue that is full.
func (q *Queue) Drain(source Source) {
	q.sockets.mu.Lock()
	defer q.sockets.mu.Unlock()
	q.read(source.RecordSocket(), true)
}

// Forget drains a source for the last time. It must come before the source is closed.
func (q *Queue) Forget(source Source) {
	q.sockets.mu.Lock()
	defer q.sockets.mu.Unlock()
	q.read(source.RecordSocket(), true)
	q.sockets.remove(source.RecordSocket())
}

func (s *sockets) remove(socket int) {
	if s.sources[socket] != nil {
		s.watch.Remove(socket)
		delete(s.sources, socket)
	}
}

// close forgets the sources too, so that nothing uses the watch's descriptor once another file may have it.
func (s *sockets) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watch != nil {
		clear(s.sources)
		s.stop()
		s.watch.Wake()
	}
}
