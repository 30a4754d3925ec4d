package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// redialTimeout is how long a worker whose connection has closed may take to come back. A live worker dials at
	// once, and the keeper of a dead worker needs a moment to end that worker's tasks.
	redialTimeout = time.Second
	// rejoinGap keeps the server waiting after a restart, even beyond the silence timeout, for as long as workers keep
	// coming back less than this far apart. When thousands dial at once, the rest may only be waiting their turn.
	rejoinGap = 5 * time.Second
)

// ErrOvertaken refuses a hello that arrives after the hello of a later connection. The older hello leaves out the
// attempts that have started since, and those would then run twice.
var ErrOvertaken = errors.New("the worker has connected again since this hello")

// Workers follows each worker from its first hello until it has left or is given up.
// Its methods ignore an id that belongs to no worker.
type Workers struct {
	server     *conditions.Server
	out        *recorder
	ledger     *placement.Ledger
	supply     *supply.Supply
	table      *workerTable
	exclusions *exclusions
	jobs       *Jobs
	jobTable   *jobTable
	attempts   *Attempts
	slots      *slotTable
	queues     *queueSet
	scheduler  *scheduler
	values     *values.Table

	welcomes     []welcome    // the welcomes that wait for a commit, oldest first
	lastRejoin   task.Instant // when an awaited worker last came back
	lastEpochEnd task.Instant // the time of the last record of the previous server
}

// welcome is the answer to a hello. The worker gets tasks once the commit with this mark has sent the answer.
type welcome struct {
	worker *worker
	mark   uint64
}

// Join takes the hello of a worker that is new or has connected again. Where the hello and the journal disagree about
// which attempts the worker has, the hello wins.
func (ws *Workers) Join(hello *protocol.Hello) (placement.WorkerID, error) {
	if ws.table.byToken[hello.Token] == nil {
		if err := ws.admit(hello.Identity); err != nil {
			return 0, err
		}
	}
	w := ws.table.byToken[hello.Token]
	if hello.Dial < w.dial {
		return 0, ErrOvertaken
	}
	w.dial = hello.Dial
	w.connected, w.welcomed, w.closed = true, false, false
	w.deadline = ws.server.Now.Add(protocol.SilenceTimeout)
	ws.table.refresh(w)
	ws.values.Joined(w.ID)
	ws.reconcile(w, hello.Held)
	if b := ws.supply.Blocks.Get(w.Block); ws.server.Draining || (b != nil && b.State == supply.Releasing) {
		ws.tellToLeave(w)
	}
	if w.awaited {
		ws.lastRejoin = ws.server.Now
	}
	ws.stopAwaiting(w)
	ws.server.Recorded++ // so that a commit which is already under way does not open the worker
	w.welcome = ws.server.Recorded
	ws.welcomes = append(ws.welcomes, welcome{w, w.welcome})
	return w.ID, nil
}

// admit checks and records a new worker.
func (ws *Workers) admit(identity protocol.Identity) error {
	size := identity.Size
	if size.CPUs < 1 || size.CPUs > task.MaxCount || size.GPUs < 0 || size.GPUs > task.MaxCount || size.Mem < 0 {
		return fmt.Errorf("a worker cannot have %d cores and %d GPUs", size.CPUs, size.GPUs)
	}
	if err := size.Resources.Validate(); err != nil {
		return err
	}
	if identity.Local != 0 {
		for _, other := range ws.table.byID {
			if other.Local == identity.Local {
				return fmt.Errorf("local worker %d is already running on %s", other.Local, other.Host)
			}
		}
	}
	newBlock, err := ws.supply.Admit(&identity)
	if err != nil {
		return err
	}
	// If an MPI task waits for this pool, the block takes no task until it is whole. Otherwise narrow tasks would take
	// each worker as it came, and the MPI task would wait for them in block after block.
	if newBlock != nil {
		ws.queues.sortLine()
		wide := func(c *class) bool { return c.Needs.Ranks > 1 && ws.queues.waitsForPool(c, newBlock.Pool.Name) }
		if newBlock.Pool.Nodes > 1 && slices.ContainsFunc(ws.queues.line, wide) {
			put(&ws.table.gathering, newBlock.ID, newBlock)
		}
	}
	ws.out.record(Record{Joined: &identity})
	return nil
}

// reconcile compares the attempts that a worker holds with those that were sent to it, and welcomes the worker.
func (ws *Workers) reconcile(w *worker, held []protocol.Held) {
	var stale, neverArrived []protocol.AttemptID
	reported := map[protocol.AttemptID]bool{}
	for i := range held {
		if ws.recognise(w, &held[i]) {
			reported[held[i].Attempt] = true
		} else {
			stale = append(stale, held[i].Attempt)
		}
	}
	ws.out.promise(w.ID, protocol.Order{Welcome: &protocol.Welcome{Stale: stale}})
	for _, sl := range sorted.Values(w.slots) {
		for _, a := range slices.Clone(sl.Attempts) {
			a.recalled = false
			switch {
			case reported[a.ID]:
				a.repeatOrders(ws.out)
			case len(sl.Shares) == 1:
				neverArrived = append(neverArrived, a.ID)
			case a.mustStop():
				// The cores may go to another task before this end is safe, so no later server may start this part.
				ws.out.record(Record{Abandoned: a.ID})
				ws.attempts.reportFor(a, w.ID, task.Ending{Cause: task.Stopped, Ended: ws.server.Now})
			case a.mayHaveOtherInputs():
				ws.out.record(Record{Abandoned: a.ID})
				a.repeatOrders(ws.out)
				ws.attempts.reportFor(a, w.ID, task.Ending{Cause: task.InputLost, Ended: ws.server.Now})
			default: // the other parts have started, and wait for this part
				ws.out.promise(w.ID, protocol.Order{Start: ws.scheduler.assignment(a, a.partOn(w.ID))})
			}
		}
	}
	ws.attempts.giveBack(neverArrived, false)
}

// recognise reports whether an attempt that a worker holds still counts. If a crash has lost the record of the
// attempt's start, recognise makes that record now.
func (ws *Workers) recognise(w *worker, held *protocol.Held) bool {
	if a := ws.slots.attempts.at(held.Attempt); a != nil {
		return a.partOn(w.ID) >= 0
	}
	j, o := ws.jobTable.byID[held.Task.Job], held.Task.Ordinal
	unrecorded := w.awaited && held.Attempt > w.LastAttempt && held.Share.Worker == w.ID && ws.ledger.Holds(&held.Share)
	waiting := j != nil && int(o) < len(j.Phases) && (j.Phases[o] == ready || j.Phases[o] == queued)
	if !unrecorded || !waiting {
		return false
	}
	r := &started{Attempt: held.Attempt, Task: held.Task, Slot: held.Slot}
	if ws.slots.byID[held.Slot] == nil {
		r.Shares = []placement.Share{held.Share}
	}
	ws.out.record(Record{Started: r})
	return true
}

// openWelcomed opens the workers whose welcome has now been sent, and reports whether there were any.
func (ws *Workers) openWelcomed() (opened bool) {
	for ; len(ws.welcomes) > 0 && ws.welcomes[0].mark <= ws.server.Committed; ws.welcomes = ws.welcomes[1:] {
		// A worker that has connected again meanwhile waits for its newer welcome.
		if w := ws.welcomes[0].worker; ws.table.byID[w.ID] != nil && w.welcome == ws.welcomes[0].mark {
			w.welcomed, opened = true, true
			ws.table.refresh(w)
		}
	}
	if opened {
		ws.table.openGatheredBlocks()
	}
	return opened
}

// opening reports whether some worker has joined, and is about to take tasks.
func (ws *Workers) opening() bool { return len(ws.welcomes) > 0 || len(ws.table.gathering) > 0 }

// awaitAll gives the workers of the last epoch time to report. No job of that epoch starts a task meanwhile.
func (ws *Workers) awaitAll() {
	for _, w := range ws.table.byID {
		w.awaited = true
		w.deadline = ws.server.Now.Add(protocol.SilenceTimeout)
	}
	ws.server.Awaited = len(ws.table.byID)
	ws.jobs.setUnsure(ws.server.Awaited > 0)
}

// stopAwaiting ends the wait for a worker of an earlier epoch, which has reported or has been given up.
func (ws *Workers) stopAwaiting(w *worker) {
	if w.awaited {
		w.awaited = false
		ws.server.Awaited--
		if ws.server.Awaited == 0 {
			ws.jobs.setUnsure(false)
		}
	}
}

// Heard notes any sign of life from a worker.
func (ws *Workers) Heard(id placement.WorkerID) {
	if w := ws.table.byID[id]; w != nil && w.connected {
		w.heard = true
		w.deadline = ws.server.Now.Add(protocol.SilenceTimeout)
	}
}

// Disconnected notes that a worker's connection has closed. A worker that was leaving has then left.
func (ws *Workers) Disconnected(id placement.WorkerID) {
	if w := ws.table.byID[id]; w != nil && w.leaving {
		ws.remove(w, task.Interrupted, "its worker left")
	} else if w != nil {
		w.closed = true
		ws.awaitRedial(w, redialTimeout)
	}
}

// Redialing notes that the server has closed a worker's connection, so that the worker sends everything again.
func (ws *Workers) Redialing(id placement.WorkerID) {
	if w := ws.table.byID[id]; w != nil {
		ws.awaitRedial(w, protocol.SilenceTimeout)
	}
}

func (ws *Workers) awaitRedial(w *worker, timeout time.Duration) {
	w.connected = false
	w.deadline = ws.server.Now.Add(timeout)
	ws.table.refresh(w)
	ws.values.Disconnected(w.ID)
}

// Leaving notes that a worker is ending its attempts in order to exit.
func (ws *Workers) Leaving(id placement.WorkerID) {
	if w := ws.table.byID[id]; w != nil {
		w.leaving = true
		ws.table.refresh(w)
		ws.values.Leaving(id)
	}
}

func (ws *Workers) tellToLeave(w *worker) {
	ws.Leaving(w.ID)
	ws.out.promise(w.ID, protocol.Order{Leave: true})
}

// Died gives up a worker whose process is known to be gone.
func (ws *Workers) Died(id placement.WorkerID) {
	if w := ws.table.byID[id]; w != nil {
		ws.remove(w, task.Lost, "its worker died")
	}
}

// SetUnkillable takes a worker's whole list of processes that cannot be killed. Their cores count as taken.
func (ws *Workers) SetUnkillable(id placement.WorkerID, all []protocol.Unkillable) {
	w := ws.table.byID[id]
	if w == nil {
		return
	}
	ws.ledger.Release(w.unkillableShares())
	for i := range all {
		all[i].Share.Worker = id // a worker that was given up comes back under a new id
	}
	w.unkillable = slices.DeleteFunc(all, func(p protocol.Unkillable) bool { return !ws.ledger.Holds(&p.Share) })
	ws.ledger.Take(w.unkillableShares())
}

// tick gives up the workers that are past their deadline. It takes the time since the last tick.
func (ws *Workers) tick(gap time.Duration) {
	now := ws.server.Now
	due := func(w *worker) bool { return gap > frozenGap || now >= w.deadline || w.exclusion != nil }
	for _, w := range sorted.Where(ws.table.byID, due) {
		switch {
		case gap > frozenGap: // the server was silent, and not the worker
			w.deadline = w.deadline.Add(gap)
		case now < w.deadline:
			ws.exclusions.reconsider(w)
		case w.awaited && now.Since(ws.lastRejoin) < rejoinGap:
		case w.closed:
			ws.Died(w.ID)
		default:
			if w.awaited { // the crash may have lost the records of what was sent to this worker
				ws.jobs.noteUnheard(ws.jobTable.lastInherited)
			}
			ws.remove(w, task.Lost, "its worker was silent for "+protocol.SilenceTimeout.String())
		}
	}
}

func (ws *Workers) removeAll(reason string) {
	for _, w := range sorted.Values(ws.table.byID) {
		ws.remove(w, task.Interrupted, reason)
	}
}

// remove ends a worker's attempts with a cause and a reason, and forgets the worker.
func (ws *Workers) remove(w *worker, cause task.Cause, reason string) {
	lastKnown := ws.server.Now
	if w.Joined <= ws.lastEpochEnd && !w.heard { // a worker that is found gone after a restart may have gone days ago
		lastKnown = ws.lastEpochEnd
	}
	reason = fmt.Sprintf("%s (%s)", reason, w.ref())
	for _, sl := range sorted.Values(w.slots) {
		var ahead []protocol.AttemptID
		for _, a := range sl.Attempts[1:] {
			ahead = append(ahead, a.ID)
		}
		ws.attempts.giveBack(ahead, true)
		ws.attempts.reportFor(sl.Attempts[0], w.ID, task.Ending{
			Cause: cause, Reason: reason, Ended: max(lastKnown, sl.Since),
		})
	}
	ws.stopAwaiting(w)
	ws.values.Left(w.ID)
	ws.out.effects.Uptimes = append(ws.out.effects.Uptimes, workerUptime(w, lastKnown))
	ws.out.record(Record{Left: w.ID})
	ws.out.order(w.ID, protocol.Order{Dismiss: true})
}
