package supervise

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/output"
)

// Member is one process of a group, with its descendants.
type Member struct {
	Name        string // for the reason of an ending
	Rank        int    // or [attempt.NoRank]
	Local       int    // its place among this node's ranks, or [launch.WholeShare]
	MemoryLimit int64  // or 0 for none
	Env         []string
	// Helper marks a launcher or one of its daemons. Its exit is left to the hooks, and the task's limits spare it.
	Helper bool
	// Launch is set if the member runs another program than the group's.
	Launch *launch.Launch
	// Terminal makes its stdout a terminal, so that the program writes each line at once.
	Terminal bool
	// Descriptors go to the process beside its standard streams. Variables has an entry for each, which names
	// the variable that tells the process the descriptor's number.
	Descriptors []int
	Variables   []string

	// The group sets the rest.
	Process *process.Process
	Done    bool // the group has seen its exit
	shell   *launch.Shell
	lines   [2]output.LineBuffer
}

// Sole returns a member that has the whole share of its attempt.
func Sole(a *attempt.Attempt, env []string) *Member {
	return &Member{Name: "it", Rank: attempt.NoRank, Local: launch.WholeShare, MemoryLimit: a.Share.Mem, Env: env}
}

// Pass gives the member a descriptor, whose number it finds in a variable.
func (m *Member) Pass(fd int, variable string) {
	m.Descriptors = append(m.Descriptors, fd)
	m.Variables = append(m.Variables, variable)
}

func processesOf(members []*Member, withHelpers bool) []*process.Process {
	processes := make([]*process.Process, 0, len(members))
	for _, m := range members {
		if withHelpers || !m.Helper {
			processes = append(processes, m.Process)
		}
	}
	return processes
}

// Start starts a member's process.
func (g *Group) Start(m *Member) (err error) {
	streams := []uintptr{g.stdinOf(m)}
	for stream := range 2 {
		if file := g.Launch.Output.Direct(stream); file != nil {
			streams = append(streams, file.Fd())
			continue
		}
		pipe := process.Pipe
		if stream == 0 && m.Terminal {
			pipe = process.Terminal
		}
		ours, theirs, err := pipe()
		if err != nil {
			return err
		}
		defer process.Close(theirs)
		streams = append(streams, uintptr(theirs))
		g.readers.pipes++
		if err := g.Read(ours, func() bool { return g.readOutput(m, stream, ours) }); err != nil {
			return err
		}
	}
	if g.Call != nil && !m.Helper {
		m.Process, err = g.Call.Start(m, streams)
	} else {
		err = g.startProgram(m, streams)
	}
	if err != nil {
		return err
	}
	g.members = append(g.members, m)
	m.Process.Notify(g.readers.watch.Wake)
	m.Process.LimitMemory(m.MemoryLimit)
	if !m.Helper {
		g.Launch.Attempt.AddProcess(attempt.Process{Process: m.Process, Rank: m.Rank})
	}
	return nil
}

func (g *Group) stdinOf(m *Member) uintptr {
	switch {
	case m.Helper || m.Rank > 0:
		return process.Null()
	case g.Stdin != nil:
		return g.Stdin.Fd()
	default:
		return g.Launch.Stdin()
	}
}

func (g *Group) startProgram(m *Member, files []uintptr) (err error) {
	numbers := map[string][]string{}
	for i, name := range m.Variables {
		numbers[name] = append(numbers[name], strconv.Itoa(len(files)))
		files = append(files, uintptr(m.Descriptors[i]))
		m.Env = environ.Overlay(m.Env, name+"="+strings.Join(numbers[name], ","))
	}
	spec := &process.Spec{Env: m.Env, Files: files, CPUs: g.Launch.CPUs(m.Local), Thread: g.thread}
	if !m.Helper { // a launcher and its shims may need more than the task's limits allow
		spec.Change = g.Local.Change
	}
	m.Process, m.shell, err = cmp.Or(m.Launch, g.Launch).Start(spec)
	return err
}

func (g *Group) readOutput(m *Member, stream, fd int) (open bool) {
	open = process.ReadSome(fd, func(data []byte) {
		if g.Hooks == nil {
			g.print(stream, data)
			return
		}
		lines := m.lines[stream].Complete(data) // so that the lines of different ranks never mix
		if g.Hooks.Output(m, lines) {
			g.print(stream, lines)
		}
	})
	if a := g.Launch.Attempt; !open {
		g.readers.pipes--
	} else if a.Reading == protocol.ReadLive && a.Output.Full() {
		g.readers.pause(fd)
	}
	return open
}

func (g *Group) print(stream int, data []byte) {
	if g.Print == nil {
		g.Launch.Output.Print(stream, data)
	} else if len(data) > 0 {
		g.Print(stream, data)
	}
}

// noteExits judges the members that have exited since the last look, and reports whether any member still runs.
func (g *Group) noteExits() (running bool) {
	for _, m := range g.members {
		exit := m.Process.Exit()
		running = running || exit == nil
		if exit == nil || m.Done {
			continue
		}
		m.Done = true
		if g.Hooks == nil {
			g.judge(m, exit)
			continue
		}
		g.Hooks.Exiting(m)
		failed := !m.Helper && g.judge(m, exit)
		g.Hooks.Exited(m, exit, failed)
	}
	return running
}

func (g *Group) judge(m *Member, exit *process.Exit) (failed bool) {
	if g.Call != nil && g.Call.Exited(m, exit) {
		return true
	}
	failure := m.shell.Failure(m.Name, exit)
	if failure == nil && exit.Code != 0 {
		failure = new(g.Launch.Checkpoint.BehindWrapper(m.Process.PID, attempt.Exited(m.Name, exit)))
	}
	if failure != nil {
		g.Blame(*failure)
	}
	return failure != nil
}

// concludeMembers passes on the last of the members' output, and concludes their calls in the order of the ranks.
func (g *Group) concludeMembers(succeeded bool) {
	slices.SortStableFunc(g.members, func(a, b *Member) int { return a.Local - b.Local })
	for _, m := range g.members {
		for stream, buffer := range m.lines {
			if len(buffer.Rest()) > 0 {
				g.print(stream, buffer.Rest())
			}
		}
		if g.Call != nil && !m.Helper {
			g.Call.Conclude(m, succeeded)
		}
	}
	if a := g.Launch.Attempt; a.MPI != nil { // a script may start any number of groups
		a.ForgetExited()
	}
}
