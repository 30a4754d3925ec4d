package conn

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// frameBudget keeps frames short, so that a worker starts on the first frame while the rest are on their way.
	frameBudget = 512 << 10
	// orderSize is about how many bytes an order takes, unless it starts an attempt.
	orderSize = 16
)

// All connections share these buffers, so that idle connections hold none.
var (
	spareQueues = sync.Pool{New: func() any { return new([]links.Message) }}
	spareOrders = sync.Pool{New: func() any { return new([]protocol.Order) }}
)

// sender turns a connection's queue into frames.
type sender struct {
	conn        *conn
	assignments assignments
	flushing    atomic.Bool
	keepAlive   *time.Timer
}

func newSender(c *conn, h *Host) *sender {
	s := &sender{conn: c, assignments: assignments{files: h.Files, log: h.Log, sent: sentSteps{}}}
	s.keepAlive = time.AfterFunc(time.Hour, s.sendKeepAlive) // each flush sets the real time
	return s
}

// run writes frames until the connection closes.
func (s *sender) run() {
	defer s.conn.Close()
	defer s.keepAlive.Stop()
	heartbeat := time.NewTimer(protocol.Heartbeat)
	for err := error(nil); err == nil; {
		select {
		case <-s.conn.wakeUp:
		case <-heartbeat.C:
		case <-s.conn.closed:
			return
		}
		heartbeat.Reset(protocol.Heartbeat)
		s.flushing.Store(true)
		s.keepAlive.Reset(protocol.Heartbeat)
		err = s.flush()
		s.flushing.Store(false)
		s.keepAlive.Stop()
	}
}

// sendKeepAlive sends a heartbeat while a flush waits for the disk, from which it reads the arguments of calls.
// The orders to stop that are queued behind that flush go too, as such an order does no harm when it comes twice.
func (s *sender) sendKeepAlive() {
	if !s.flushing.Load() {
		return
	}
	if err := wire.WriteFrame(s.conn, &protocol.ToWorker{Orders: s.conn.queuedStops()}); err == nil {
		s.keepAlive.Reset(protocol.Heartbeat)
	}
}

func (c *conn) queuedStops() (orders []protocol.Order) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; c.queue != nil && i < len(*c.queue); i++ {
		if order := (*c.queue)[i].Order; order.Stop != 0 || order.Leave {
			orders = append(orders, order)
		}
	}
	return orders
}

// flush writes what is queued, and then the acknowledgements. With nothing to send, it writes a heartbeat.
func (s *sender) flush() (err error) {
	s.conn.mu.Lock()
	queued, acks := s.conn.queue, s.conn.acks
	s.conn.queue, s.conn.acks = nil, nil
	s.conn.mu.Unlock()
	var queue []links.Message
	if queued != nil {
		queue = *queued
		defer recycle(&spareQueues, queued)
	}
	for first := true; err == nil && (first || len(queue)+len(acks) > 0); first = false {
		if len(queue) > 0 && queue[0].Encoded != nil {
			_, err = s.conn.Write(queue[0].Encoded)
			queue = queue[1:]
			continue
		}
		orders := spareOrders.Get().(*[]protocol.Order)
		frame := protocol.ToWorker{Orders: *orders}
		queue = s.fill(&frame, queue)
		for ; len(queue) == 0 && len(acks) > 0; acks = acks[1:] {
			frame.Orders = append(frame.Orders, protocol.Order{Ack: acks[0]})
		}
		err = wire.WriteFrame(s.conn, &frame)
		*orders = frame.Orders
		recycle(&spareOrders, orders)
	}
	return err
}

func recycle[T any](pool *sync.Pool, list *[]T) {
	clear(*list)
	*list = (*list)[:0]
	pool.Put(list)
}

// fill moves messages into a frame while they fit, and returns the rest.
// The release of a job ends a frame, because a worker handles a frame's releases after its orders.
func (s *sender) fill(frame *protocol.ToWorker, queue []links.Message) []links.Message {
	size := 0
	for ; len(queue) > 0 && queue[0].Encoded == nil && size < frameBudget && frame.Release == nil; queue = queue[1:] {
		message := &queue[0]
		if message.Other != nil {
			size += merge(frame, message.Other)
			continue
		}
		frame.Orders = append(frame.Orders, message.Order)
		size += orderSize
		if start := message.Order.Start; start != nil {
			size += s.assignments.complete(start)
		}
	}
	for _, job := range frame.Release {
		delete(s.assignments.sent, job)
	}
	return queue
}

// merge adds all but orders to a frame, and returns about how many bytes that adds.
func merge(frame, other *protocol.ToWorker) (size int) {
	frame.Signals = append(frame.Signals, other.Signals...)
	frame.Release = append(frame.Release, other.Release...)
	frame.Stacks = append(frame.Stacks, other.Stacks...)
	frame.DialBack = append(frame.DialBack, other.DialBack...)
	frame.OutputRead = append(frame.OutputRead, other.OutputRead...)
	frame.RecordsRead = append(frame.RecordsRead, other.RecordsRead...)
	frame.SampleFor = cmp.Or(other.SampleFor, frame.SampleFor)
	frame.Refusal = cmp.Or(other.Refusal, frame.Refusal)
	for _, signal := range other.Signals {
		size += len(signal.Signal.Puts)
		if signal.Note != nil {
			size += len(signal.Note.Body)
		}
	}
	return size
}
