package worker

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
	"github.com/sortie-hpc/sortie/internal/worker/output"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// member is one process of a group.
type member struct {
	*process.Process
	local  int  // its rank among the node's, or wholeShare
	aide   bool // a launcher or its daemon
	exited bool
	env    []string
	// It gets theirs beside its standard streams. Each is listed in its entry of variables.
	theirs    []int
	variables []string
	lines     [2]output.LineBuffer

	shell  *shellRun
	python *runner.Runner
	result *runner.Result

	pmi       *int // the worker's end, while it serves the rank
	shim      *launcher.Caller
	overheard pmi1.Stage // if a launcher serves it; the worker's lock guards it
}

func (m *member) closeTheirs() { process.Close(m.theirs...) }

// starter starts a member's process with some standard streams.
type starter func(m *member, streams []uintptr) (*process.Process, error)

// newStarter returns what starts the launch's command, or its Python call.
func (g *group) newStarter() (starter, error) {
	if !g.isCall() {
		return func(m *member, streams []uintptr) (*process.Process, error) {
			return g.startProgram(g.launch, m, streams)
		}, nil
	}
	details, err := g.worker.details(g.stopped, g.launch)
	return func(m *member, streams []uintptr) (*process.Process, error) {
		return g.fork(g.stopped, m, streams, details)
	}, err
}

func (g *group) startProgram(l *launch, m *member, files []uintptr) (*process.Process, error) {
	numbers := map[string][]string{}
	for i, name := range m.variables {
		numbers[name], files = append(numbers[name], strconv.Itoa(len(files))), append(files, uintptr(m.theirs[i]))
		m.env = environ.Overlay(m.env, name+"="+strings.Join(numbers[name], ","))
	}
	cores, _ := g.shareOf(m.local)
	spec := &process.Spec{Env: m.env, Dir: l.cwd, Files: files, CPUs: g.worker.node.Bind(cores)}
	if !m.aide { // a launcher and its shims may need more than the task's limits allow
		spec.Change = g.settings.Change
	}
	if g.seated != nil {
		spec.Thread = g.seated.seat
	}
	if l.command.Argv == nil {
		m.shell = &shellRun{text: l.command.Shell, source: &g.worker.shellReports, inContainer: l.image != ""}
	}
	return g.worker.startProgram(l, spec, m.shell)
}

// fork starts a runner for this one call.
func (g *group) fork(ctx context.Context, m *member, streams []uintptr, details runner.Details) (*process.Process, error) {
	cores, _ := g.shareOf(m.local)
	r, err := g.worker.fork(ctx, g.launch, &runner.Spec{
		Env: m.env, CPUs: g.worker.node.Bind(cores), Rank: true,
		Stdout: int(streams[1]), Stderr: int(streams[2]), Others: m.theirs, Variables: m.variables,
	})
	if err != nil {
		return nil, err
	}
	if err := g.job.records.Listen(r); err != nil {
		process.Release(false, r.Process)
		r.Close()
		return nil, err
	}
	m.python = r
	r.Offer(g.call(details.Encode()))
	// Should this fail, the result is still read when the rank exits.
	_ = g.read(r.Results, func() bool {
		results, closed := r.Collect()
		if len(results) > 0 {
			m.result = &results[0]
		}
		return !closed
	})
	return r.Process, nil
}

func (g *group) startMember(m *member, start starter) (err error) {
	streams := []uintptr{g.stdinOf(m)}
	for stream := range 2 {
		if file := g.direct(stream); file != nil {
			streams = append(streams, file.Fd())
			continue
		}
		pipe := process.Pipe
		if stream == 0 && m.shim != nil && g.world.Launcher == task.OpenMPI && !g.isCall() {
			pipe = process.Terminal // as mpirun gives it; MPICH turns buffering off by itself
		}
		ours, theirs, err := pipe()
		if err != nil {
			return err
		}
		defer process.Close(theirs)
		streams = append(streams, uintptr(theirs))
		g.pipes++
		if err := g.read(ours, func() bool { return g.readOutput(m, stream, ours) }); err != nil {
			return err
		}
	}
	if m.Process, err = start(m, streams); err != nil {
		m.shell.close()
		return err
	}
	g.members = append(g.members, m)
	m.Notify(g.watch.Wake)
	m.LimitMemory(g.memoryOf(m))
	if !m.aide {
		g.worker.mu.Lock()
		defer g.worker.mu.Unlock()
		g.running = append(g.running, rankProcess{g.rankOf(m), m.Process, m.python})
	}
	return nil
}

// stdinOf gives the attempt's input to a command or to rank 0, and in a script's world that of $SORTIE_MPIEXEC.
func (g *group) stdinOf(m *member) uintptr {
	switch {
	case m.aide || g.rankOf(m) > 0:
		return process.Null()
	case g.stdin != nil:
		return g.stdin.Fd()
	case g.feed != nil:
		return g.feed.Fd()
	default:
		return process.Null()
	}
}

// rankOf is -1 for a process that is no rank.
func (g *group) rankOf(m *member) int {
	if m.local == wholeShare {
		return -1
	}
	return g.world.first + m.local
}

func (g *group) memoryOf(m *member) int64 {
	switch {
	case m.aide:
		return 0
	case m.local == wholeShare:
		return g.Share.Mem
	default:
		return g.Share.Mem / int64(g.Share.Ranks)
	}
}

func (g *group) readOutput(m *member, stream, fd int) (open bool) {
	open = process.ReadSome(fd, func(data []byte) {
		if g.world != nil {
			data = m.lines[stream].Complete(data)
			g.world.sawGuard = g.world.sawGuard || (g.world.guarded && launcher.TripsGuard(data))
			g.world.failedInInit = g.world.failedInInit || launcher.FailedInInit(data)
			g.findRanksAbort(m, data)
		}
		if !m.aide || g.hearAide(data) {
			g.print(stream, data)
		}
	})
	if !open {
		g.pipes--
	} else if g.Reading == protocol.ReadLive {
		g.throttle.afterRead(g, fd)
	}
	return open
}

func (g *group) memberExited(m *member, exit *process.Exit) {
	if m.pmi != nil {
		g.serve(*m.pmi) // its last words may still be unread
	}
	if m.python != nil {
		g.serve(m.python.Results)
	}
	failure := m.shell.ending(g.who(m), exit)
	switch {
	case m.aide:
		g.aideExited(exit)
	case failure != nil:
		g.blame(*failure)
	case m.result != nil && g.worker.lostFiles(m.result):
		g.blame(g.worker.purged())
	case m.result != nil && m.result.Raised:
		if g.blame(task.Ending{Cause: task.Raised, ExitCode: exit.Code, Reason: g.who(m) + " raised " + m.result.Summary}) {
			g.worker.keep(g.attempt, m.result, max(g.rankOf(m), 0))
		}
	case exit.Code != 0 || (m.python != nil && m.result == nil):
		g.blame(g.behindWrapper(m.PID, exited(g.who(m), exit)))
	case g.world != nil:
		g.ask(func(engine *pmi1.Engine) pmi1.Effects { return engine.Exited(g.rankOf(m)) })
		g.noteRanksExited()
	}
	if m.shim != nil && g.saving {
		m.shim.Reply(shim.Reply{}) // at another code the launcher would end the ranks that still save
	} else if m.shim != nil {
		m.shim.Reply(shim.Reply{Code: exit.Code})
	}
}

// concludeMembers passes on the last of their output, and the values of a call in rank order.
func (g *group) concludeMembers(succeeded bool) {
	slices.SortStableFunc(g.members, func(a, b *member) int { return a.local - b.local })
	for _, m := range g.members {
		for stream, buffer := range m.lines {
			if len(buffer.Rest()) > 0 {
				g.print(stream, buffer.Rest())
			}
		}
		if m.python == nil {
			continue
		}
		g.job.records.Forget(m.python)
		m.python.Close()
		if succeeded {
			g.step.notePreload(m.result.SuitsPreload)
			g.worker.keep(g.attempt, m.result, max(g.rankOf(m), 0))
		} else if m.result != nil && m.result.File != "" {
			g.litter = append(g.litter, m.result.File)
		}
	}
	if g.MPI != nil { // a script starts any number
		g.worker.mu.Lock()
		defer g.worker.mu.Unlock()
		g.running = slices.DeleteFunc(g.running, func(r rankProcess) bool { return r.process.Exit() != nil })
	}
}
