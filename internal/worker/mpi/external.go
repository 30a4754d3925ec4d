package mpi

import (
	"context"
	"fmt"
	"io"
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
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

// noticeGrace is how long an mpirun that may still print the notice of an abort has to end by itself, after its ranks.
const noticeGrace = 2 * time.Second

// external is the [Bootstrap] under mpirun, srun or the like. The lead runs the launcher, and any part may run one of
// the launcher's daemons. Those are the group's helpers. What they start as ranks are shims, each of which calls the
// worker on its node, and the worker then starts the real rank.
type external struct {
	ranks   *ranks
	attempt *attempt.Attempt
	group   *supervise.Group

	command  launcher.Launch
	env      []string // that the launcher and its daemons start from
	listener io.Closer
	shims    []*launcher.Caller // by local rank
	helpers  []*supervise.Member
	relays   sync.WaitGroup
	notices  notices
	// over ends with the world, and sends every shim away.
	over context.Context
	end  context.CancelFunc
	// helpersDeadline is set once every rank on every node has exited.
	helpersDeadline time.Time
}

func newExternal(r *ranks) *external {
	p, layout := r.plan, r.attempt.MPI
	e := &external{ranks: r, attempt: r.attempt, group: r.group, shims: make([]*launcher.Caller, len(r.members))}
	e.command = launcher.Launch{
		Choice: p.Choice, Layout: p.Layout, Socket: p.Socket,
		Hosts: layout.Hosts[:len(p.Layout)], Nodes: layout.Nodes[:len(p.Layout)],
	}
	// A launcher would carry this node's access to the network over to the other nodes, whose own access differs.
	e.env = environ.Without(slices.DeleteFunc(r.group.Launch.SharedEnv(), allocation.GrantsNetwork), p.Unset)
	e.over, e.end = context.WithCancel(context.Background())
	return e
}

func (e *external) Start() (err error) {
	a, c := e.attempt, &e.command
	c.Self, err = os.Executable()
	if err != nil {
		return err
	}
	c.Dir, err = privateDir(a.Host)
	if err != nil {
		return err
	}
	e.listener, err = launcher.Listen(c.Socket, a.MPI.Part, e.serve)
	if err != nil || !a.IsLead() {
		return err
	}
	c.Args, err = shell.Fields(a.Host.Placing.MPIArgs, func(name string) string { return environ.Get(e.env, name) })
	if err != nil {
		return fmt.Errorf("the pool's mpi_args: %w", err)
	}
	command := c.Command()
	if err := c.Prepare(command); err != nil {
		return err
	}
	e.env = environ.Overlay(c.Defaults(e.group.Launch.Image != ""), e.env...)
	return e.startHelper(command.Argv, command.Env)
}

// startHelper starts the launcher, or one of its daemons.
func (e *external) startHelper(argv, env []string) error {
	m := &supervise.Member{
		Rank: attempt.NoRank, Local: launch.WholeShare, Helper: true,
		Launch: e.group.Launch.With(argv), Env: environ.Overlay(e.env, env...),
	}
	if !e.command.HasDaemons() {
		m.Launch.Image = "" // srun and PALS belong to the host
	}
	err := e.group.Start(m)
	if err == nil {
		e.helpers = append(e.helpers, m)
	}
	return err
}

func (e *external) Obey(o order) {
	if o.Exited {
		e.helpersDeadline = time.Now().Add(startupLimit(e.ranks))
	} else if e.group.Verdict.Ending == nil {
		e.group.CannotStart(e.startHelper(o.Daemon, e.command.NodeEnv()))
	}
}

// serve answers a shim, or an agent that stands in for ssh. It runs on a goroutine of its own.
func (e *external) serve(caller *launcher.Caller) {
	if caller.Host != "" {
		caller.Reply(e.serveAgent(caller))
		return
	}
	e.group.Post(func() { e.admit(caller) })
	select {
	case <-caller.Context.Done():
		e.group.Post(func() { e.shimGone(caller) })
		<-e.over.Done() // the shim's descriptors may be in use until then
	case <-e.over.Done():
	}
	caller.Reply(shim.Reply{Code: program.CodeOtherFault})
}

// serveAgent has a daemon started on the host that the agent names. The agent does not wait for the daemon, because
// Hydra ends only after its agents. If the daemon fails, the worker on its node reports that.
func (e *external) serveAgent(agent *launcher.Caller) shim.Reply {
	start := order{World: e.ranks.plan.Number, Daemon: agent.Argv}
	switch part := e.command.PartOn(agent.Host); {
	case part < 0:
		return shim.Reply{Code: program.CodeOtherFault, Message: agent.Host + " is not one of the task's hosts"}
	case part == e.attempt.MPI.Part:
		e.group.Post(func() { e.Obey(start) })
	default:
		e.attempt.Peers.Send(e.over, part, peers.Orders, start)
	}
	return shim.Reply{}
}

// admit starts the rank for which a shim stands.
func (e *external) admit(caller *launcher.Caller) {
	local := caller.Rank - e.ranks.first
	if e.group.Verdict.Ending != nil || local < 0 || local >= len(e.shims) || e.shims[local] != nil {
		caller.Reply(shim.Reply{Code: program.CodeOtherFault})
		return
	}
	m := e.ranks.newMember(local)
	err := e.startRank(m, caller)
	process.Close(m.Descriptors...)
	if err == nil {
		e.shims[local] = caller
	}
	e.group.CannotStart(err)
}

// hostsOwn are never taken from a launcher, which copies them from another node or changes them for its own use.
var hostsOwn = slices.Concat(hardware.GPUVariables,
	[]string{"PATH", "LD_LIBRARY_PATH", "HOSTNAME", "TMPDIR", launch.ThreadsVariable})

// startRank gives a rank the variables that the launcher has added for its shim, and the shim's descriptors.
func (e *external) startRank(m *supervise.Member, caller *launcher.Caller) error {
	c, share := &e.command, &e.attempt.Share
	given := environ.Without(launch.SetSince(e.env, caller.Env), hostsOwn)
	if c.Launcher == task.OpenMPI {
		// Open MPI names its shared memory by a short hash that two worlds on a node can have in common,
		// and leaves the files behind when it is killed.
		component := "vader"
		if c.Major >= 5 {
			component = "sm"
		}
		given = append(given, "OMPI_MCA_btl_"+component+"_backing_directory="+c.Dir)
		m.Terminal = !e.group.Launch.IsCall() // mpirun gives ranks a terminal; MPICH turns buffering off by itself
	}
	given = c.WithOwnNotices(given)
	if err := c.CheckStart(given); err != nil && c.Layout.Size() > 1 {
		return err
	}
	if c.Launcher == task.Srun { // programs take their count of threads from this variable
		given = append(given, fmt.Sprint("SLURM_CPUS_PER_TASK=", len(share.Cores)/share.Ranks))
	}
	if err := e.passDescriptors(m, caller); err != nil {
		return err
	}
	// A wrapper may have hidden an MPICH from the look that chose the launcher, so such a rank is offered PMI too.
	ownPMI := !slices.Contains(caller.Variables, pmiVariable) && c.Library.SpeaksPMI()
	return e.ranks.start(e.over, m, given, ownPMI)
}

// passDescriptors gives a rank the descriptors of its shim. PMI goes through the worker, which so learns how far
// MPI's start-up has come.
func (e *external) passDescriptors(m *supervise.Member, caller *launcher.Caller) error {
	for i, file := range caller.Files[:min(len(caller.Files), len(caller.Variables))] {
		theirs, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if name := caller.Variables[i]; name != pmiVariable {
			m.Pass(theirs, name)
			continue
		}
		_ = unix.SetNonblock(theirs, true)
		server := os.NewFile(uintptr(theirs), "launcher's PMI")
		context.AfterFunc(e.over, func() { _ = server.Close() })
		ours, err := pmiSocket(m)
		if err != nil {
			return err
		}
		rank := os.NewFile(uintptr(ours), "rank's PMI")
		context.AfterFunc(e.over, func() { _ = rank.Close() })
		e.relays.Go(func() { e.relay(m, rank, server) })
		e.relays.Go(func() { e.relay(m, server, rank) })
	}
	return nil
}

func (e *external) relay(m *supervise.Member, from, to *os.File) {
	words := make([]byte, pmi1.MaxLine)
	for {
		n, err := from.Read(words)
		if err != nil {
			return
		}
		e.ranks.pmi.observe(m.Local, words[:n])
		if abort := pmi1.FindAbort(m.Rank, words[:n]); abort != nil {
			e.group.Post(func() { e.group.BlameAbort(describeAbort(e.attempt, abort)) })
		}
		if _, err := to.Write(words[:n]); err != nil {
			return
		}
	}
}

// shimGone ends the world if the launcher has ended a rank. The rank that made the launcher do so may still exit
// by itself, and is then blamed instead.
func (e *external) shimGone(caller *launcher.Caller) {
	if local := slices.Index(e.shims, caller); local >= 0 && e.ranks.members[local].Process.Exit() == nil {
		e.group.BlameLauncher(program.CodeOtherFault, e.command.Name()+" ended "+e.ranks.members[local].Name, false)
	}
}

// Output drops what helpers print once the cause of a failure is known, because their words would only bury the cause.
func (e *external) Output(m *supervise.Member, lines []byte) bool {
	if !m.Helper {
		e.notices.hearRank(m.Rank, lines)
		return true
	}
	if e.notices.hearHelper(lines, e.command.Layout.Size()) {
		e.group.BlameAbort(describeAbort(e.attempt, e.notices.abort))
	}
	return e.group.Verdict.Ending == nil || e.group.Verdict.Is(task.LauncherFailed)
}

func (e *external) Exited(m *supervise.Member, exit *process.Exit, failed bool) {
	if m.Helper {
		e.helperExited(exit)
		return
	}
	if !failed && e.group.Verdict.Ending == nil && e.ranks.allStarted() && e.ranks.running() == nil {
		go e.announceExits()
	}
	reply := shim.Reply{Code: exit.Code}
	if e.group.Verdict.Saving {
		reply.Code = 0 // at any other code the launcher would end the ranks that are still saving
	}
	e.shims[m.Local].Reply(reply)
}

func (e *external) helperExited(exit *process.Exit) {
	a, name := e.attempt, e.command.Name()
	switch unstarted := !e.ranks.allStarted(); {
	case !a.IsLead() && unstarted && exit.Code != 0:
		reason := fmt.Sprintf("the daemon of %s on %s %s", name, a.MPI.Hosts[a.MPI.Part], exit)
		e.group.BlameLauncher(exit.Code, reason, false)
	case !a.IsLead():
	case exit.Code != 0:
		e.group.BlameLauncher(exit.Code, name+" "+exit.String(), true)
	case unstarted:
		e.group.BlameLauncher(program.CodeOtherFault, name+" exited without starting the ranks", false)
	}
}

// announceExits follows the success of this node's last rank. The launcher and its daemons are needed until the last
// rank on any node has exited. The lead learns when that is, and from then on they get as long to end as to start.
func (e *external) announceExits() {
	a, number := e.attempt, e.ranks.plan.Number
	if !a.IsLead() {
		a.Peers.Send(a.Context(), peers.Lead, peers.Exits, number)
		return
	}
	// The wait also ends when the launcher has ended, which usually happens first.
	ctx, cancel := context.WithCancel(a.Context())
	defer cancel()
	defer context.AfterFunc(e.over, cancel)()
	parts := len(e.command.Layout)
	for left := parts - 1; left > 0 && ctx.Err() == nil; {
		theirs, _, _ := peers.Receive[int](ctx, a.Peers, peers.Exits)
		if theirs == number {
			left--
		}
	}
	exited := order{World: number, Exited: true}
	if e.command.HasDaemons() {
		a.Peers.Broadcast(a.Context(), parts, peers.Orders, exited)
	}
	e.group.Post(func() { e.Obey(exited) })
}

// Check ends helpers that outlast the ranks. The world has succeeded all the same.
func (e *external) Check(now time.Time) time.Time {
	if e.helpersDeadline.IsZero() || now.Before(e.helpersDeadline) {
		return e.helpersDeadline
	}
	reason := fmt.Sprintf("%s was ended, %s after its last rank", e.command.Name(), startupLimit(e.ranks))
	e.group.Decide(task.Ending{Reason: reason}, 0)
	return time.Time{}
}

// EndHelpers gives mpirun time to say that a rank has aborted. It gives srun and PALS time to cancel what they have
// started beyond the worker's reach.
func (e *external) EndHelpers(now time.Time) time.Time {
	var running []*process.Process
	for _, m := range e.helpers {
		if !m.Done {
			running = append(running, m.Process)
		}
	}
	mayBeAbort := slices.ContainsFunc([]task.Cause{task.Exited, task.LauncherFailed, task.Stopped}, e.group.Verdict.Is)
	switch {
	case running == nil:
		return now
	case mayBeAbort && e.command.PrintsAbort() && e.ranks.allStarted():
		return now.Add(noticeGrace)
	case e.command.HasDaemons():
		return now
	}
	process.Terminate(running...)
	return now.Add(supervise.TermGrace)
}

func (e *external) Conclude(ending task.Ending) task.Ending {
	if e.listener != nil {
		_ = e.listener.Close()
	}
	e.end()
	e.relays.Wait()
	if e.command.Dir != "" {
		_ = os.RemoveAll(e.command.Dir)
	}
	return e.notices.explain(e.attempt, ending, e.ranks.pmi)
}
