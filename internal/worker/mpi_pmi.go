package worker

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/protocol/barrier"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

const (
	pmiVariable = "PMI_FD"
	// desertionGrace lets a program whose ranks all exit without MPI_Finalize do so.
	desertionGrace = time.Second
	// firstProbe spares ranks that end together a look through /proc.
	firstProbe = 100 * time.Millisecond
)

// pmiSession is the PMI server of a world's ranks on this node. It outlives them until the attempt
// is acknowledged or has another world, as another node may still need its signals.
// The worker's lock guards it.
type pmiSession struct {
	group  *group
	engine *pmi1.Engine
	steps  []pmi1.Effects // caused by other nodes, for the group's goroutine to carry out
}

func (w *worker) newPMISession(g *group) *pmiSession {
	// MPI libraries name shared memory after this, so it must differ between clusters on one node too.
	name := fmt.Sprintf("sortie_%s_%d_%d", w.clusterTag, g.Attempt, g.world.Number)
	p := &pmiSession{group: g, engine: pmi1.NewEngine(name, g.world.Layout, g.MPI.Part)}
	w.mu.Lock()
	defer w.mu.Unlock()
	early := g.early
	g.pmi, g.early = p, nil
	for _, signal := range early {
		w.takeSignal(g.attempt, signal)
	}
	return p
}

// takeSignal takes what another node has sent. The caller holds the worker's lock.
func (w *worker) takeSignal(a *attempt, signal protocol.Signal) {
	switch p := a.pmi; {
	case signal.Note != nil:
		w.takeNote(a, signal.Note)
	case p == nil || signal.World > p.group.world.Number:
		a.early = append(a.early, signal)
	case signal.World == p.group.world.Number:
		step := p.engine.Receive(signal.Signal)
		p.send(step.Signals)
		p.steps = append(p.steps, step)
		p.group.watch.Wake()
	}
}

func (p *pmiSession) send(signals []barrier.Signal) {
	g := p.group
	for _, signal := range signals {
		g.worker.outbox.signal(protocol.Signal{Attempt: g.Attempt, Signal: signal, World: g.world.Number, Parts: len(g.world.Layout)})
	}
}

// pmiSocket gives a rank that is about to start its end of a socket, and returns the other.
func pmiSocket(m *member) (ours int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	m.theirs, m.variables = append(m.theirs, pair[1]), append(m.variables, pmiVariable)
	return pair[0], unix.SetNonblock(pair[0], true)
}

func (g *group) servePMI(m *member) error {
	ours, err := pmiSocket(m)
	if ours < 0 {
		return err
	}
	m.pmi = &ours
	var unread []byte
	return errors.Join(err, g.read(ours, func() bool { return g.readPMI(m, &unread) }))
}

func (g *group) readPMI(m *member, unread *[]byte) (open bool) {
	open = process.ReadSome(*m.pmi, func(data []byte) { *unread = append(*unread, data...) })
	for {
		line, rest, whole := bytes.Cut(*unread, []byte("\n"))
		if !whole && len(line) <= pmi1.MaxLine {
			break
		}
		*unread = rest
		g.ask(func(engine *pmi1.Engine) pmi1.Effects { return engine.Handle(g.world.first+m.local, string(line)) })
	}
	if !open {
		m.pmi = nil
	}
	return open
}

// ask puts an event to the engine, and carries out the answer after any that came from other nodes.
func (g *group) ask(event func(*pmi1.Engine) pmi1.Effects) {
	p := g.world.pmi
	g.worker.mu.Lock()
	own := event(p.engine)
	p.send(own.Signals)
	steps := append(p.steps, own)
	p.steps = nil
	g.worker.mu.Unlock()
	for _, step := range steps {
		for _, reply := range step.Replies {
			if m := g.world.ranks[reply.Rank-g.world.first]; m != nil && m.pmi != nil {
				// A rank asks one thing at a time, so there is room unless it has stopped listening.
				_ = unix.Send(*m.pmi, []byte(reply.Line), unix.MSG_NOSIGNAL)
			}
		}
		if abort := step.Abort; abort != nil {
			g.aborted(abort)
		}
	}
}

// inspect looks at the engine.
func (g *group) inspect(look func(*pmi1.Engine)) {
	g.ask(func(engine *pmi1.Engine) pmi1.Effects {
		look(engine)
		return pmi1.Effects{}
	})
}

// tendDeserter passes on what other nodes have said, and fails the attempt if a rank has left the
// others waiting. It returns when to look again.
func (g *group) tendDeserter(now time.Time) time.Time {
	var deserter int
	var gone, deserted bool
	g.inspect(func(engine *pmi1.Engine) {
		deserter, gone = engine.FirstGone()
		_, deserted = engine.ExitedEarly()
	})
	// No rank of Open MPI gets through MPI_Finalize before all have come to it.
	var next time.Time
	if world := g.world; gone && g.verdict == nil {
		if world.probeAt.IsZero() {
			world.probeAt = now.Add(firstProbe)
		} else if !now.Before(world.probeAt) {
			inside := func(stage pmi1.Stage) bool { return stage == pmi1.Meeting || stage == pmi1.Started }
			world.probed = true
			world.probeAt, world.stranded = now.Add(desertionGrace/2), slices.ContainsFunc(slices.Collect(maps.Values(world.openMPIStages())), inside)
		}
		if deserted = deserted || world.stranded; !world.probed {
			next = world.probeAt
		}
	}
	since := &g.world.deserting
	if !deserted || g.warned { // after the checkpoint signal a rank may exit while the others still save
		*since = time.Time{}
		return next
	}
	if since.IsZero() {
		*since = now
	}
	if now.Sub(*since) >= desertionGrace {
		reason := g.rankName(deserter) + " exited early, without MPI_Finalize, while other ranks went on"
		g.decide(task.Ending{Cause: task.Exited, ExitCode: program.CodeOtherFault, Reason: reason}, 0)
	}
	return since.Add(desertionGrace)
}
