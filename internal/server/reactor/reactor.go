// Package reactor is all that the server decides, with no socket, file, goroutine or clock. It joins the core to the
// workers' links, the queue of commits and the disk's health. The real server and the simulator both drive it.
//
// Start with [New]. Then, for each turn of the loop:
//
//  1. [Reactor.Advance] the time.
//  2. Pass in what has happened: [Reactor.Receive] for workers, [Reactor.Await] for clients, [Reactor.Wrote] for the
//     disk, and [Reactor.Tick] once in each [Reactor.TickInterval].
//  3. Call [Reactor.Settle], and start to write the batch that [Reactor.NextWrite] returns, if any.
package reactor

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/commit"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/server/links/underway"
	"github.com/sortie-hpc/sortie/internal/server/relay"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Store is what the reactor needs of the cluster's files. Its methods touch only memory.
type Store interface {
	underway.Store
	// NoteEffects learns of activity for the timeline, and of files that may no longer be needed.
	NoteEffects(core.Effects)
	EndJob(task.JobID)
}

// Config is what a [Reactor] needs of its surroundings.
type Config struct {
	Mode  commit.Mode
	Epoch uint32
	// Began is when the server started. Records are stamped with the time since then, as measured by a clock that
	// cannot step back, so deadlines hold when the host's clock is set.
	Began  time.Time
	Store  Store
	Links  links.Config
	Health health.Config
	// AppendFrame encodes a message as a connection sends it.
	AppendFrame func(to []byte, message any) []byte
}

// Question is a client's request, which is asked again in each turn until it has its answer.
type Question interface {
	commit.Answer
	// Ask reports whether the question is over: answered, timed out or withdrawn.
	Ask(r *Reactor, now time.Time) (over bool)
}

// Reactor is the state of one server. One goroutine owns the reactor and all its parts.
type Reactor struct {
	Core     *core.State
	Links    *links.Table
	Attempts *underway.Attempts
	Commits  *commit.Queue
	Disk     *health.Monitor
	Records  *relay.Records
	Stacks   relay.Stacks
	// Quitting says that the server is about to stop. Frames are then ignored, as workers send them again to the next.
	Quitting bool

	config            Config
	now               time.Time
	lastActivityCheck time.Time
	questions         []Question
}

// New builds the parts around a core. The caller then calls [core.State.Begin], with Attempts as the history.
func New(state *core.State, config Config) *Reactor {
	table := links.NewTable(state, config.Links)
	ended := func(id task.ID) bool { return state.View.Over(id.Job) || state.View.StateOf(id).Final() }
	disk := health.New(health.Core{HasEnded: ended, SetStorage: state.SetStorage}, config.Health)
	attempts := underway.New(underway.Config{
		Core: state, Links: table, Disk: disk, Store: config.Store, AppendFrame: config.AppendFrame,
	})
	table.OnStart = attempts.ResendSignals
	return &Reactor{
		Core: state, Links: table, Attempts: attempts, Commits: commit.New(config.Mode, state, table), Disk: disk,
		Records: relay.NewRecords(state.View, config.Epoch), Stacks: relay.Stacks{}, config: config,
	}
}

// Advance sets the time of the events that follow.
func (r *Reactor) Advance(now time.Time) {
	r.now = now
	r.Core.Advance(task.At(r.config.Began).Add(now.Sub(r.config.Began)))
}

// Await takes a question. Its answer goes once all that it saw or did is committed.
func (r *Reactor) Await(q Question) { r.questions = append(r.questions, q) }

// Receive takes what has come from a worker.
func (r *Reactor) Receive(a links.Arrival) {
	l, frame := a.Link, a.Frame
	if frame == nil {
		r.Links.Closed(l)
		r.Stacks.Closed(l)
		return
	}
	if r.Quitting {
		return
	}
	if frame.Hello != nil {
		r.join(l, frame)
	}
	if r.Links.Of(l.Worker) != l {
		return
	}
	if frame.Leaving {
		r.Core.Workers.Leaving(l.Worker)
		l.Leaving = true
		l.Conn.Flush()
	}
	if frame.Unkillable != nil {
		r.Core.Workers.SetUnkillable(l.Worker, *frame.Unkillable)
	}
	if frame.Values != nil {
		r.Core.Values.Table.TakeNews(l.Worker, frame.Values)
	}
	if frame.Recalled != nil {
		r.Core.Attempts.Recalled(l.Worker, frame.Recalled)
	}
	for _, signal := range frame.Signals {
		r.Attempts.TakeSignal(l, signal)
	}
	for i := range frame.Chunks {
		r.Attempts.TakeChunk(l, &frame.Chunks[i])
	}
	for _, value := range a.Unstored {
		r.noteUnstored(l, value)
	}
	for i := range frame.Records {
		r.Records.Add(l, &frame.Records[i])
	}
	for i := range frame.Reports {
		r.Attempts.TakeReport(l, &frame.Reports[i])
	}
	for i := range frame.Stacks {
		r.Stacks.Answer(&frame.Stacks[i])
	}
	for i := range frame.Ready {
		r.Core.Attempts.Ready(l.Worker, &frame.Ready[i])
	}
}

func (r *Reactor) join(l *links.Link, frame *protocol.FromWorker) {
	r.passOnEffects() // what the core has decided so far is for the worker's previous link
	if !r.Links.Join(l, frame.Hello, frame.Jobs) {
		return
	}
	for _, held := range frame.Hello.Held {
		r.Attempts.Rejoin(l, held.Attempt)
	}
}

// noteUnstored looks only at the first piece of a value that was not stored, as that piece has the cause.
func (r *Reactor) noteUnstored(l *links.Link, value links.Unstored) {
	if _, known := l.Unstored[value.Blob]; known {
		return
	}
	l.Unstored[value.Blob] = value
	if value.Failure != nil {
		r.NoteWriteFailure(value.Failure)
	}
}

// NoteWriteFailure takes the error of a write. No task starts until a probe has shown that the disk works again.
func (r *Reactor) NoteWriteFailure(err error) {
	r.Disk.NoteFailure(err, r.now)
	r.CheckDisk()
}

// CheckDisk judges the disk anew.
func (r *Reactor) CheckDisk() { r.Disk.Update(r.Commits.Symptoms(r.config.Store.Backlog()), r.now) }

// TickInterval is short while tasks wait in workers' slots, as those tasks may have to be taken back.
func (r *Reactor) TickInterval() time.Duration {
	if r.config.Mode != commit.ReadOnly && r.Core.NeedsFastTicks() {
		return core.AheadTick
	}
	return core.IdleTick
}

// Tick does what depends only on the passing of time.
func (r *Reactor) Tick() {
	if r.now.Sub(r.lastActivityCheck) >= time.Second {
		r.lastActivityCheck = r.now
		r.Links.NoteActivity()
		r.Records.DropUnattended()
	}
	r.CheckDisk()
	r.Attempts.EndCanceled()
	if r.Disk.Trouble() == nil && r.config.Store.Backlog() <= health.SlowBacklog {
		r.Links.RequestResends()
	}
	r.Core.Tick()
	r.Commits.Hurry()
}

// Settle places tasks, answers the questions that can be answered, and passes the core's effects on.
// It reports whether there are more tasks to place, in which case the next turn should come at once.
func (r *Reactor) Settle() (more bool) {
	more = r.config.Mode != commit.ReadOnly && r.Core.Place()
	r.questions = slices.DeleteFunc(r.questions, func(q Question) bool {
		if q.Finished() {
			return true
		}
		over := q.Ask(r, r.now)
		if over {
			r.Commits.Hold(q)
		}
		return over
	})
	r.passOnEffects()
	return more || r.Core.Values.Table.Unsettled()
}

// passOnEffects sends the orders that need no commit, and adds the rest to the pending batch.
func (r *Reactor) passOnEffects() {
	effects := r.Core.Effects()
	for i := range effects.Orders {
		r.Links.Deliver(r.Links.Of(effects.Orders[i].Worker), &effects.Orders[i])
	}
	for _, job := range effects.Ended {
		if r.Core.View.Over(job) { // a retry may have reopened the job in the same turn
			r.Links.Release(job)
			r.config.Store.EndJob(job)
		}
	}
	r.config.Store.NoteEffects(effects)
	r.Commits.Add(&effects)
	r.Core.Reuse(&effects)
}

// NextWrite returns what [commit.Queue.Next] does. It takes the time anew, as the turn may have been long,
// and the disk must not be blamed for that.
func (r *Reactor) NextWrite(now time.Time) (write *commit.Batch, more bool) {
	if r.Quitting {
		r.Commits.Hurry()
	}
	return r.Commits.Next(now, r.config.Store.Backlog(), r.Disk.Trouble())
}

// Wrote takes the result of a try at the batch that [Reactor.NextWrite] returned.
// Full is set if the try met a full disk, even if the try then succeeded with the reserve of space.
func (r *Reactor) Wrote(full, err error) {
	if full != nil {
		r.Disk.NoteFailure(full, r.now)
	}
	r.Commits.Wrote(err, r.now)
	r.CheckDisk()
}

// MayQuit reports whether a server that is quitting has nothing left to write. The server does not wait for a
// blocked disk: what was not recorded was not acknowledged either, so that work is done again.
func (r *Reactor) MayQuit() bool { return r.Quitting && (r.Commits.AllSafe() || r.Disk.Blocked()) }

// HasSpace reports whether the disk can take new work.
func (r *Reactor) HasSpace() bool {
	return r.Disk.Trouble() == nil && r.config.Store.Backlog() < health.FullBacklog
}
