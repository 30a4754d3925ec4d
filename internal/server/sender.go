package server

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// frameBudget keeps frames short, so that a worker starts on the first while the rest travel.
const frameBudget = 512 << 10

// link is one connection to a worker. The loop never waits for it.
type link struct {
	conn   net.Conn // nil for a parcel
	wakeUp chan struct{}
	closed chan struct{}
	once   sync.Once
	// active is set by any bytes that arrive, and storing while they are written to the disk and passed to the loop.
	active, storing atomic.Bool
	sample          atomic.Pointer[sample]

	// The loop owns these.
	worker     placement.WorkerID
	jobs       map[task.JobID]bool // for which the worker keeps something
	lease      lease
	leaving    bool
	unstored   map[string]unstored // until their reports come
	mustResend bool                // the worker has yet to send again what the disk could not take

	writing sync.Mutex

	mu    sync.Mutex
	queue *[]item // nil when empty
	acks  []protocol.AttemptID
}

// item is one thing to send. One field is set.
type item struct {
	order       protocol.Order
	signal      *protocol.Signal
	release     task.JobID
	refusal     string
	outputRead  *protocol.OutputRead
	recordsRead *protocol.RecordsRead
	frame       []byte // whole, and shared with other links
	stacks      *protocol.StacksQuestion
	sampleFor   time.Duration
}

func newLink(conn net.Conn) *link {
	return &link{conn: conn, wakeUp: make(chan struct{}, 1), closed: make(chan struct{}), jobs: map[task.JobID]bool{}, unstored: map[string]unstored{}}
}

func (l *link) close() {
	if l != nil && l.conn != nil {
		l.once.Do(func() {
			close(l.closed)
			wire.Drop(l.conn)
		})
	}
}

func (l *link) send(i item) {
	if l == nil {
		return
	}
	l.mu.Lock()
	first := l.queue == nil
	if first {
		l.queue = spareQueues.Get().(*[]item)
	}
	*l.queue = append(*l.queue, i)
	l.mu.Unlock()
	if first {
		l.wake()
	}
}

// acknowledge leaves it to the next frame, at the latest a heartbeat, while the worker has a job.
// A frame of its own would cost both sides more than the task did.
func (l *link) acknowledge(id protocol.AttemptID) {
	l.mu.Lock()
	l.acks = append(l.acks, id)
	l.mu.Unlock()
	if l.leaving || len(l.jobs) == 0 {
		l.wake()
	}
}

func (l *link) wake() {
	select {
	case l.wakeUp <- struct{}{}:
	default:
	}
}

func (l *link) write(frame []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	_, err := l.conn.Write(frame)
	return err
}

// All links share these buffers, so that idle ones hold none.
var (
	spareQueues = sync.Pool{New: func() any { return new([]item) }}
	spareOrders = sync.Pool{New: func() any { return new([]protocol.Order) }}
)

// sendTo writes a link's items until it closes.
func (s *Server) sendTo(l *link) {
	defer l.close()
	heartbeat := time.NewTimer(protocol.Heartbeat)
	defer heartbeat.Stop()
	told, keepAlive := sentSteps{}, newKeepAlive(l)
	for {
		select {
		case <-l.wakeUp:
		case <-heartbeat.C:
		case <-l.closed:
			return
		}
		heartbeat.Reset(protocol.Heartbeat)
		keepAlive.start()
		err := s.flush(l, told)
		if keepAlive.stop(); err != nil {
			return
		}
	}
}

// flush writes what is queued, in one frame at least.
func (s *Server) flush(l *link, told sentSteps) error {
	l.mu.Lock()
	queued, acks := l.queue, l.acks
	l.queue, l.acks = nil, nil
	l.mu.Unlock()
	var queue []item
	if queued != nil {
		queue = *queued
		defer func() {
			clear(*queued)
			*queued = (*queued)[:0]
			spareQueues.Put(queued)
		}()
	}
	orders := spareOrders.Get().(*[]protocol.Order)
	defer spareOrders.Put(orders)
	for first := true; first || len(queue) > 0; first = false {
		for ; len(queue) > 0 && queue[0].frame != nil; queue = queue[1:] {
			if err := l.write(queue[0].frame); err != nil {
				return err
			}
		}
		if len(queue) == 0 && len(acks) == 0 && queued != nil {
			break
		}
		frame := protocol.ToWorker{Orders: (*orders)[:0]}
		// A worker takes releases last, so one ends its frame.
		for size := 0; len(queue) > 0 && queue[0].frame == nil && size < frameBudget && frame.Release == nil; queue = queue[1:] {
			size += s.add(&frame, &queue[0], told)
		}
		for i := 0; len(queue) == 0 && i < len(acks); i++ {
			frame.Orders = append(frame.Orders, protocol.Order{Ack: acks[i]})
		}
		l.writing.Lock()
		err := wire.WriteFrame(l.conn, &frame)
		l.writing.Unlock()
		clear(frame.Orders)
		if *orders = frame.Orders; err != nil {
			return err
		}
	}
	return nil
}

// add puts an item into a frame, and returns about how large it is.
func (s *Server) add(frame *protocol.ToWorker, i *item, told sentSteps) (size int) {
	switch {
	case i.signal != nil:
		frame.Signals = append(frame.Signals, *i.signal)
		if note := i.signal.Note; note != nil {
			return len(note.Body)
		}
		return len(i.signal.Signal.Puts)
	case i.release != 0:
		frame.Release = append(frame.Release, i.release)
		delete(told, i.release)
		return 0
	case i.stacks != nil:
		frame.Stacks = append(frame.Stacks, *i.stacks)
		return 0
	case i.sampleFor != 0:
		frame.SampleFor = i.sampleFor
		return 0
	case i.outputRead != nil:
		frame.OutputRead = append(frame.OutputRead, *i.outputRead)
		return 0
	case i.recordsRead != nil:
		frame.RecordsRead = append(frame.RecordsRead, *i.recordsRead)
		return 0
	case i.refusal != "":
		frame.Refusal = i.refusal
		return 0
	}
	frame.Orders = append(frame.Orders, i.order)
	start := i.order.Start
	if start == nil {
		return 16
	}
	return s.complete(start, told)
}
