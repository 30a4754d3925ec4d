package worker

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
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
)

const mpiexecVariable = "SORTIE_MPIEXEC"

// script is a command that the lead runs once, while every part holds its cores. Each time it
// runs $SORTIE_MPIEXEC, the parts start a world.
type script struct {
	worker *worker
	base   launch // a copy, which the worlds' goroutines may read
	env    []string

	turn   sync.Mutex // worlds share the cores, so they run one after another
	worlds int
	used   task.Ending
	// refused is the ending of its first world, if Slurm had no step for that. After a later one, work has been done.
	refused *task.Ending
	unsaved bool // the checkpoint signal has killed the ranks of a world
}

// news is what a part tells the lead about a script's world: output, and at last its ending.
type news struct {
	Stream int
	Output []byte
	Ending *task.Ending
}

func (w *worker) runScript(ctx context.Context, l *launch, watch *process.Watch) task.Ending {
	dir, err := w.privateDir()
	if err != nil {
		return w.cannotStart(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	self, _ := os.Executable()
	mpiexec, name := filepath.Join(dir, shim.MpiexecName), rand.Text()
	if err := os.Symlink(self, mpiexec); err != nil {
		return w.cannotStart(err)
	}
	own := append(l.layoutVariables(pmi1.Layout(l.MPI.Ranks).Size()), mpiexecVariable+"="+mpiexec, shim.SocketVariable+"="+name)
	s := &script{worker: w, base: *l, env: environ.Overlay(w.env(l, wholeShare), own...)}
	running, ended := context.WithCancel(ctx)
	defer ended()
	door, err := launcher.Listen(name, lead, func(v *launcher.Caller) { v.Reply(s.serve(ctx, running, v)) })
	if err != nil {
		return w.cannotStart(err)
	}
	g := w.newGroup(l, watch)
	g.env = s.env
	ending := g.run()
	door.Close()
	ended()
	s.turn.Lock()
	defer s.turn.Unlock()
	if ending.Cause == task.Succeeded && s.worlds == 0 && !l.isCall() && pmi1.Layout(l.MPI.Ranks).Size() > 1 {
		w.print(l, 1, []byte("sortie: the script never ran $"+mpiexecVariable+"; a plain mpirun or srun does not know the task's hosts and cores\n"))
	}
	if ending.Cause == task.Succeeded || l.warned { // or else the server stops the others
		w.tellOthers(ctx, l.attempt, l.parts(), topicPlans, plan{})
	}
	if ending.Cause != task.Succeeded && w.stopRequest(l.attempt) == nil && s.refused != nil {
		ending.Cause, ending.Reason = s.refused.Cause, s.refused.Reason
	}
	if s.unsaved && l.stoppedAsTold(ending) {
		ending.Cause, ending.Reason = task.CheckpointFailed, l.programKilled()
	}
	return withUse(ending, s.used)
}

// serve runs one world for $SORTIE_MPIEXEC. Running ends with the script, and ctx when the attempt is stopped.
func (s *script) serve(ctx, running context.Context, v *launcher.Caller) shim.Reply {
	p, stated, err := s.plan(v)
	if err != nil {
		return shim.Reply{Code: 2, Message: err.Error()}
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	wanted, unwanted := context.WithCancel(v.Context)
	defer unwanted()
	defer context.AfterFunc(running, unwanted)()
	if running.Err() != nil || wanted.Err() != nil {
		return shim.Reply{Code: program.CodeOtherFault}
	}
	s.worlds++
	p.Number = s.worlds
	ending := s.run(ctx, wanted, v, p, stated)
	if ending.Cause == task.Succeeded {
		return shim.Reply{}
	}
	s.unsaved = s.unsaved || s.base.lostToSignal(ending)
	if ending.Cause == task.OutOfSteps && p.Number == 1 {
		s.refused = &ending
	}
	return shim.Reply{Code: max(ending.ExitCode, program.CodeOtherFault), Message: ending.Reason}
}

// plan reads the arguments of $SORTIE_MPIEXEC.
func (s *script) plan(v *launcher.Caller) (p plan, stated task.Launcher, err error) {
	all := pmi1.Layout(s.base.MPI.Ranks)
	flags := pflag.NewFlagSet(mpiexecVariable, pflag.ContinueOnError)
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	ranks, kind := flags.IntP("ranks", "n", all.Size(), ""), flags.String("mpi", string(task.Auto), "")
	if len(v.Argv) > 0 && v.Argv[0] == "-np" {
		v.Argv[0] = "-n"
	}
	if err = flags.Parse(v.Argv); err == nil {
		stated, err = task.ParseLauncher(*kind)
	}
	switch {
	case err != nil:
	case flags.NArg() == 0 || len(v.Files) != 3:
		err = errors.New("there is no program to run")
	case stated == task.Script:
		err = errors.New("this is a script already")
	case *ranks < 1 || *ranks > all.Size():
		err = fmt.Errorf("the task holds %s, so %d cannot start", task.Plural(all.Size(), "rank"), *ranks)
	}
	if err != nil {
		return p, "", fmt.Errorf("%w; usage: $%s [-n RANKS] [--mpi KIND] PROGRAM [ARGUMENT...]", err, mpiexecVariable)
	}
	if pools := task.Launcher(s.worker.Placing.MPI); !stated.Explicit() && pools != task.Script {
		stated = pools
	}
	p = plan{Layout: all.Prefix(*ranks), Argv: flags.Args(), Dir: v.Dir, Env: setSince(s.env, v.Env)}
	var theirs task.Settings
	if err := cmp.Or(json.Unmarshal([]byte(v.Settings), &theirs), inherit.CheckGroup(&theirs)); err != nil {
		return p, "", err
	}
	p.Settings = inherit.Everywhere(theirs)
	for _, variable := range environ.Without(s.env, environ.Names(v.Env)) {
		p.Unset = append(p.Unset, environ.Name(variable))
	}
	return p, stated, nil
}

// forWorld is the launch of a script's world.
func (l *launch) forWorld(p plan) *launch {
	ranks := l.with(p.Argv)
	ranks.cwd, ranks.command.Env = p.Dir, slices.Concat(l.command.Env, p.Env)
	return ranks
}

// run returns when every part has ended its ranks. The local ones use the visitor's own streams.
func (s *script) run(ctx, wanted context.Context, v *launcher.Caller, p plan, stated task.Launcher) task.Ending {
	w, l := s.worker, s.base.forWorld(p)
	watch, err := process.NewWatch()
	if err != nil {
		return w.cannotStart(err)
	}
	defer watch.Close()
	if ending := w.settle(ctx, l, &p, stated); ending != nil {
		return *ending
	}
	g := w.newWorld(l, watch, p)
	g.stdin = v.Files[0]
	end := sync.OnceFunc(func() {
		g.end()
		w.tellOthers(ctx, l.attempt, len(p.Layout), topicOrders, order{World: p.Number, End: true})
	})
	defer context.AfterFunc(wanted, end)()
	var unread atomic.Bool
	g.print = func(stream int, data []byte) {
		if len(data) == 0 {
			return
		}
		l.noteSound()
		if _, err := (userFile{w, l.attempt, "the output of $" + mpiexecVariable, v.Files[1+stream]}).Write(data); errors.Is(err, syscall.EPIPE) && !unread.Swap(true) {
			go end()
		}
	}
	endings := make([]task.Ending, len(p.Layout))
	record := func(part int, ending task.Ending) {
		if endings[part] = ending; ending.Cause != task.Succeeded {
			end()
		}
	}
	var local sync.WaitGroup
	local.Go(func() { record(lead, stamped(g.run())) })
	for left := len(p.Layout) - 1; left > 0; {
		n, part, ok := hear[news](ctx, w, l.attempt, topicNews)
		if !ok {
			break
		} else if n.Ending == nil {
			g.print(n.Stream, n.Output)
			continue
		}
		left--
		record(part, *n.Ending)
	}
	local.Wait()
	s.used = withUse(s.used, endings[lead])
	if unread.Load() {
		return task.Ending{Cause: task.Exited, ExitCode: 128 + int(syscall.SIGPIPE)}
	}
	whole, _ := task.Combine(endings)
	return whole
}

// followScript runs this part of a script's world, whose output and ending go to the lead.
func (w *worker) followScript(ctx context.Context, l *launch, watch *process.Watch, p plan) task.Ending {
	g := w.newWorld(l.forWorld(p), watch, p)
	g.print = func(stream int, data []byte) {
		if len(data) > 0 {
			w.tell(ctx, l.attempt, lead, topicNews, news{Stream: stream, Output: data})
		}
	}
	ending := stamped(w.obeying(ctx, g))
	w.tell(ctx, l.attempt, lead, topicNews, news{Ending: &ending})
	return ending
}
