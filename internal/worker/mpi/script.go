package mpi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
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

// script is a command that the lead runs once, while every part holds its cores. Each time that the command runs
// $SORTIE_MPIEXEC, the parts start a world.
type script struct {
	part *Part
	base launch.Launch // a copy of the script's launch, which the worlds' goroutines may read
	env  []string
	// running ends when the script has ended, or when the attempt is stopped.
	running context.Context

	turn   sync.Mutex // the worlds share the cores, so they run one after another
	worlds int
	used   task.Ending // holds the CPU time and the memory of the worlds
	// refused is the ending of the first world, if Slurm had no Slurm job step for it. The task can then run again at
	// no cost. That is not so after a later world, because work has been done by then.
	refused *task.Ending
	unsaved bool // the checkpoint signal has killed the ranks of a world
}

// relayed is what a part tells the lead about a script's world: some output, or at last its ending.
type relayed struct {
	Stream int
	Output []byte
	Ending *task.Ending
}

func runScript(p *Part, l *launch.Launch, watch *process.Watch) task.Ending {
	a := p.attempt
	dir, err := privateDir(a.Host)
	if err != nil {
		return a.NotStarted(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // the folder above it goes with the worker
	self, _ := os.Executable()
	mpiexec := filepath.Join(dir, shim.MpiexecName)
	if err := os.Symlink(self, mpiexec); err != nil {
		return a.NotStarted(err)
	}
	socket := rand.Text()
	size := pmi1.Layout(a.MPI.Ranks).Size()
	own := append(layoutVariables(a, size), launch.MPIExecVariable+"="+mpiexec, shim.SocketVariable+"="+socket)
	running, ended := context.WithCancel(a.Context())
	defer ended()
	s := &script{part: p, base: *l, env: environ.Overlay(l.Env(launch.WholeShare), own...), running: running}
	listener, err := launcher.Listen(socket, peers.Lead, func(c *launcher.Caller) { c.Reply(s.serve(c)) })
	if err != nil {
		return a.NotStarted(err)
	}
	g := supervise.NewGroup(l, watch)
	ending := g.Run(func() error {
		if err := p.calls.InGroup(g); err != nil {
			return err
		}
		return g.Start(supervise.Sole(a, s.env))
	})
	_ = listener.Close()
	ended()
	return s.conclude(l, ending, size)
}

// conclude waits for a world that still runs, lets the other parts go, and adds what the worlds tell to the ending.
func (s *script) conclude(l *launch.Launch, ending task.Ending, size int) task.Ending {
	a := l.Attempt
	s.turn.Lock()
	defer s.turn.Unlock()
	succeeded := ending.Cause == task.Succeeded
	if succeeded && s.worlds == 0 && !l.IsCall() && size > 1 {
		l.Output.Print(1, []byte("sortie: the script never ran $"+launch.MPIExecVariable+
			"; a plain mpirun or srun does not know the task's hosts and cores\n"))
	}
	if succeeded || l.Checkpoint.Signaled { // after a failure, the server stops the other parts
		a.Peers.Broadcast(a.Context(), a.Parts(), peers.Plans, plan{})
	}
	if !succeeded && a.StopRequest() == nil && s.refused != nil {
		ending.Cause, ending.Reason = s.refused.Cause, s.refused.Reason
	}
	if s.unsaved && l.Checkpoint.Saved(ending) {
		ending = l.Checkpoint.ProgramKilled(ending)
	}
	return attempt.WithUse(ending, s.used)
}

// serve runs one world for $SORTIE_MPIEXEC. It runs on a goroutine of its own.
func (s *script) serve(caller *launcher.Caller) shim.Reply {
	planned, stated, err := s.plan(caller)
	if err != nil {
		return shim.Reply{Code: 2, Message: err.Error()}
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	wanted, unwanted := context.WithCancel(caller.Context)
	defer unwanted()
	defer context.AfterFunc(s.running, unwanted)()
	if s.running.Err() != nil || wanted.Err() != nil {
		return shim.Reply{Code: program.CodeOtherFault}
	}
	s.worlds++
	planned.Number = s.worlds
	ending := s.run(wanted, caller, planned, stated)
	if ending.Cause == task.Succeeded {
		return shim.Reply{}
	}
	s.unsaved = s.unsaved || s.base.Checkpoint.LostToSignal(ending)
	if ending.Cause == task.OutOfSteps && planned.Number == 1 {
		s.refused = &ending
	}
	return shim.Reply{Code: max(ending.ExitCode, program.CodeOtherFault), Message: ending.Reason}
}

// plan reads the arguments of $SORTIE_MPIEXEC, and what the script has changed in its environment and its limits.
func (s *script) plan(caller *launcher.Caller) (planned plan, stated task.Launcher, err error) {
	a := s.base.Attempt
	all := pmi1.Layout(a.MPI.Ranks)
	flags := pflag.NewFlagSet(launch.MPIExecVariable, pflag.ContinueOnError)
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	ranks := flags.IntP("ranks", "n", all.Size(), "")
	kind := flags.String("mpi", string(task.Auto), "")
	if len(caller.Argv) > 0 && caller.Argv[0] == "-np" {
		caller.Argv[0] = "-n"
	}
	err = flags.Parse(caller.Argv)
	if err == nil {
		stated, err = task.ParseLauncher(*kind)
	}
	switch {
	case err != nil:
	case flags.NArg() == 0 || len(caller.Files) != 3:
		err = errors.New("there is no program to run")
	case stated == task.Script:
		err = errors.New("--mpi script cannot be used inside a script")
	case *ranks < 1 || *ranks > all.Size():
		err = fmt.Errorf("the task holds %s, so %d cannot start", task.Plural(all.Size(), "rank"), *ranks)
	}
	if err != nil {
		const usage = "$" + launch.MPIExecVariable + " [-n RANKS] [--mpi KIND] PROGRAM [ARGUMENT...]"
		return planned, "", fmt.Errorf("%w; usage: %s", err, usage)
	}
	if pools := task.Launcher(a.Host.Placing.MPI); !stated.Explicit() && pools != task.Script {
		stated = pools
	}
	var theirs task.Settings
	if err := cmp.Or(json.Unmarshal([]byte(caller.Settings), &theirs), inherit.CheckGroup(&theirs)); err != nil {
		return planned, "", err
	}
	dir := caller.Dir
	if s.base.InFreshFolder() && filetree.Holds(s.base.Cwd, dir) {
		dir, _ = filepath.Rel(s.base.Cwd, dir)
	}
	return plan{
		Layout: all.Prefix(*ranks), Argv: flags.Args(), Dir: dir, Settings: inherit.Everywhere(theirs),
		Env:   launch.SetSince(s.env, caller.Env),
		Unset: environ.Names(environ.Without(s.env, environ.Names(caller.Env))),
	}, stated, nil
}

// run returns when every part has ended its ranks. All ranks use the standard streams of $SORTIE_MPIEXEC.
// The world is stopped when wanted ends.
func (s *script) run(wanted context.Context, caller *launcher.Caller, planned plan, stated task.Launcher) task.Ending {
	a, l := s.base.Attempt, planned.launchFrom(&s.base)
	watch, err := process.NewWatch()
	if err != nil {
		return a.NotStarted(err)
	}
	defer watch.Close()
	if ending := s.part.announce(l, &planned, stated); ending != nil {
		return *ending
	}
	w := s.part.newWorld(l, watch, planned)
	parts := len(planned.Layout)
	end := sync.OnceFunc(func() {
		w.end()
		a.Peers.Broadcast(a.Context(), parts, peers.Orders, order{World: planned.Number, End: true})
	})
	defer context.AfterFunc(wanted, end)()
	var brokenPipe atomic.Bool
	w.group.Stdin = caller.Files[0]
	w.group.Print = func(stream int, data []byte) {
		a.ResetSilence()
		const name = "the output of $" + launch.MPIExecVariable
		_, err := attempt.UserFile{Attempt: a, Path: name, File: caller.Files[1+stream]}.Write(data)
		if errors.Is(err, syscall.EPIPE) && !brokenPipe.Swap(true) {
			go end()
		}
	}
	endings := make([]task.Ending, parts)
	record := func(part int, ending task.Ending) {
		endings[part] = ending
		if ending.Cause != task.Succeeded {
			end()
		}
	}
	var local sync.WaitGroup
	local.Go(func() { record(peers.Lead, endedNow(w.run())) })
	for left := parts - 1; left > 0; {
		switch news, part, ok := peers.Receive[relayed](a.Context(), a.Peers, peers.Relayed); {
		case !ok:
			left = 0
		case news.Ending == nil:
			w.group.Print(news.Stream, news.Output)
		default:
			left--
			record(part, *news.Ending)
		}
	}
	local.Wait()
	s.used = attempt.WithUse(s.used, endings[peers.Lead])
	if brokenPipe.Load() {
		return task.Ending{Cause: task.Exited, ExitCode: 128 + int(syscall.SIGPIPE)}
	}
	whole, _ := task.Combine(endings)
	return whole
}

// followScript runs a script's world on another part than the lead, to which its output and its ending go.
func followScript(w *world) task.Ending {
	a := w.ranks.attempt
	w.group.Print = func(stream int, data []byte) {
		a.Peers.Send(a.Context(), peers.Lead, peers.Relayed, relayed{Stream: stream, Output: data})
	}
	ending := endedNow(w.runUnderOrders())
	a.Peers.Send(a.Context(), peers.Lead, peers.Relayed, relayed{Ending: &ending})
	return ending
}

// endedNow lets [task.Combine] tell which part failed first.
func endedNow(ending task.Ending) task.Ending {
	ending.Ended = task.At(time.Now())
	return ending
}
