// Package mpi runs this node's [Part] of an MPI task.
//
// A world is the ranks of one start of an MPI program. Most tasks are one world, and a script (script.go) starts any
// number of worlds in turn. The first part is the lead. It plans each world (plan.go), and sends the plan to the other
// parts through [peers]. Each part then runs its ranks as a [supervise.Group] (world.go).
//
// A [Bootstrap] is a way to start ranks. Either the worker starts them itself and is their PMI server (direct.go), or
// a launcher such as mpirun or srun starts shims, and the worker starts a rank for each shim (external.go).
//
// MPI programs can hang or run as separate jobs without saying so. That is looked for in startup.go, early_exit.go
// and singletons.go.
package mpi

import (
	"fmt"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/python"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// Part is this node's part of an MPI attempt. It lasts until the attempt is acknowledged, because another node may
// need its signals after its own ranks have ended.
type Part struct {
	attempt *attempt.Attempt
	calls   *python.Calls
	choices *Choices
	// stranded is since when the part has done nothing but wait for an absent server. Only ServerAway uses it.
	stranded time.Time

	mu    sync.Mutex
	pmi   *pmiServer        // of the latest world
	early []protocol.Signal // for a world that has yet to start here
}

// NewPart returns a part that takes signals at once. Calls belongs to the attempt's step, and choices to its job.
func NewPart(a *attempt.Attempt, calls *python.Calls, choices *Choices) *Part {
	return &Part{attempt: a, calls: calls, choices: choices}
}

// Run prepares the part, and runs it to its end.
func (p *Part) Run(step *launch.Step, watch *process.Watch) task.Ending {
	l, unprepared := launch.Prepare(p.attempt, step)
	if unprepared != nil {
		return p.withMissingRanks(*unprepared)
	}
	ending := l.Close(l.WithStdin(func() task.Ending {
		if p.attempt.IsLead() {
			return p.lead(l, watch)
		}
		return p.follow(l, watch)
	}))
	if step.Source == task.Calls && ending.Cause == task.Succeeded {
		p.calls.AwaitRecords(p.attempt)
	}
	return p.withMissingRanks(ending)
}

func (p *Part) lead(l *launch.Launch, watch *process.Watch) task.Ending {
	stated := l.Step.Launcher
	if !stated.Explicit() {
		stated = task.Launcher(p.attempt.Host.Placing.MPI)
	}
	if stated == task.Script {
		return runScript(p, l, watch)
	}
	planned := plan{Layout: p.attempt.MPI.Ranks}
	if ending := p.announce(l, &planned, stated); ending != nil {
		return *ending
	}
	return p.newWorld(l, watch, planned).run()
}

// follow runs the worlds that the lead plans.
func (p *Part) follow(l *launch.Launch, watch *process.Watch) task.Ending {
	a := p.attempt
	var total task.Ending
	for {
		planned, _, ok := peers.Receive[plan](a.Context(), a.Peers, peers.Plans)
		switch {
		case !ok:
			return attempt.WithUse(*a.StopRequest(), total)
		case len(planned.Layout) == 0:
			return total
		case planned.Number == 0:
			return p.newWorld(l, watch, planned).runUnderOrders()
		}
		total = attempt.WithUse(total, followScript(p.newWorld(planned.launchFrom(l), watch, planned)))
	}
}

// withMissingRanks names the ranks of a part that was stopped before it had a world.
func (p *Part) withMissingRanks(ending task.Ending) task.Ending {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pmi != nil || ending.Cause != task.Stopped {
		return ending
	}
	layout := p.attempt.MPI
	var ranks []int
	for local := range layout.Ranks[layout.Part] {
		ranks = append(ranks, pmi1.Layout(layout.Ranks).First(layout.Part)+local)
	}
	ending.Missing = nameRanks(p.attempt, ranks) + ", still waiting for the task's directory or files"
	return ending
}

// Deliver takes what another part has sent.
func (p *Part) Deliver(signal protocol.Signal) {
	if signal.Note != nil {
		p.attempt.Peers.Deliver(signal.Note)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deliver(signal)
}

func (p *Part) deliver(signal protocol.Signal) {
	if p.pmi == nil || signal.World > p.pmi.plan.Number {
		p.early = append(p.early, signal)
	} else if signal.World == p.pmi.plan.Number {
		p.pmi.receive(signal.Signal)
	}
}

// usePMI makes a new world's server the one that gets signals, beginning with those that came early.
func (p *Part) usePMI(server *pmiServer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	early := p.early
	p.pmi, p.early = server, nil
	p.attempt.Host.Link.Update(func(m *mailbox.Mailbox) { m.SetBarrier(&p.attempt.Mail, nil) })
	for _, signal := range early {
		p.deliver(signal)
	}
}

// ServerAway follows each failed dial, while the part has not finished. It stops a part that has done nothing but wait
// for the server for longer than a timeout, because such a part would hold its block until the block's end.
func (p *Part) ServerAway(lastContact time.Time, timeout time.Duration) {
	a := p.attempt
	cannotGoOn := a.Peers.Unconfirmed() || len(a.Processes()) == 0
	p.mu.Lock()
	server := p.pmi
	p.mu.Unlock()
	atBarrier := server != nil && server.awaitsRelay()
	switch {
	case a.Parts() == 1 || (!cannotGoOn && !atBarrier):
		p.stranded = time.Time{}
	case p.stranded.Before(lastContact):
		p.stranded = time.Now()
	case time.Since(p.stranded) > timeout && (!atBarrier || !server.finishAlone()):
		reason := fmt.Sprint("its nodes could not meet, as there was no server for ", timeout)
		a.Stop(task.Ending{Cause: task.Interrupted, Reason: reason})
	}
}
