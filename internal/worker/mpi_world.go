package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

// plan is how the ranks of one world start. The lead makes it, so that no two nodes can disagree.
// An MPI task is one world, and a script starts any number in turn.
type plan struct {
	launcher.Choice
	Layout pmi1.Layout // empty when the script has ended
	Door   string
	// These are of a script's world, which counts from 1.
	Number   int
	Argv     []string
	Dir      string
	Env      []string // what the script has set
	Unset    []string
	Settings *task.Settings
}

// world is this node's part of one.
type world struct {
	plan
	first   int       // the lowest local rank
	ranks   []*member // by local rank; nil until it starts
	pmi     *pmiSession
	outside *outside // nil if the worker needs no launcher
	startup startup
	alone   aloneCheck

	deserting         time.Time // when a rank was first seen to have left its peers waiting
	probeAt           time.Time // when Open MPI is next asked whether any rank waits so, and
	stranded          bool      // what it last said
	probed            bool      // it has been asked
	lingerUntil       time.Time
	guarded, sawGuard bool
	failedInInit      bool     // by a rank's own words
	segments          []string // of shared memory, which ranks that are killed leave behind
}

// groups lists the process groups of the ranks that run.
func (w *world) groups() []int {
	var groups []int
	for _, m := range w.ranks {
		if m != nil && !m.exited {
			groups = append(groups, m.PID)
		}
	}
	return groups
}

// order is what the lead tells a world that runs.
type order struct {
	World  int
	Daemon []string // a command to start
	End    bool
	Exited bool // every rank has
}

// runRanks runs this node's part of an MPI task.
func (w *worker) runRanks(l *launch, watch *process.Watch) task.Ending {
	ctx, cancel := w.context(l.attempt)
	defer cancel()
	if !l.onFirstNode() {
		return w.follow(ctx, l, watch)
	}
	stated := l.step.Launcher
	if !stated.Explicit() {
		stated = task.Launcher(w.Placing.MPI)
	}
	if stated == task.Script {
		return w.runScript(ctx, l, watch)
	}
	p := plan{Layout: l.MPI.Ranks}
	if ending := w.settle(ctx, l, &p, stated); ending != nil {
		return *ending
	}
	return w.newWorld(l, watch, p).run()
}

// settle completes a plan and sends it to the other parts, or returns why there can be none.
func (w *worker) settle(ctx context.Context, l *launch, p *plan, stated task.Launcher) (ending *task.Ending) {
	if p.Choice, ending = w.choose(l, stated, p.Layout.Size()); ending != nil {
		return ending
	}
	if p.Fault != "" {
		return new(w.notStarted(program.CodeOtherFault, errors.New(p.Fault)))
	}
	p.Door = rand.Text()
	w.tellOthers(ctx, l.attempt, len(p.Layout), topicPlans, p)
	return nil
}

// follow runs the worlds that the lead plans.
func (w *worker) follow(ctx context.Context, l *launch, watch *process.Watch) task.Ending {
	var total task.Ending
	for {
		p, _, ok := hear[plan](ctx, w, l.attempt, topicPlans)
		switch {
		case !ok:
			return withUse(*w.stopRequest(l.attempt), total)
		case len(p.Layout) == 0:
			return total
		case p.Number == 0:
			return w.obeying(ctx, w.newWorld(l, watch, p))
		}
		total = withUse(total, w.followScript(ctx, l, watch, p))
	}
}

// obeying runs a world by the lead's orders.
func (w *worker) obeying(ctx context.Context, g *group) task.Ending {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for {
			o, _, ok := hear[order](ctx, w, g.attempt, topicOrders)
			switch {
			case !ok:
				return
			case o.World != g.world.Number:
			case o.End:
				g.end()
			case o.Exited:
				g.post(g.limitLingering)
			default:
				g.post(func() { g.startDaemon(o.Daemon) })
			}
		}
	}()
	return g.run()
}

func (w *worker) newWorld(l *launch, watch *process.Watch, p plan) *group {
	part := l.MPI.Part
	g := w.newGroup(l, watch)
	g.world = &world{plan: p, first: p.Layout.First(part), ranks: make([]*member, p.Layout[part])}
	if p.Settings != nil {
		g.settings = inherit.Resolve(p.Settings, nil)
	}
	g.world.pmi, g.world.alone.group = w.newPMISession(g), g
	return g
}

func (g *group) startWorld() (err error) {
	if g.starter, err = g.newStarter(); err != nil {
		return err
	}
	if g.world.Launcher.External() {
		return g.startOutside()
	}
	for local := range g.world.ranks {
		if err := g.startRank(local, nil); err != nil {
			return err
		}
	}
	return nil
}

// startRank starts one rank, for a shim if a launcher has sent one.
func (g *group) startRank(local int, shim *launcher.Caller) error {
	m := &member{local: local, shim: shim}
	rank, size := g.world.first+local, g.world.Layout.Size()
	var given []string
	if shim != nil {
		given = g.world.outside.added(shim.Env)
		if err := g.world.CheckStart(given); err != nil && size > 1 {
			return err
		}
	}
	defer m.closeTheirs()
	ownPMI := g.world.Launcher == task.PMI
	if shim != nil {
		// A wrapper may hide an MPICH from the look that chose the launcher, so it is served too.
		ownPMI = !slices.Contains(shim.Variables, pmiVariable) && g.world.Library.SpeaksPMI()
		if err := g.passDescriptors(m); err != nil {
			return err
		}
	}
	if g.world.Launcher == task.Srun { // programs take their count of threads from it
		given = append(given, fmt.Sprint("SLURM_CPUS_PER_TASK=", len(g.Share.Cores)/g.Share.Ranks))
	}
	if ownPMI {
		given = append(given, fmt.Sprint("PMI_RANK=", rank), fmt.Sprint("PMI_SIZE=", size))
		if err := g.servePMI(m); err != nil {
			return err
		}
	}
	given, err := g.world.alone.equip(given)
	if err != nil {
		return err
	}
	if !g.worker.node.Binds() { // ranks that spin would starve each other of the cores that are really there
		given = append(given, "OMPI_MCA_mpi_yield_when_idle=1")
	} else if g.world.Launcher == task.OpenMPI && g.world.Major < 5 { // or each would read the node's topology to find that out
		given = append(given, "OMPI_MCA_orte_bound_at_launch=1")
	}
	anyNIC := launcher.AnyNICVariables(slices.Concat(g.step.env, g.command.Env))
	if anyNIC != nil && g.worker.node.SplitsARank(&g.Share) {
		given = append(given, anyNIC...)
	}
	m.env = environ.Overlay(g.worker.env(g.launch, local), slices.Concat(given, g.layoutVariables(size),
		[]string{fmt.Sprint("SORTIE_RANK=", rank), fmt.Sprint("SORTIE_LOCAL_RANK=", local)})...)
	m.env = environ.Without(m.env, g.world.Unset)
	if err := g.startMember(m, g.starter); err != nil {
		return err
	}
	g.world.ranks[local] = m
	return nil
}

// maxHostsText is within Linux's limit on one variable, past which no program would start.
const maxHostsText = 120 << 10

func (l *launch) layoutVariables(size int) []string {
	hosts := strings.Join(l.MPI.Hosts, ",")
	if len(hosts) > maxHostsText {
		hosts = l.MPI.Hosts[0]
	}
	return []string{fmt.Sprint("SORTIE_RANKS=", size), "SORTIE_HOSTS=" + hosts, fmt.Sprint("SORTIE_PORT=", l.MPI.Port)}
}

// who names a member in a reason.
func (g *group) who(m *member) string {
	if g.world == nil {
		return "it"
	}
	return g.rankName(g.world.first + m.local)
}

func (g *group) rankName(rank int) string {
	return fmt.Sprintf("rank %d on %s", rank, g.MPI.Hosts[g.world.Layout.PartOf(rank)])
}

// tendWorld fails a world that hangs, and returns when to look again.
func (g *group) tendWorld(now time.Time) time.Time {
	next := earliest(g.tendDeserter(now), g.tendStartup(now))
	return earliest(next, earliest(g.tendLingering(now), g.world.alone.tend(now)))
}

const guardReason = "it uses Open MPI, and was not started by Open MPI's launcher, so its ranks would have run as " +
	"separate one-rank jobs; add --mpi openmpi"

func (g *group) concludeWorld(ending task.Ending) task.Ending {
	ending.Missing = g.world.startup.missing
	for _, segment := range g.world.segments {
		_ = os.Remove(segment)
	}
	if g.world.outside != nil {
		ending = g.concludeOutside(ending)
	}
	alone := g.world.alone.conclude()
	if ending.Cause == task.Succeeded && alone != "" {
		ending.Cause, ending.ExitCode, ending.Reason = task.Exited, program.CodeOtherFault, alone
	}
	// A wrapper script may hide the abort behind the success of its last line.
	if g.world.sawGuard && slices.Contains([]task.Cause{task.Succeeded, task.Exited, task.Raised, task.LauncherFailed}, ending.Cause) {
		ending.Cause, ending.ExitCode, ending.Reason = task.Aborted, max(ending.ExitCode, program.CodeOtherFault), guardReason
	}
	return ending
}

// privateDir makes a folder in the node's memory, where sockets and shared memory work whatever TMPDIR is.
func (w *worker) privateDir() (string, error) {
	folder := self.SharedMemory(string(w.Scratch))
	if err := scratch.Folder(folder).Make(""); err != nil {
		return "", err
	}
	return os.MkdirTemp(folder, "")
}
