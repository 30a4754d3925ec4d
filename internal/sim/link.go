package sim

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

const latency = time.Millisecond

// link is the network between the real ends of one connection: the worker's mailbox and the server's link.
// It is a [links.Conn]. Each end reads in order, until that end notices that the connection has closed.
type link struct {
	*world
	*links.Link
	outgoing *mailbox.Connection
	worker   *worker
	peer     *server

	up, down task.Instant // when the last message in each direction arrives
	acks     []protocol.AttemptID
	closed   bool // by the server, which sends nothing more
	ended    bool // the server has noticed the end, and reads nothing more
}

// toServer sends a frame. Sometimes the frame has its reports twice, which must do no harm.
func (l *link) toServer(reused *protocol.FromWorker) error {
	frame := *reused
	if frame.Hello != nil {
		frame.Values = l.worker.store.listAll()
	}
	if l.chance(0.03) {
		frame.Reports = append(frame.Reports, frame.Reports...)
	}
	l.inTurn(&l.up, l.lag(latency), func() { l.arrive(&frame) })
	return nil
}

// arrive gives the server a frame or, with nil, the end of the connection.
func (l *link) arrive(frame *protocol.FromWorker) {
	if l.server != l.peer || l.ended {
		return
	}
	l.ended = frame == nil
	l.peer.handle(func() { l.peer.reactor.Receive(links.Arrival{Link: l.Link, Frame: frame}) })
	if l.peer.reactor.Links.Of(l.Worker) == l.Link {
		l.workerOf[l.Worker] = l.worker
	}
}

func (l *link) toWorker(order protocol.Order) {
	if l.closed || l.server != l.peer {
		return
	}
	l.inTurn(&l.down, l.lag(latency), func() {
		l.worker.whenAwake(func() {
			if l.worker.link == l {
				l.worker.obey(order)
			}
		})
	})
}

// cut breaks a connection, if there is one. Whatever has not arrived by the time that each end notices is lost.
func (l *link) cut() {
	if l != nil {
		l.after(l.lag(latency), func() { l.arrive(nil) })
		l.after(l.lag(latency), func() { l.worker.whenAwake(func() { l.worker.lose(l) }) })
	}
}

func (l *link) Send(message links.Message) {
	l.require(message.Other == nil || message.Other.Refusal == "", "a worker is refused: %+v", message.Other)
	// On a stalled disk an order to stop goes without its record. If a crash loses that record, the task runs again.
	if t := l.peer.reactor.Disk.Trouble(); message.Order.Stop != 0 && t != nil && t.Stalled {
		l.attempts[message.Order.Stop].excused = true
	}
	l.toWorker(message.Order)
	l.Flush()
}

func (l *link) Acknowledge(id protocol.AttemptID) {
	l.acks = append(l.acks, id)
	l.after(l.within(protocol.Heartbeat), l.Flush)
}

func (l *link) Flush() {
	for ; len(l.acks) > 0; l.acks = l.acks[1:] {
		l.toWorker(protocol.Order{Ack: l.acks[0]})
	}
}

func (l *link) Close() {
	if l.MustResend {
		l.tally["connections that had output dropped"]++
	}
	l.closed = true
	l.cut()
}

func (l *link) Active() bool { return l.worker.link == l && !l.worker.frozen }

func (l *link) Load() *api.Load { return nil }
