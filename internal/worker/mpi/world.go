package mpi

import (
	"context"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
	"github.com/sortie-hpc/sortie/internal/worker/python"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

// Bootstrap is one way to start the ranks of a world. The goroutine of the world's group calls it.
type Bootstrap interface {
	// Start starts the ranks, or the launcher that will ask for them.
	Start() error
	// Obey carries out an order of the lead.
	Obey(order)
	// These are the [supervise.Hooks] of the same names.
	Output(m *supervise.Member, lines []byte) (keep bool)
	Exited(m *supervise.Member, exit *process.Exit, failed bool)
	Check(now time.Time) time.Time
	EndHelpers(now time.Time) (killAt time.Time)
	Conclude(task.Ending) task.Ending
}

// order is what the lead tells a world that runs. One field besides World is set.
type order struct {
	World  int
	Daemon []string // start this command
	End    bool
	Exited bool // every rank on every node has exited
}

// world is this node's part of a world. It joins the ranks, their bootstrap and the checks on them, and is the
// [supervise.Hooks] of their group.
type world struct {
	group     *supervise.Group
	calls     *python.Calls
	ranks     *ranks
	bootstrap Bootstrap
	startup   startupCheck
	earlyExit earlyExitCheck
	segments  []string // of shared memory, which ranks leave behind when they are killed
}

func (p *Part) newWorld(l *launch.Launch, watch *process.Watch, planned plan) *world {
	g := supervise.NewGroup(l, watch)
	if planned.Settings != nil {
		g.Local = inherit.Resolve(planned.Settings, nil)
	}
	r := newRanks(g, &planned)
	w := &world{group: g, calls: p.calls, ranks: r, bootstrap: direct{r}}
	if planned.Launcher.External() {
		w.bootstrap = newExternal(r)
	}
	g.Hooks = w
	p.usePMI(r.pmi)
	return w
}

func (w *world) run() task.Ending {
	return w.group.Run(func() error {
		if err := w.calls.InGroup(w.group); err != nil {
			return err
		}
		return w.bootstrap.Start()
	})
}

// runUnderOrders is run for a part that follows the lead.
func (w *world) runUnderOrders() task.Ending {
	a := w.ranks.attempt
	ctx, cancel := context.WithCancel(a.Context())
	defer cancel()
	go func() {
		for {
			o, _, ok := peers.Receive[order](ctx, a.Peers, peers.Orders)
			switch {
			case !ok:
				return
			case o.World != w.ranks.plan.Number:
			case o.End:
				w.end()
			default:
				w.group.Post(func() { w.bootstrap.Obey(o) })
			}
		}
	}()
	return w.run()
}

// end stops a world of a script, while the script goes on. Any goroutine may call it.
func (w *world) end() {
	w.group.Post(func() { w.group.Terminate(task.Ending{Cause: task.Stopped, Reason: "its ranks were stopped"}) })
}

func (w *world) Pending() bool { return !w.ranks.allStarted() }

func (w *world) Output(m *supervise.Member, lines []byte) bool {
	w.ranks.singletons.hear(lines)
	return w.bootstrap.Output(m, lines)
}

func (w *world) Exiting(m *supervise.Member) {
	if !m.Helper {
		w.ranks.pmi.drain(m.Local)
	}
}

func (w *world) Exited(m *supervise.Member, exit *process.Exit, failed bool) {
	if !m.Helper && !failed {
		w.ranks.pmi.exited(m.Rank)
	}
	w.bootstrap.Exited(m, exit, failed)
}

func (w *world) Check(now time.Time) time.Time {
	r := w.ranks
	return supervise.Earliest(
		w.earlyExit.check(r, now), w.startup.check(r, now), w.bootstrap.Check(now), r.singletons.check(now, r.running))
}

func (w *world) Decided() {
	w.startup.noteMissing(w.ranks)
	w.segments = append(w.segments, launcher.Segments(w.ranks.running())...)
}

func (w *world) EndHelpers(now time.Time) time.Time { return w.bootstrap.EndHelpers(now) }

func (w *world) Conclude(ending task.Ending) task.Ending {
	clear(w.ranks.pmi.sockets) // the group has closed them, and other files may get their numbers
	ending.Missing = w.startup.missing
	for _, segment := range w.segments {
		_ = os.Remove(segment)
	}
	return w.ranks.singletons.conclude(w.bootstrap.Conclude(ending))
}
