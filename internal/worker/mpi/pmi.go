package mpi

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

const pmiVariable = "PMI_FD"

// pmiServer connects a world's [pmi1.Engine] to the sockets of the local ranks, and through the server to the engines
// on other nodes. The group's goroutine uses it. Other goroutines may call only receive, observe, awaitsRelay
// and finishAlone.
type pmiServer struct {
	attempt *attempt.Attempt
	group   *supervise.Group
	plan    *plan
	first   int         // the lowest rank on this node
	sockets map[int]int // by local rank, the worker's end of each socket that is open

	mu     sync.Mutex
	engine *pmi1.Engine
	// pending holds the replies and aborts that the group's goroutine has yet to carry out.
	pending []pmi1.Effects
	// observed says, by local rank, how far a rank has come that a launcher serves.
	observed map[int]pmi1.Stage
}

func newPMIServer(g *supervise.Group, p *plan) *pmiServer {
	a := g.Launch.Attempt
	// MPI libraries name shared memory after this, so it must also differ between two clusters on one node.
	name := fmt.Sprintf("sortie_%s_%d_%d", a.Host.Link.Cluster().Tag, a.Attempt, p.Number)
	return &pmiServer{
		attempt: a, group: g, plan: p, first: p.Layout.First(a.MPI.Part), sockets: map[int]int{},
		engine: pmi1.NewEngine(name, p.Layout, a.MPI.Part), observed: map[int]pmi1.Stage{},
	}
}

// pmiSocket gives a rank that is about to start its end of a socket, and returns the other end.
func pmiSocket(m *supervise.Member) (ours int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	m.Pass(pair[1], pmiVariable)
	return pair[0], unix.SetNonblock(pair[0], true)
}

// serve answers the requests of a rank that is about to start.
func (s *pmiServer) serve(m *supervise.Member) error {
	ours, err := pmiSocket(m)
	if ours < 0 {
		return err
	}
	s.sockets[m.Local] = ours
	var unread []byte
	return errors.Join(err, s.group.Read(ours, func() bool {
		open := process.ReadSome(ours, func(data []byte) { unread = append(unread, data...) })
		unread = s.handleLines(m.Rank, unread)
		if !open {
			delete(s.sockets, m.Local)
		}
		return open
	}))
}

// handleLines returns the start of a line that has yet to arrive whole.
func (s *pmiServer) handleLines(rank int, text []byte) []byte {
	for {
		line, rest, whole := bytes.Cut(text, []byte("\n"))
		if !whole && len(line) <= pmi1.MaxLine {
			return text
		}
		text = rest
		s.apply(func() pmi1.Effects { return s.engine.Handle(rank, string(line)) })
		s.carryOut()
	}
}

// drain reads the last words of a rank that has exited.
func (s *pmiServer) drain(local int) {
	if socket, open := s.sockets[local]; open {
		s.group.Serve(socket)
	}
}

func (s *pmiServer) exited(rank int) {
	s.apply(func() pmi1.Effects { return s.engine.Exited(rank) })
	s.carryOut()
}

// receive takes a signal from another node.
func (s *pmiServer) receive(signal barrier.Signal) {
	s.apply(func() pmi1.Effects { return s.engine.Receive(signal) })
	s.group.Wake()
}

// apply puts an event to the engine. It sends the engine's signals under the lock, which keeps their order.
func (s *pmiServer) apply(event func() pmi1.Effects) {
	s.mu.Lock()
	defer s.mu.Unlock()
	effects := event()
	s.pending = append(s.pending, effects)
	change := s.attempt.Host.Link.Update
	if len(effects.Signals) > 0 {
		change = s.attempt.Host.Link.Send
	}
	change(func(m *mailbox.Mailbox) {
		m.Signal(s.addressed(effects.Signals)...)
		m.SetBarrier(&s.attempt.Mail, s.addressed(s.engine.Resend()))
	})
}

func (s *pmiServer) addressed(signals []barrier.Signal) (all []protocol.Signal) {
	for _, signal := range signals {
		all = append(all, protocol.Signal{
			Attempt: s.attempt.Attempt, Signal: signal, World: s.plan.Number, Parts: len(s.plan.Layout),
		})
	}
	return all
}

// carryOut sends the engine's replies to the ranks, and ends the world if a rank has aborted.
func (s *pmiServer) carryOut() {
	s.mu.Lock()
	pending := s.pending
	s.pending = nil
	s.mu.Unlock()
	for _, effects := range pending {
		for _, reply := range effects.Replies {
			if socket, open := s.sockets[reply.Rank-s.first]; open {
				// A rank asks one thing at a time, so the socket has room unless the rank has stopped listening.
				_ = unix.Send(socket, []byte(reply.Line), unix.MSG_NOSIGNAL)
			}
		}
		if effects.Abort != nil {
			s.group.BlameAbort(describeAbort(s.attempt, effects.Abort))
		}
	}
}

// inspect lets a function look at the engine, and then carries out what other nodes have caused.
func (s *pmiServer) inspect(look func(*pmi1.Engine)) {
	s.mu.Lock()
	look(s.engine)
	s.mu.Unlock()
	s.carryOut()
}

// firstGone returns the first rank, on any node, that has exited with 0.
func (s *pmiServer) firstGone() (rank int, found bool) {
	s.inspect(func(engine *pmi1.Engine) { rank, found = engine.FirstGone() })
	return rank, found
}

// stages says, by local rank, how far each rank has come through PMI.
func (s *pmiServer) stages() []pmi1.Stage {
	stages := make([]pmi1.Stage, s.plan.Layout[s.attempt.MPI.Part])
	s.inspect(func(engine *pmi1.Engine) {
		for local := range stages {
			stages[local] = max(engine.Stage(s.first+local), s.observed[local])
		}
	})
	return stages
}

// observe takes words that have passed between a rank and its launcher's own PMI server.
func (s *pmiServer) observe(local int, words []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observed[local] = s.observed[local].Observe(words)
	s.engine.Observe(s.first+local, s.observed[local])
}

// awaitsRelay reports whether the ranks wait at a barrier for the other nodes.
func (s *pmiServer) awaitsRelay() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.engine.AwaitsRelay()
}

// finishAlone lets the ranks through their barrier without the other nodes, and reports whether that was possible.
func (s *pmiServer) finishAlone() (finished bool) {
	s.apply(func() (effects pmi1.Effects) {
		effects, finished = s.engine.FinishAlone()
		return effects
	})
	s.group.Wake()
	return finished
}
