// Package logrecords takes the log records of calls from their runners' sockets, and keeps them until the
// script has read them. A worker has one [Sender], and each job a [Queue].
//
// A queue that is full leaves its sockets unread, so a call that logs waits for its script as for a pipe.
package logrecords

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// fullBytes is enough records to keep a script busy through a round trip. The server may hold this much for each
	// worker.
	fullBytes = 256 << 10
	// overfullBytes is reached only by a large record, or by what calls leave in their sockets as they end.
	overfullBytes = 4 * fullBytes
	// batchBytes lets the link cut its frames short.
	batchBytes = 64 << 10
)

// Sender gathers the records of all jobs for the connection to the server. Any goroutine may use it,
// and its zero value is ready.
type Sender struct {
	mu     sync.Mutex
	queues []*Queue // that hold records
	wake   func()   // nil with no connection
	outage *time.Timer
	// givenUp says that the server has been away for so long that calls wait for it no more.
	givenUp bool
}

// Queue holds one job's records, oldest first. It is safe for concurrent use.
type Queue struct {
	sender   *Sender
	job      task.JobID
	stream   uint64
	overfull atomic.Bool
	sockets  sockets

	// The sender's lock guards these.
	records [][]byte
	first   uint64 // the number of records[0]
	sent    int    // how many of them this connection has had
	bytes   int
	closed  bool
	room    chan struct{} // nil unless it is full, and closed when that ends
}

// NewQueue returns an empty queue, which must be closed.
func (s *Sender) NewQueue(job task.JobID) *Queue {
	return &Queue{sender: s, job: job, stream: rand.Uint64()}
}

// Connect starts again from the records that are not confirmed. Wake is called when there are more, and must not block.
func (s *Sender) Connect(wake func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outage != nil {
		s.outage.Stop()
	}
	s.wake, s.outage, s.givenUp = wake, nil, false
	for _, q := range s.queues {
		q.sent = 0
		q.update()
	}
}

// Disconnect starts the wait for the next connection. If that is too long, full queues drop what comes.
func (s *Sender) Disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var outage *time.Timer
	outage = time.AfterFunc(protocol.RecordsTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.givenUp = s.givenUp || s.outage == outage
		for _, q := range s.queues {
			q.update()
		}
	})
	s.wake, s.outage = nil, outage
}

// Unsent returns the records that this connection has not had, and counts them as sent.
func (s *Sender) Unsent() (unsent []protocol.Records) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		for q.sent < len(q.records) {
			unsent = append(unsent, q.nextBatch())
		}
	}
	return unsent
}

func (q *Queue) nextBatch() protocol.Records {
	batch := api.Records{Stream: q.stream, First: q.first + uint64(q.sent)}
	for size := 0; q.sent < len(q.records) && size < batchBytes; q.sent++ {
		batch.Data = append(batch.Data, q.records[q.sent])
		size += api.RecordSize(q.records[q.sent])
	}
	return protocol.Records{Job: q.job, Batch: batch}
}

// add reports whether there is room for more.
func (q *Queue) add(record []byte) (room bool) {
	s := q.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.closed || (s.givenUp && q.bytes >= fullBytes) {
		return true
	}
	if len(q.records) == 0 {
		s.queues = append(s.queues, q)
	}
	q.records = append(q.records, record)
	q.bytes += api.RecordSize(record)
	q.update()
	return q.room == nil
}

func (s *Sender) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wake != nil {
		s.wake()
	}
}

// Confirm drops the records that have been read.
func (q *Queue) Confirm(read protocol.RecordsRead) {
	q.sender.mu.Lock()
	defer q.sender.mu.Unlock()
	if read.Stream == q.stream && read.End > q.first {
		q.drop(int(min(read.End-q.first, uint64(len(q.records)))))
	}
}

func (q *Queue) drop(count int) {
	for _, record := range q.records[:count] {
		q.bytes -= api.RecordSize(record)
	}
	clear(q.records[:count])
	q.records = q.records[count:]
	q.first += uint64(count)
	q.sent = max(q.sent-count, 0)
	if len(q.records) == 0 {
		q.sender.queues = slices.DeleteFunc(q.sender.queues, func(other *Queue) bool { return other == q })
	}
	q.update()
}

// update works out again whether the queue is full. Call it after any change that could affect that.
func (q *Queue) update() {
	full := q.bytes >= fullBytes && !q.sender.givenUp
	q.overfull.Store(full && q.bytes >= overfullBytes)
	if full && q.room == nil {
		q.room = make(chan struct{})
	} else if !full && q.room != nil {
		close(q.room)
		q.room = nil
	}
}

// Overfull says that no more of the job's calls should begin, as each can add to the queue when it ends.
func (q *Queue) Overfull() bool { return q.overfull.Load() }

// AwaitRoom returns once the queue has had room, or ctx ends.
func (q *Queue) AwaitRoom(ctx context.Context) {
	q.sender.mu.Lock()
	room := q.room
	q.sender.mu.Unlock()
	if room == nil {
		return
	}
	select {
	case <-room:
	case <-ctx.Done():
	}
}

// Close drops the records, and reads no more.
func (q *Queue) Close() {
	q.sockets.close()
	q.sender.mu.Lock()
	defer q.sender.mu.Unlock()
	q.closed = true
	q.drop(len(q.records))
}
