package worker

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// termGrace is how long a task has between SIGTERM and SIGKILL.
	termGrace = 2 * time.Second
	// peerGrace lets the other ranks print why they fail too, before they are killed.
	peerGrace = 200 * time.Millisecond
	// pipeGrace is how long output is awaited from what a failed task left behind, such as a `tee`.
	pipeGrace = 250 * time.Millisecond
	// seatedWait is how long a command is awaited from a seat, which sees no orders and applies no limits.
	seatedWait = 20 * time.Millisecond
)

// group is the processes that start together on this node: a command, or some ranks of a world.
// One goroutine runs it, and others reach it by [group.post].
type group struct {
	*launch
	worker   *worker
	watch    *process.Watch
	seated   *slot           // if the group is a command that starts from that slot's seat
	stopped  context.Context // ends when the attempt is asked to
	world    *world          // nil for a command
	env      []string        // of a command, if not the usual
	stdin    *os.File        // of rank 0, if any
	settings *inherit.Local
	print    func(stream int, data []byte)
	starter  starter
	members  []*member
	readers  map[int]func() (open bool) // by descriptor
	pipes    int                        // of output, still open
	throttle throttle
	behind   background

	posting sync.Mutex
	posted  []func()

	verdict *task.Ending // the first reason to end them all
	killAt  time.Time
	// The ranks are killed first, and their launcher when it has had time to clear up.
	killed, allKilled bool
	saving            bool // one rank has exited after the checkpoint signal, and the others get their time
}

// runGroup runs a command, or this node's part of an MPI task, to the end.
func (sl *slot) runGroup(a *attempt) task.Ending {
	w := sl.worker
	if sl.groupWatch == nil {
		var err error
		if sl.groupWatch, err = process.NewWatch(); err != nil {
			return w.notStarted(program.CodeOtherFault, err)
		}
	}
	sl.waitOn(sl.groupWatch)
	l, ending := w.prepare(a)
	switch {
	case ending != nil:
		return a.markUnstarted(*ending)
	case a.MPI != nil:
		return a.markUnstarted(l.close(w.withStdin(l, func() task.Ending { return w.runRanks(l, sl.groupWatch) })))
	default:
		g := w.newGroup(l, sl.groupWatch)
		if sl.takeSeat(l); sl.seat != nil {
			g.seated = sl
		}
		return l.close(w.withStdin(l, g.run))
	}
}

func (w *worker) newGroup(l *launch, watch *process.Watch) *group {
	return &group{
		launch: l, worker: w, watch: watch, readers: map[int]func() bool{}, settings: l.job.settings,
		print: func(stream int, data []byte) { w.print(l, stream, data) },
	}
}

func (g *group) run() task.Ending {
	var cancel context.CancelFunc
	g.stopped, cancel = g.worker.context(g.attempt)
	defer cancel()
	if err := g.start(); err != nil {
		g.decide(g.worker.cannotStart(err), 0)
	}
	if g.seated != nil {
		g.awaitSeated()
	}
	g.supervise()
	return g.conclude()
}

// awaitSeated sees a brief command to its end. For any other it gives up the seat, and starts to watch the pipes.
func (g *group) awaitSeated() {
	if len(g.members) > 0 {
		g.seated.seat.Await(g.members[0].Process, time.Now().Add(seatedWait), maps.Keys(g.readers), g.serve)
		if g.members[0].Exit() != nil && g.pipes == 0 {
			return
		}
	}
	g.seated.leaveSeat()
	g.seated = nil
	for fd, reader := range g.readers {
		if err := g.read(fd, reader); err != nil {
			g.decide(g.worker.cannotStart(err), 0)
		}
	}
}

func (g *group) start() error {
	if g.world != nil {
		return g.startWorld()
	}
	start, err := g.newStarter()
	if err != nil {
		return err
	}
	if g.env == nil {
		g.env = g.worker.env(g.launch, wholeShare)
	}
	return g.startMember(&member{local: wholeShare, env: g.env}, start)
}

// post has the group's goroutine do something, unless it has finished.
func (g *group) post(action func()) {
	g.posting.Lock()
	defer g.posting.Unlock()
	g.posted = append(g.posted, action)
	g.watch.Wake()
}

// end stops a world of a script, which goes on. Any goroutine may call it.
func (g *group) end() {
	g.post(func() { g.terminate(task.Ending{Cause: task.Stopped, Reason: "its ranks were stopped"}) })
}

func (g *group) doPosted() {
	g.posting.Lock()
	posted := g.posted
	g.posted = nil
	g.posting.Unlock()
	for _, action := range posted {
		action()
	}
}

// read calls reader whenever a descriptor is ready, and closes it once reader says that it has ended.
func (g *group) read(fd int, reader func() (open bool)) error {
	if g.readers[fd] = reader; g.seated != nil {
		return nil
	}
	return g.watch.Add(fd)
}

func (g *group) serve(fd int) (open bool) {
	if reader := g.readers[fd]; reader != nil && !reader() {
		g.unwatch(fd)
	}
	return g.readers[fd] != nil
}

func (g *group) unwatch(fd int) {
	if delete(g.readers, fd); g.seated == nil {
		g.watch.Remove(fd)
	}
	if !slices.ContainsFunc(g.members, func(m *member) bool { return m.python != nil && m.python.Results == fd }) {
		_ = unix.Close(fd)
	}
}

func (g *group) processes(aides bool) []*process.Process {
	processes := make([]*process.Process, 0, len(g.members))
	for _, m := range g.members {
		if aides || !m.aide {
			processes = append(processes, m.Process)
		}
	}
	return processes
}

// supervise returns when every process has exited and its output has been read.
func (g *group) supervise() {
	var allExited time.Time
	for {
		g.doPosted()
		running := g.noteExits() || (g.world != nil && g.verdict == nil && slices.Contains(g.world.ranks, nil))
		now := time.Now()
		var next time.Time
		if running {
			if next = g.enforce(now); g.allKilled && !now.Before(next) {
				return
			}
		} else if stillRetiring(g) && now.Before(g.killAt) {
			next = now.Add(savingPoll)
		} else if look := g.behind.await(g, now); !look.IsZero() {
			next = earliest(look, g.enforce(now))
		} else {
			if allExited.IsZero() {
				allExited, g.throttle.draining = now, true
			}
			if next = allExited.Add(pipeGrace); g.pipes == 0 || !now.Before(next) {
				return
			}
		}
		for _, fd := range g.watch.Wait(earliest(next, g.throttle.resume(g, now))) {
			g.serve(fd)
		}
	}
}

func (g *group) noteExits() (running bool) {
	for _, m := range g.members {
		exit := m.Exit()
		if running = running || exit == nil; exit == nil || m.exited {
			continue
		}
		m.exited = true
		g.memberExited(m, exit)
	}
	return running
}

// enforce applies the limits and the server's orders, and returns when to look again.
func (g *group) enforce(now time.Time) (next time.Time) {
	if stop := g.worker.stopRequest(g.attempt); stop != nil {
		g.terminate(*stop)
	}
	if g.Time > 0 {
		if next = g.began.Add(g.Time); !now.Before(next) {
			g.terminate(timedOut(g.Time))
		}
	}
	for _, m := range g.members {
		if limit := g.memoryOf(m); limit > 0 && m.PeakMem() > limit {
			g.decide(outOfMemory(g.who(m), m.PeakMem(), limit), 0)
		}
	}
	if g.step.Checkpoint.Signal != 0 {
		next = earliest(next, g.worker.warn(g.launch, g.processes(false)...))
	}
	if g.world != nil {
		next = earliest(next, g.tendWorld(now))
	}
	if g.verdict == nil {
		return next
	}
	return g.kill(time.Now())
}

// kill ends what is left once its grace is over, and returns when to look again.
func (g *group) kill(now time.Time) time.Time {
	onlyAides := !slices.ContainsFunc(g.members, func(m *member) bool { return !m.aide && !m.exited })
	if !g.killed && (!now.Before(g.killAt) || (onlyAides && g.verdict.Cause != task.LauncherFailed && !g.saving)) {
		for _, p := range g.processes(false) {
			p.Kill()
		}
		if g.killed, g.killAt = true, now; g.world != nil && g.world.outside != nil {
			g.killAt = g.endAides(now)
		}
	}
	if g.killed && !g.allKilled && !now.Before(g.killAt) {
		g.allKilled, g.killAt = true, now.Add(killTimeout)
		for _, m := range g.members {
			m.Kill()
		}
	}
	return g.killAt
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// awaitKilled does not wait again for processes that supervise has given up on.
func (g *group) awaitKilled() {
	deadline := time.Now().Add(killTimeout)
	if g.allKilled {
		deadline = g.killAt
	}
	g.worker.awaitKilled(g.attempt, deadline, g.processes(true)...)
}

// conclude clears up, and sums up how the processes ended.
func (g *group) conclude() task.Ending {
	g.blameLateFailures()
	var ending task.Ending
	if g.verdict != nil {
		ending = *g.verdict
	}
	if stillRetiring(g) { // its time is up
		ending.ExitCode, ending.Signal = 128+int(unix.SIGKILL), int(unix.SIGKILL)
	}
	ended := ending.Cause != task.Succeeded && ending.Cause != task.Exited
	process.Release(g.pipes > 0 || ended || (g.MPI != nil && g.verdict != nil), g.processes(true)...)
	if g.verdict != nil || g.behind.left != nil {
		g.awaitKilled()
	}
	for fd := range g.readers {
		g.serve(fd) // one read empties a pipe
	}
	for fd := range g.readers {
		g.unwatch(fd)
	}
	for _, m := range g.members {
		peak := m.PeakMem()
		if exit := m.Exit(); exit != nil {
			ending.CPUTime += exit.CPUTime
			peak = max(peak, exit.PeakMem)
			if ended && !m.aide && ending.ExitCode == 0 && ending.Cause != task.Aborted {
				ending.ExitCode, ending.Signal = exit.Code, int(exit.Signal)
			}
		}
		ending.PeakMem += peak
	}
	if g.concludeMembers(ending.Cause == task.Succeeded); g.world != nil {
		ending = g.concludeWorld(ending)
	}
	return g.worker.excuse(g.attempt, g.worker.unlessCutShort(g.attempt, ending))
}
