package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
	"github.com/sortie-hpc/sortie/internal/version"
)

func (s *Server) acceptWorkers() {
	for {
		select {
		case conn := <-s.claim.Listener.Workers:
			go s.serveWorker(conn)
		case <-s.done:
			return
		}
	}
}

func (s *Server) serveWorker(conn net.Conn) {
	l := newLink(conn)
	defer l.close()
	// The hello must come in time. After it the core watches for silence.
	_ = conn.SetDeadline(time.Now().Add(protocol.SilenceTimeout))
	greeting := protocol.Greeting{Protocol: protocol.Version, Release: version.Release, Epoch: s.identity.Epoch, Embedded: s.Embedded}
	if wire.WriteFrame(conn, &greeting) != nil {
		return
	}
	go s.sendTo(l)
	_ = s.receive(l, wire.NotifyOnRead(conn, func() { l.active.Store(true) })) // the core hears of the end, whatever it was
}

// arrival is a frame, with the values in it that could not be stored, or with no frame the end of its link.
type arrival struct {
	link     *link
	frame    *protocol.FromWorker
	unstored []unstored
}

func (s *Server) arrive(a arrival) {
	if a.link.conn == nil { // a parcel's reader goes on to ask whether it was taken
		s.post(func() { s.take(a) })
		return
	}
	select {
	case s.arrivals <- a:
	case <-s.done:
	}
}

// receive passes a worker's frames to the loop. It waits for the disk to take their bulk, so a
// worker that sends faster than that is held back, and the loop is not.
func (s *Server) receive(l *link, from io.Reader) error {
	defer s.arrive(arrival{link: l})
	values := pieceWriter{server: s}
	defer values.close()
	for first := true; ; first = false {
		frame := &protocol.FromWorker{}
		if err := wire.ReadFrame(from, frame); err != nil {
			return err
		}
		if first != (frame.Hello != nil) {
			return errors.New("a hello must come first, and once")
		}
		if frame.Load != nil { // the loop need not hear of it
			l.sample.Store(&sample{frame.Load, time.Now()})
			continue
		}
		l.storing.Store(true)
		if first && l.conn != nil {
			_ = l.conn.SetDeadline(time.Time{})
		}
		if len(frame.Chunks)+len(frame.Reports) > 0 {
			s.keepPaceWithDisk()
		}
		missed := values.take(frame.Pieces)
		frame.Pieces = nil
		s.arrive(arrival{l, frame, missed})
		l.storing.Store(false)
	}
}

func (s *Server) keepPaceWithDisk() {
	for backlog, progress := s.store.Backlog(); backlog > slowBacklog && !s.health.blocked(); backlog, progress = s.store.Backlog() {
		select {
		case <-progress:
		case <-time.After(blockedPoll):
		case <-s.done:
			return
		}
	}
}

// take returns how many reports it took.
func (s *Server) take(a arrival) (reports int) {
	switch {
	case a.link == nil:
	case a.frame == nil:
		s.unlink(a.link)
	case !s.quit: // or else the worker sends it all again to the next server
		s.takeFrame(a.link, a.frame, a.unstored)
		return len(a.frame.Reports)
	}
	return 0
}

func (s *Server) takeFrame(l *link, frame *protocol.FromWorker, missed []unstored) {
	if frame.Hello != nil {
		s.join(l, frame.Hello, frame.Jobs)
	}
	if s.links[l.worker] != l {
		return
	}
	if frame.Leaving {
		s.core.Leaving(l.worker)
		l.leaving = true
		l.wake()
	}
	if frame.Unkillable != nil {
		s.core.SetUnkillable(l.worker, *frame.Unkillable)
	}
	if frame.Recalled != nil {
		s.core.Recalled(l.worker, frame.Recalled)
	}
	for _, signal := range frame.Signals {
		s.relay(l.worker, signal)
	}
	for i := range frame.Chunks {
		s.noteChunk(l, &frame.Chunks[i])
	}
	s.noteUnstored(l, missed)
	for i := range frame.Records {
		s.records.add(s.core, l, &frame.Records[i])
	}
	for i := range frame.Reports {
		s.noteReport(l, &frame.Reports[i])
	}
	s.noteStacks(frame.Stacks)
	for i := range frame.Ready {
		s.core.Ready(l.worker, &frame.Ready[i])
	}
}

func crowdedNotice() string {
	return fmt.Sprintf("the server's limit on open files has room for only %s; start it where `ulimit -Hn` is higher", task.Plural(wire.MaxWorkers(), "worker"))
}

func (s *Server) join(l *link, hello *protocol.Hello, jobs []task.JobID) {
	s.passOn() // what was decided so far is for the worker's last connection
	if len(s.links) >= wire.MaxWorkers() && !s.core.Knows(hello.Token) {
		s.crowded = true
		l.send(item{refusal: crowdedNotice()})
		return
	}
	id, err := s.core.Join(hello)
	if errors.Is(err, core.ErrOvertaken) {
		l.close()
		return
	} else if err != nil {
		l.send(item{refusal: err.Error()})
		return
	}
	s.links[id].close()
	l.worker, s.links[id] = id, l
	s.Log.Printf("worker %d on %s joined with %s, holding %s", id, hello.Host, task.Plural(hello.Size.CPUs, "core"), task.Plural(len(hello.Held), "attempt"))
	s.locals.joined(hello.Local)
	for _, job := range jobs {
		if s.core.Over(job) {
			l.send(item{release: job})
		} else {
			l.jobs[job] = true
		}
	}
	for _, held := range hello.Held {
		s.rejoin(l, held.Attempt)
	}
}

func (s *Server) unlink(l *link) {
	if s.links[l.worker] == l {
		delete(s.links, l.worker)
		s.core.Disconnected(l.worker)
	}
}

// deliver sends an order on a link, which may be nil or closed.
func (s *Server) deliver(l *link, order *core.Addressed) {
	switch {
	case order.Order.Dismiss:
		s.Log.Printf("worker %d is gone", order.Worker)
		l.close()
		delete(s.links, order.Worker)
		s.locals.stale = true
	case l != nil:
		l.send(item{order: order.Order})
		l.leaving = l.leaving || order.Order.Leave
		if start := order.Order.Start; start != nil {
			l.jobs[start.Task.Job] = true
			s.replayRelay(l, start.Attempt) // its peers have a head start if this is sent again
		}
	}
}

func (s *Server) jobEnded(job task.JobID) {
	if !s.core.Over(job) {
		return // it was reopened in the same batch
	}
	for _, l := range s.links {
		if l.jobs[job] {
			delete(l.jobs, job)
			l.send(item{release: job})
		}
	}
	delete(s.listings, job)
	s.store.EndJob(job)
	s.chores.blobs = true
}

// heedWorkers counts any bytes as a sign of life, and also the time in which a worker waits for our disk or our loop.
func (s *Server) heedWorkers() {
	for id, l := range s.links {
		if l.active.Swap(false) || l.storing.Load() {
			s.core.Heard(id)
		}
	}
}
