// Package core decides what happens to a cluster's jobs, tasks and workers. Events go in, and records and orders come
// out. It has no socket, goroutine, clock or random source, so the simulator can drive it through any fault.
//
// # Driving it
//
// Make a [New] state, [State.Restore] a snapshot, [State.Replay] each later commit, and call [State.Begin].
// Then, for each batch of events:
//
//  1. [State.Advance] the time, and hand each event to its part: [Jobs], [Workers], [Attempts] or [supply.Supply].
//  2. [State.Place].
//  3. Take the [State.Effects]. Send the Orders at once, commit the Records, and then send the Promises.
//  4. Call [State.Committed].
//
// [View] and [Status] answer questions. They cannot make a record or an order.
//
// # A task's life
//
// The files whose names begin with task_ decide it, in this order:
//
//	task_submit.go        the task is checked and added to its job
//	task_dependencies.go  it waits for other tasks, steps and jobs, or in task_after_any.go for their mere end
//	task_queue.go         it waits for room, beside the tasks with equal needs
//	task_start.go         it gets cores, and a worker is told to run it
//	task_end.go           the workers report how the attempt ended
//	task_outcome.go       the task is done, has failed, or runs again
//
// A user can step in through task_cancel.go and task_retry.go. Every change of phase passes through task_phases.go.
// A call whose value is lost runs again through task_values.go.
// A job gains tasks after its submission through task_growth.go, task_lists.go and task_add.go.
//
// The other files hold one concern each: queue_ the order of waiting tasks, send_ahead.go short tasks, services.go
// tasks that stay up, limits_ the memory and time that grow, nested_ tasks that wait for others, worker the
// workers, streams.go the streams that nobody reads, values_link.go what the table of values sees,
// notifications.go the ends of jobs, supply_link.go what the supply sees, view the answers to questions,
// resources.go counted resources, and salvage the repair of a damaged journal.
//
// # What is kept
//
// The fields with a cbor tag are what the journal keeps, and only [State.Apply] changes them, live and in replay alike.
// The other fields are derived from those, or may be forgotten at a restart.
package core

import (
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// IdleTick is how often [State.Tick] should be called while no task has been sent ahead.
	IdleTick = 250 * time.Millisecond
	// frozenGap is a gap between two ticks so long that the server itself must have been stopped or starved.
	frozenGap = 3 * time.Second
	// clockInterval bounds how much paid time the death of a server can take out of the accounts.
	clockInterval = 5 * time.Second
)

// State is one cluster. It joins the parts, and itself does only what concerns them all: starting and stopping,
// the passing of time, and the journal.
type State struct {
	// These parts take the events from clients, workers, attempts and providers.
	Jobs     *Jobs
	Workers  *Workers
	Attempts *Attempts
	Growth   *Growth
	Supply   *supply.Supply
	Values   *Values
	// Resources takes the counts of the cluster's counted resources.
	Resources *Resources
	// Notifications has the ends of jobs that the server is to tell of.
	Notifications *Notifications
	// These parts only read.
	View   *View
	Status *Status

	server    *conditions.Server
	out       *recorder
	ledger    *placement.Ledger
	jobs      *jobTable
	workers   *workerTable
	slots     *slotTable
	segments  *segments
	queues    *queueSet
	ahead     *sendAhead
	scheduler *scheduler
	deadlocks *deadlocks
	streams   *unreadStreams
	limits    *rangedLimits
	locality  *locality
	lastTick  task.Instant
}

// New returns an empty cluster. The wording turns causes into the sentences of views and of journaled failures.
func New(wording cause.Wording) *State {
	server, ledger, link := &conditions.Server{}, placement.NewLedger(), &supplyLink{}
	s := &State{server: server, ledger: ledger, Supply: supply.New(server, link)}
	toValues := &valuesLink{}
	table := values.New(server, toValues)
	pools, blocks := s.Supply.Pools, s.Supply.Blocks
	s.out = &recorder{server: server, apply: s.applyNew}

	// Each part is given only parts that come before it.
	s.queues = &queueSet{server: server, ledger: ledger, pools: pools, classes: map[classKey]*class{}}
	s.ahead = &sendAhead{server: server, out: s.out, ledger: ledger, loaded: map[protocol.AttemptID]*slot{}}
	s.segments = &segments{server: server}
	s.workers = &workerTable{server: server, ledger: ledger, blocks: blocks, byID: map[placement.WorkerID]*worker{}}
	exclusions := &exclusions{server: server, pools: pools, workers: s.workers, queues: s.queues, ahead: s.ahead}
	s.jobs = &jobTable{server: server, queues: s.queues, segments: s.segments, lineage: table.Lineage}
	s.jobs.onEnd = func(j *job) {
		s.out.effects.Ended = append(s.out.effects.Ended, j.ID)
		exclusions.closeJob(j)
	}
	s.Notifications = &Notifications{out: s.out, jobs: s.jobs}
	s.jobs.notifications = s.Notifications
	s.slots = &slotTable{
		server: server, ledger: ledger, blocks: blocks, byID: map[protocol.AttemptID]*slot{},
		jobs: s.jobs, workers: s.workers, queues: s.queues, ahead: s.ahead, segments: s.segments,
	}
	*toValues = valuesLink{out: s.out, jobs: s.jobs, workers: s.workers, slots: s.slots, segments: s.segments}
	s.Values = &Values{Table: table, server: server, jobs: s.jobs}
	s.locality = &locality{
		server: server, ledger: ledger, workers: s.workers, queues: s.queues, ahead: s.ahead, values: table,
	}
	waits, taskWaits := &waits{server: server}, &taskWaits{server: server, jobs: s.jobs}
	borrowing := &borrowing{
		server: server, ledger: ledger, supply: s.Supply.View, jobs: s.jobs, queues: s.queues, waits: taskWaits,
	}
	s.Resources = &Resources{server: server, out: s.out, ledger: ledger, pools: pools, workers: s.workers}
	resources := &resourceLine{server: server, ledger: ledger, supply: s.Supply.View, jobs: s.jobs, queues: s.queues}
	s.deadlocks = &deadlocks{server: server, ledger: ledger, supply: s.Supply.View, queues: s.queues, waits: waits}
	valueView := values.NewView(table, valueNames{jobs: s.jobs, workers: s.workers})
	why := &causes{
		server: server, ledger: ledger, supply: s.Supply.View,
		jobs: s.jobs, workers: s.workers, queues: s.queues, waits: waits, deadlocks: s.deadlocks,
		slots: s.slots, resources: resources, declared: s.Resources, locality: s.locality, borrowing: borrowing,
		values: valueView,
	}
	s.scheduler = &scheduler{
		server: server, out: s.out, ledger: ledger, why: why, wording: wording, resources: resources,
		borrowing: borrowing, values: table, locality: s.locality,
		jobs: s.jobs, workers: s.workers, slots: s.slots, queues: s.queues, ahead: s.ahead, waits: waits,
	}
	s.Jobs = &Jobs{
		server: server, out: s.out, ledger: ledger, pools: pools, resources: s.Resources,
		table: s.jobs, queues: s.queues, ahead: s.ahead, segments: s.segments, waits: waits, taskWaits: taskWaits,
	}
	s.streams = &unreadStreams{server: server, jobs: s.Jobs}
	s.Growth = &Growth{out: s.out, jobs: s.Jobs, table: s.jobs}
	s.limits = &rangedLimits{
		server: server, out: s.out, ledger: ledger, pools: pools, queues: s.queues, wording: wording,
	}
	s.Attempts = &Attempts{
		server: server, out: s.out, ledger: ledger, pools: pools,
		jobs: s.Jobs, exclusions: exclusions, limits: s.limits, values: table, locality: s.locality,
		jobTable: s.jobs, workers: s.workers, slots: s.slots, segments: s.segments,
	}
	s.Workers = &Workers{
		server: server, out: s.out, ledger: ledger, supply: s.Supply, table: s.workers, exclusions: exclusions,
		jobs: s.Jobs, attempts: s.Attempts, scheduler: s.scheduler,
		jobTable: s.jobs, slots: s.slots, queues: s.queues, values: table,
	}
	*link = supplyLink{
		server: server, out: s.out, place: s.Place, resources: resources,
		workers: s.Workers, workerTable: s.workers, slots: s.slots, queues: s.queues, values: table,
	}
	s.View = &View{server: server, jobs: s.jobs, workers: s.workers, slots: s.slots, segments: s.segments}
	s.Status = &Status{
		server: server, ledger: ledger, supply: s.Supply.View, why: why, wording: wording,
		jobs: s.jobs, workers: s.workers, slots: s.slots, resources: s.Resources, values: valueView,
	}
	return s
}

// Begin ends the replay and starts an epoch. The workers of the last epoch are awaited, unless they ended with it.
func (s *State) Begin(epoch uint32, embedded bool, history History) {
	s.server.Live = true
	s.server.Begun, s.lastTick = s.server.Now, s.server.Now
	s.segments.history = history
	s.scheduler.issued = protocol.EpochStart(epoch)
	s.jobs.lastInherited = s.jobs.last
	s.Workers.lastEpochEnd = s.server.Clock
	for _, j := range sorted.Values(s.jobs.byID) {
		j.dormant = embedded
		j.lastSeen = s.server.Now
		s.queues.enqueueJob(j, ready)
	}
	s.Values.Table.Lineage.Begin()
	s.Attempts.resume()
	if s.server.Embedded || embedded {
		const reason = "the run that it belonged to was killed"
		s.Workers.removeAll(reason)
		s.Supply.Blocks.ReleaseAll(reason)
		for _, j := range sorted.Values(s.jobs.attached) {
			s.Jobs.cancelAll(j, clientKilled)
		}
	} else {
		s.Workers.awaitAll()
	}
	s.out.record(Record{Began: &began{epoch, embedded}})
}

// Advance sets the time of the events that follow.
func (s *State) Advance(now task.Instant) {
	s.server.Now = now
	s.ledger.Advance(now)
}

// SetFixed says whether the present workers, and the site's blocks, are all that there will ever be.
// If so, a task that fits none of them is refused or fails, and does not wait for ever.
func (s *State) SetFixed(fixed bool) { s.server.Fixed = fixed }

// SetStorage says what state the server's disk is in.
func (s *State) SetStorage(storage conditions.Storage) { s.server.Storage = storage }

// Place starts the tasks that fit, and sends short tasks ahead. It reports whether it stopped at its bound for one
// pass, and so should be called again.
func (s *State) Place() (more bool) {
	s.Values.Table.Settle()
	if s.server.Draining {
		return false
	}
	s.Jobs.retireServices()
	return !s.server.Storage.Holding && s.scheduler.place()
}

// Tick does what depends on time alone.
func (s *State) Tick() {
	s.ahead.takeBack()
	s.limits.fitToCluster()
	gap := s.server.Since(s.lastTick)
	if gap >= IdleTick/2 {
		s.scheduler.failBeyondResources(s.Resources)
	}
	// With a site, the search for unfit tasks costs a pass over the blocks for each class, so fast ticks skip it.
	if hasSite := s.Supply.View.HasSite(); (s.server.Fixed && !hasSite) || (hasSite && gap >= IdleTick/2) {
		s.scheduler.failUnfit()
	}
	if gap < IdleTick/2 {
		return
	}
	s.lastTick = s.server.Now
	s.workers.openGatheredBlocks()
	if d := s.deadlocks.search(); d != nil && d.queue != nil {
		s.scheduler.failQueue(d.queue, d.Deadlock)
	} else if d != nil {
		s.Jobs.cancelAll(d.job, s.scheduler.wording.Line(d.Deadlock))
	}
	s.Values.tick()
	s.Jobs.dropUnneededArguments()
	s.streams.cancelOverdue()
	if s.server.Since(s.server.Clock) >= clockInterval {
		s.NoteTime()
	}
	s.Workers.tick(gap)
	s.Jobs.tick(gap)
}

// NoteTime records the time alone, if any task or block is running.
func (s *State) NoteTime() {
	paidFor := func(b supply.Block) bool { return b.Started != 0 && !b.State.Over() }
	running := len(s.slots.byID) > 0 || slices.ContainsFunc(s.Supply.View.Blocks(), paidFor)
	if running && s.server.Now > s.server.Clock {
		s.out.record(Record{})
	}
}

// NeedsFastTicks reports whether ticks should come at [AheadTick], as some task was sent ahead or waits for its data.
func (s *State) NeedsFastTicks() bool { return len(s.ahead.loaded)+len(s.locality.waiters) > 0 }

// Staged reports whether some task waits only for a commit.
func (s *State) Staged() bool { return len(s.queues.staged) > 0 }

// Committed says that the records of the [Effects] with this mark are safe, and that its promises have been sent.
// It reports whether there is now more to place.
func (s *State) Committed(mark uint64) bool {
	s.server.Committed = mark
	if s.segments.releaseFreed() {
		s.out.effects.Freed = true
	}
	queued, released := s.queues.enqueueCommitted(), s.locality.releaseSaved()
	return s.Workers.openWelcomed() || queued || released
}

const (
	clusterStopped = "the cluster was stopped"
	clientKilled   = "its client was killed"
)

// Drain starts nothing more, and tells every worker to leave. The workers' tasks wait for the next server.
func (s *State) Drain() {
	s.server.Draining = true
	s.Supply.Blocks.ReleaseAll(clusterStopped)
	for _, w := range sorted.Values(s.workers.byID) {
		s.Workers.tellToLeave(w)
	}
}

// Abandon gives up the workers that have not left since [State.Drain].
func (s *State) Abandon() {
	if len(s.slots.byID) > 0 {
		s.Jobs.noteUnheard(s.jobs.last)
	}
	s.Workers.removeAll(clusterStopped)
}

// put stores into a map that is made on first use, because most of a job's maps stay empty.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// getOrAdd returns the value for a key, and first adds a zero value if the map has none.
func getOrAdd[K comparable, V any](m *map[K]*V, key K) *V {
	if (*m)[key] == nil {
		put(m, key, new(V))
	}
	return (*m)[key]
}
