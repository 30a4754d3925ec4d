// Package supervise runs processes to their end, under their attempt's limits, and says how they ended.
//
// A [Group] is the processes that start together on one node: one command, or some ranks of an MPI program. It reads
// their output, waits for what they leave in the background, and kills what is left. It knows nothing of MPI or of
// Python, which take part through [Hooks] and [Call]. [Commands] runs the plain commands of one slot.
//
// Every limit on a running attempt is decided in limits.go.
package supervise

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
)

const (
	// pipeGrace is how long output is awaited from processes that a failed task has left behind, such as a `tee`.
	pipeGrace = 250 * time.Millisecond
	// retiringPoll is how often the worker looks whether a retired service's last process has gone.
	retiringPoll = 50 * time.Millisecond
)

// Hooks let MPI take part in a group. The group's goroutine calls them.
type Hooks interface {
	// Pending reports whether some ranks have yet to start.
	Pending() bool
	// Output sees a member's whole lines, and reports whether they are worth keeping.
	Output(m *Member, lines []byte) (keep bool)
	// Exiting comes before the group judges a member's exit, and Exited comes after.
	Exiting(m *Member)
	Exited(m *Member, exit *process.Exit, failed bool)
	// Check may end a group that hangs. It returns when to call it again.
	Check(now time.Time) time.Time
	// Decided says that the group has got a verdict, and that no process has been killed for it yet.
	Decided()
	// EndHelpers says that the ranks have been killed, and returns when to kill the helpers.
	EndHelpers(now time.Time) (killAt time.Time)
	// Conclude cleans up when all is over, and may change the ending.
	Conclude(task.Ending) task.Ending
}

// Call makes a group's members run a Python call in place of the launch's command. The group's goroutine calls it.
type Call interface {
	// Start starts a member's process with some standard streams.
	Start(m *Member, streams []uintptr) (*process.Process, error)
	// Exited reports whether the member's call has failed, after it has passed the failure to [Group.Blame].
	Exited(m *Member, exit *process.Exit) (failed bool)
	// Conclude comes once for each member, in the order of the ranks.
	Conclude(m *Member, succeeded bool)
}

// Group is the processes that start together on this node. One goroutine runs it, and other goroutines reach it only
// through [Group.Post] and [Group.Wake]. The exported fields may be changed before the first member starts.
type Group struct {
	Launch *launch.Launch
	Hooks  Hooks // nil for a command
	Call   Call  // nil unless it runs a Python call
	// Stdin is what the command or rank 0 reads, if that is not the launch's standard input.
	Stdin *os.File
	// Print takes the output, if the launch's own [launch.Output] is not to have it.
	Print func(stream int, data []byte)
	// Local is the umask and the limits that the members get.
	Local   *inherit.Local
	Verdict Verdict

	members    []*Member
	readers    readers
	background background
	thread     *process.SpawnerThread // set while the group's command is on a slot's spawner thread

	posting sync.Mutex
	posted  []func()
}

// NewGroup returns a group with no members, which waits on a watch.
func NewGroup(l *launch.Launch, watch *process.Watch) *Group {
	return &Group{Launch: l, Local: l.Step.Job.Local, readers: readers{watch: watch, byFD: map[int]func() bool{}}}
}

// Run calls start, which starts the first members, and returns how the group has ended.
func (g *Group) Run(start func() error) task.Ending {
	g.CannotStart(start())
	g.supervise()
	return g.conclude()
}

// Post has the group's goroutine do something, unless the group has ended.
func (g *Group) Post(action func()) {
	g.posting.Lock()
	defer g.posting.Unlock()
	g.posted = append(g.posted, action)
	g.Wake()
}

// Wake has the group's goroutine call [Hooks.Check].
func (g *Group) Wake() { g.readers.watch.Wake() }

func (g *Group) doPosted() {
	g.posting.Lock()
	posted := g.posted
	g.posted = nil
	g.posting.Unlock()
	for _, action := range posted {
		action()
	}
}

// supervise returns when every process has exited and its output has been read, or when some cannot be killed.
func (g *Group) supervise() {
	var allExited time.Time
	for {
		g.doPosted()
		running := g.noteExits() || (g.Hooks != nil && g.Verdict.Ending == nil && g.Hooks.Pending())
		now := time.Now()
		var next time.Time
		switch {
		case running:
			next = g.enforce(now)
			if g.Verdict.allKilled && !now.Before(next) {
				return
			}
		case g.stillRetiring() && now.Before(g.Verdict.killAt):
			next = now.Add(retiringPoll)
		case g.awaitsBackground(now):
			next = Earliest(g.background.next, g.enforce(now))
		default:
			if allExited.IsZero() {
				allExited = now
				g.readers.draining = true
			}
			next = allExited.Add(pipeGrace)
			if g.readers.pipes == 0 || !now.Before(next) {
				return
			}
		}
		resumeAt, err := g.readers.resume(g.Launch.Attempt, now)
		g.CannotStart(err)
		for _, fd := range g.readers.watch.Wait(Earliest(next, resumeAt)) {
			g.Serve(fd)
		}
	}
}

// enforce applies the limits and the server's orders, and returns when to look again.
func (g *Group) enforce(now time.Time) time.Time {
	due, next := CheckLimits(g.Launch, g.Launch.Attempt.Began, now, g.members...)
	switch {
	case due == nil:
	case due.Cause == task.OutOfMemory: // one rank's memory does not cut short the time that the others have to save
		g.Decide(*due, 0)
	default:
		g.Terminate(*due)
	}
	if g.Hooks != nil {
		next = Earliest(next, g.Hooks.Check(now))
	}
	if g.Verdict.Ending == nil {
		return next
	}
	return g.kill(time.Now())
}

// kill ends what is left once its grace period is over, and returns when to look again. The ranks are killed first,
// and their launcher after it has had time to clean up.
func (g *Group) kill(now time.Time) time.Time {
	v := &g.Verdict
	onlyHelpers := !slices.ContainsFunc(g.members, func(m *Member) bool { return !m.Helper && !m.Done })
	needlessWait := onlyHelpers && v.Ending.Cause != task.LauncherFailed && !v.Saving
	if !v.killed && (!now.Before(v.killAt) || needlessWait) {
		for _, p := range processesOf(g.members, false) {
			p.Kill()
		}
		v.killed, v.killAt = true, now
		if g.Hooks != nil {
			v.killAt = g.Hooks.EndHelpers(now)
		}
	}
	if v.killed && !v.allKilled && !now.Before(v.killAt) {
		v.allKilled, v.killAt = true, now.Add(attempt.KillTimeout)
		for _, m := range g.members {
			m.Process.Kill()
		}
	}
	return v.killAt
}

// stillRetiring reports whether any process of a retired service is left. A wrapper script dies of SIGTERM at once,
// while the program that it started is still saving.
func (g *Group) stillRetiring() bool {
	v := &g.Verdict
	retired := v.Ending != nil && v.Ending.Reason == Retired.Reason
	return retired && !v.killed && process.GroupsLive(processesOf(g.members, false)...)
}

// conclude cleans up, and sums up how the processes ended.
func (g *Group) conclude() task.Ending {
	a := g.Launch.Attempt
	for _, m := range g.members {
		// Shell text may have exited with 0, and left a command at work that has failed since.
		if failure := m.shell.Failure(m.Name, &process.Exit{}); failure != nil && m.Done {
			g.Decide(*failure, 0)
		}
		m.shell.Close()
	}
	var ending task.Ending
	if g.Verdict.Ending != nil {
		ending = *g.Verdict.Ending
	}
	if g.stillRetiring() { // its grace period is over
		ending.ExitCode, ending.Signal = 128+int(unix.SIGKILL), int(unix.SIGKILL)
	}
	endedByWorker := ending.Cause != task.Succeeded && ending.Cause != task.Exited
	g.release(endedByWorker)
	for _, m := range g.members {
		peak := m.Process.PeakMem()
		if exit := m.Process.Exit(); exit != nil {
			ending.CPUTime += exit.CPUTime
			peak = max(peak, exit.PeakMem)
			if endedByWorker && !m.Helper && ending.ExitCode == 0 && ending.Cause != task.Aborted {
				ending.ExitCode, ending.Signal = exit.Code, int(exit.Signal)
			}
		}
		ending.PeakMem += peak
	}
	g.concludeMembers(ending.Cause == task.Succeeded)
	if g.Hooks != nil {
		ending = g.Hooks.Conclude(ending)
	}
	return a.UnlessInterrupted(a.UnlessCutShort(ending))
}

// release kills what the members have left behind, and reads their pipes for the last time.
func (g *Group) release(endedByWorker bool) {
	a, v := g.Launch.Attempt, &g.Verdict
	all := processesOf(g.members, true)
	thorough := g.readers.pipes > 0 || endedByWorker || (a.MPI != nil && v.Ending != nil)
	process.Release(thorough, all...)
	switch {
	case v.allKilled: // supervise has begun this wait, and may have finished it
		a.AwaitKilled(v.killAt, all...)
	case v.Ending != nil || g.background.left != nil:
		a.AwaitKilled(time.Now().Add(attempt.KillTimeout), all...)
	}
	g.readers.close()
}
