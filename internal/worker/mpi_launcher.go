package worker

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"mvdan.cc/sh/v3/shell"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
)

// outside is a world's dealings with mpirun or the like. The lead runs the launcher, any part may
// run one of its daemons, and each starts a rank for every shim that comes to its door.
type outside struct {
	launcher.Launch
	env  []string // that launcher and daemon start from
	door *launcher.Listener
	// over ends with the world, and sends every visitor away.
	over              context.Context
	end               context.CancelFunc
	relays            sync.WaitGroup
	spoke, outOfSteps bool // by the aides' output
	// lastOutput keeps the end of that output, because mpirun 5 writes a notice line by line.
	lastOutput []byte
	// abort is what a notice of Open MPI has told, whether a rank or an aide printed it.
	abort *pmi1.Abort
}

func (g *group) startOutside() (err error) {
	w, world := g.worker, g.world
	// A launcher would carry this node's access to the network to the others, whose own differs.
	env := slices.DeleteFunc(g.sharedEnv(), allocation.GrantsNetwork)
	o := &outside{env: environ.Without(env, world.Unset)}
	o.Choice, o.Layout, o.Socket = world.Choice, world.Layout, world.Door
	o.Hosts, o.Nodes = g.MPI.Hosts[:len(o.Layout)], g.MPI.Nodes[:len(o.Layout)]
	o.over, o.end = context.WithCancel(context.Background())
	world.outside = o
	if o.Self, err = os.Executable(); err != nil {
		return err
	}
	if o.Dir, err = w.privateDir(); err != nil {
		return err
	}
	if o.door, err = launcher.Listen(o.Socket, g.MPI.Part, g.welcome); err != nil || !g.onFirstNode() {
		return err
	}
	if o.Args, err = shell.Fields(w.Placing.MPIArgs, func(name string) string { return environ.Get(o.env, name) }); err != nil {
		return fmt.Errorf("the pool's mpi_args: %w", err)
	}
	command := o.Command()
	if err := o.Prepare(command); err != nil {
		return err
	}
	o.env = environ.Overlay(o.Defaults(g.image != ""), o.env...)
	return g.startAide(command.Argv, command.Env)
}

// startAide starts the launcher, or one of its daemons.
func (g *group) startAide(argv, env []string) error {
	l := g.with(argv)
	if !g.world.HasDaemons() {
		l.image = "" // srun and PALS are the host's
	}
	m := &member{local: wholeShare, aide: true, env: environ.Overlay(g.world.outside.env, env...)}
	return g.startMember(m, func(m *member, files []uintptr) (*process.Process, error) { return g.startProgram(l, m, files) })
}

func (g *group) startDaemon(argv []string) {
	if g.verdict != nil {
		return
	}
	if err := g.startAide(argv, g.world.outside.NodeEnv()); err != nil {
		g.decide(g.worker.cannotStart(err), 0)
	}
}

// welcome serves a shim or an agent, on a goroutine of its own.
func (g *group) welcome(v *launcher.Caller) {
	if v.Host != "" {
		v.Reply(g.serveAgent(v))
		return
	}
	over := g.world.outside.over
	g.post(func() { g.admit(v) })
	select {
	case <-v.Context.Done():
		g.post(func() { g.shimGone(v) })
		<-over.Done() // its descriptors may be in use until then
	case <-over.Done():
	}
	v.Reply(shim.Reply{Code: program.CodeOtherFault})
}

// serveAgent has a daemon started. The agent does not wait for it, as Hydra ends only after its
// agents; the daemon's own worker reports a failure.
func (g *group) serveAgent(agent *launcher.Caller) shim.Reply {
	switch part := g.world.outside.PartOn(agent.Host); {
	case part < 0:
		return shim.Reply{Code: program.CodeOtherFault, Message: agent.Host + " is not one of the task's hosts"}
	case part == g.MPI.Part:
		g.post(func() { g.startDaemon(agent.Argv) })
	default:
		g.worker.tell(g.world.outside.over, g.attempt, part, topicOrders, order{World: g.world.Number, Daemon: agent.Argv})
	}
	return shim.Reply{}
}

func (g *group) admit(visitor *launcher.Caller) {
	local := visitor.Rank - g.world.first
	if g.verdict != nil || local < 0 || local >= len(g.world.ranks) || g.world.ranks[local] != nil {
		visitor.Reply(shim.Reply{Code: program.CodeOtherFault})
	} else if err := g.startRank(local, visitor); err != nil {
		g.decide(g.worker.cannotStart(err), 0)
	}
}

// shimGone ends the world if the launcher has ended a rank. The rank that caused it may still exit by itself.
func (g *group) shimGone(visitor *launcher.Caller) {
	if i := slices.IndexFunc(g.members, func(m *member) bool { return m.shim == visitor }); i >= 0 && g.members[i].Exit() == nil {
		g.unlaunched(program.CodeOtherFault, g.world.Name()+" ended "+g.who(g.members[i]))
	}
}

// hostsOwn are never taken from a launcher, which copies them from another node or bends them for itself.
var hostsOwn = slices.Concat(hardware.GPUVariables, []string{"PATH", "LD_LIBRARY_PATH", "HOSTNAME", "TMPDIR", threadsVariable})

// added returns what a launcher has added to the environment of a shim, and what its rank needs besides.
func (o *outside) added(shimEnv []string) []string {
	added := environ.Without(setSince(o.env, shimEnv), hostsOwn)
	if o.Launcher == task.OpenMPI {
		// Its own names are a short hash that two worlds on a node can share, and stay behind when it is killed.
		added = append(added, "OMPI_MCA_btl_"+map[bool]string{false: "vader", true: "sm"}[o.Major >= 5]+"_backing_directory="+o.Dir)
	}
	return o.WithOwnNotices(added)
}

// passDescriptors gives a rank those of its shim. PMI goes through the worker, which listens for MPI's start-up.
func (g *group) passDescriptors(m *member) error {
	for i, file := range m.shim.Files[:min(len(m.shim.Files), len(m.shim.Variables))] {
		theirs, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if name := m.shim.Variables[i]; name != pmiVariable {
			m.theirs, m.variables = append(m.theirs, theirs), append(m.variables, name)
			continue
		}
		_ = unix.SetNonblock(theirs, true)
		server := os.NewFile(uintptr(theirs), "launcher's PMI")
		context.AfterFunc(g.world.outside.over, func() { _ = server.Close() })
		ours, err := pmiSocket(m)
		if err != nil {
			return err
		}
		rank := os.NewFile(uintptr(ours), "rank's PMI")
		context.AfterFunc(g.world.outside.over, func() { _ = rank.Close() })
		g.world.outside.relays.Go(func() { g.relay(m, rank, server) })
		g.world.outside.relays.Go(func() { g.relay(m, server, rank) })
	}
	return nil
}

func (g *group) relay(m *member, from, to *os.File) {
	words := make([]byte, pmi1.MaxLine)
	for {
		n, err := from.Read(words)
		if err != nil {
			return
		}
		g.worker.mu.Lock()
		m.overheard = m.overheard.Observe(words[:n])
		g.world.pmi.engine.Observe(g.rankOf(m), m.overheard)
		g.worker.mu.Unlock()
		if abort := pmi1.FindAbort(g.world.first+m.local, words[:n]); abort != nil {
			g.post(func() { g.aborted(abort) })
		}
		if _, err := to.Write(words[:n]); err != nil {
			return
		}
	}
}

// hearAide reports whether an aide's output is worth keeping. Once the cause is known, it would only bury that.
func (g *group) hearAide(data []byte) bool {
	g.world.outside.spoke = g.world.outside.spoke || len(data) > 0
	g.world.outside.outOfSteps = g.world.outside.outOfSteps || launcher.OutOfSteps(data)
	g.findAidesAbort(data)
	return g.verdict == nil || g.verdict.Cause == task.LauncherFailed
}

func (g *group) aideExited(exit *process.Exit) {
	name, unstarted := g.world.Name(), slices.Contains(g.world.ranks, nil)
	switch {
	case !g.onFirstNode() && unstarted && exit.Code != 0:
		g.unlaunched(exit.Code, fmt.Sprintf("the daemon of %s on %s %s", name, g.MPI.Hosts[g.MPI.Part], exit))
	case !g.onFirstNode():
	case exit.Code != 0:
		g.launcherFailed(exit.Code, name+" "+exit.String())
	case unstarted:
		g.unlaunched(program.CodeOtherFault, name+" exited without starting the ranks")
	}
}

// endAides lets srun and PALS cancel what they have started beyond the worker's reach.
func (g *group) endAides(now time.Time) (killAt time.Time) {
	var aides []*process.Process
	for _, m := range g.members {
		if m.aide && !m.exited {
			aides = append(aides, m.Process)
		}
	}
	if len(aides) > 0 && g.awaitsAbortNotice() {
		return now.Add(noticeGrace)
	}
	if g.world.HasDaemons() || len(aides) == 0 {
		return now
	}
	process.Terminate(aides...)
	return now.Add(termGrace)
}

func (g *group) concludeOutside(ending task.Ending) task.Ending {
	o := g.world.outside
	if o.door != nil {
		o.door.Close()
	}
	o.end()
	o.relays.Wait()
	if o.Dir != "" {
		_ = os.RemoveAll(o.Dir)
	}
	ending = g.withAbort(ending)
	if ending.Cause == task.Exited && g.world.failedInInit { // as it does when the launcher gives up on a peer that has left
		ending.Reason += g.afterFirstExit()
	}
	if ending.Cause != task.LauncherFailed {
		return ending
	}
	if o.outOfSteps {
		ending.Cause, ending.Reason = task.OutOfSteps, "its Slurm job has reached its limit on steps"
		return ending
	}
	ending.Reason += g.afterFirstExit()
	if o.spoke {
		ending.Reason += "; its stderr says more"
	}
	return ending
}

// afterFirstExit is a clause that names the first rank to have exited with 0, or "".
func (g *group) afterFirstExit() (clause string) {
	g.inspect(func(engine *pmi1.Engine) {
		if rank, found := engine.FirstGone(); found {
			clause = ", after " + g.rankName(rank) + " had exited"
		}
	})
	return clause
}
