package worker

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/launch/stdin"
	"github.com/sortie-hpc/sortie/internal/worker/output"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// attempt is this worker's part of one attempt.
type attempt struct {
	*protocol.Assignment
	job  *job
	step *step
	slot *slot

	// The worker's lock guards these.
	taken      bool            // out of its slot's queue, and so perhaps started
	stop       *task.Ending    // asks it to end
	givenUp    bool            // it counts no longer, and a later attempt may be running
	stopping   context.Context // made on first use
	interrupt  context.CancelFunc
	unwatch    context.CancelFunc // its silence
	pmi        *pmiSession        // of its latest world
	early      []protocol.Signal  // of a world that has yet to start here
	notes      notes
	stranded   time.Time // since when it has waited for an absent server
	service    service
	report     *protocol.Report // once it has finished
	streamDue  bool
	streams    int
	unstreamed int           // bytes printed since it last asked for them to be sent
	unkillable unkillables   // those of its processes that have outlasted SIGKILL
	running    []rankProcess // its processes on this node, for `sortie stacks`

	sounded atomic.Pointer[time.Time] // when it last printed, if that matters
	hungOn  atomic.Pointer[hang]

	// Its slot's goroutine fills these in, until it has finished.
	began   time.Time
	ended   time.Time // if that was before it was noticed
	output  [2]output.Spool
	omitted [2]int64    // from each, between its head and its tail
	feed    *stdin.Feed // its standard input, if it has one
	values  []task.Value
	files   []valueFile
	litter  []string // files to remove once it is acknowledged
}

// rankProcess is a process that an attempt has started. Rank is -1 for one that is no rank.
type rankProcess struct {
	rank    int
	process *process.Process
	python  *runner.Runner // nil for a command
}

// accept queues an assignment in its slot, and returns the slot if it must be woken.
func (w *worker) accept(assignment *protocol.Assignment) *slot {
	if w.attempts[assignment.Attempt] != nil {
		return nil
	}
	a := &attempt{Assignment: assignment}
	a.job, a.step = w.learn(assignment)
	w.attempts[a.Attempt] = a
	a.job.attempts++
	if a.slot = w.slots[a.Slot]; a.slot == nil {
		a.slot = &slot{worker: w, id: a.Slot}
		w.slots[a.Slot] = a.slot
		go a.slot.run()
	}
	a.slot.waiting = append(a.slot.waiting, a)
	if w.leaving != "" {
		w.stop(a, w.interruption())
	}
	return a.slot
}

// recall gives back those of some attempts that have not started.
func (w *worker) recall(ids []protocol.AttemptID) (touched []*slot) {
	for _, id := range ids {
		a := w.attempts[id]
		if a != nil && !slices.Contains(touched, a.slot) {
			a.slot.takeBack()
			touched = append(touched, a.slot)
		}
		if a != nil && !a.taken && a.MPI == nil {
			w.giveBack(a)
		} else {
			w.outbox.recalled(id, false)
		}
	}
	return touched
}

func (w *worker) giveBack(a *attempt) {
	a.slot.waiting = slices.DeleteFunc(a.slot.waiting, func(other *attempt) bool { return other == a })
	w.drop(a)
	w.outbox.recalled(a.Attempt, true)
}

// stop ends an attempt with some ending, or gives it back if it has not started.
// It returns the slot that must then be woken.
func (w *worker) stop(a *attempt, ending task.Ending) *slot {
	if a == nil || a.report != nil || a.stop != nil {
		return nil
	}
	if a.slot.takeBack(); !a.taken && a.MPI == nil {
		w.giveBack(a)
		return a.slot
	}
	if a.stop = &ending; a.interrupt != nil {
		a.interrupt()
	}
	return a.slot
}

// abandon ends an attempt that counts no longer. It gets no time to save anything, as a later attempt may be running.
func (w *worker) abandon(a *attempt, ending task.Ending) {
	if a != nil {
		a.givenUp = true
		w.stop(a, ending)
		a.slot.wake()
	}
}

func (w *worker) isGivenUp(a *attempt) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return a.givenUp
}

// stopRequest is the ending that the attempt has been asked to have, if any.
func (w *worker) stopRequest(a *attempt) *task.Ending {
	w.mu.Lock()
	defer w.mu.Unlock()
	return a.stop
}

// context ends when the attempt is asked to stop.
func (w *worker) context(a *attempt) (context.Context, context.CancelFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a.stopping == nil {
		if a.stopping, a.interrupt = context.WithCancel(context.Background()); a.stop != nil {
			a.interrupt()
		}
	}
	return context.WithCancel(a.stopping)
}

// finish hands an attempt's report to the outbox.
func (w *worker) finish(a *attempt, ending task.Ending) {
	now := time.Now()
	ending = w.explainHang(a, w.oomKills.Explain(ending))
	ending.Started, ending.Ended = task.At(a.began), task.At(cmp.Or(a.ended, now))
	w.mu.Lock()
	defer w.mu.Unlock()
	if ending.Cause == task.NotStarted && a.stop != nil {
		ending.Cause, ending.Reason = a.stop.Cause, a.stop.Reason
	}
	a.report = &protocol.Report{Attempt: a.Attempt, Ending: ending.With(a.unkillable.remark(w.identity.Host)), Product: protocol.Product{Values: a.values}}
	a.report.Product.Stdout.Omitted, a.report.Product.Stderr.Omitted = a.omitted[0], a.omitted[1]
	a.service.stopWatching()
	sl := a.slot
	if len(sl.offered) > 0 && sl.offered[0] == a {
		sl.offered = sl.offered[1:]
	}
	w.lastBusy = now
	w.outbox.finish(a, len(sl.waiting)+len(sl.offered) == 0 || ending.Cause != task.Succeeded)
	w.changed.Broadcast()
}

// forget drops a finished attempt that the server has safe.
func (w *worker) forget(id protocol.AttemptID) {
	if a := w.attempts[id]; a != nil && a.report != nil {
		w.drop(a)
	}
}

func (w *worker) drop(a *attempt) {
	delete(w.attempts, a.Attempt)
	a.service.stopWatching()
	if a.unwatch != nil {
		a.unwatch()
	}
	a.output[0].Close()
	a.output[1].Close()
	if paths := a.litter; len(paths) > 0 {
		w.removals.Go(func() {
			for _, path := range paths {
				_ = os.Remove(path)
			}
		})
	}
	if a.job.attempts--; a.job.attempts == 0 && a.job.released {
		go a.job.close()
	}
}

// awaitRemovals gives those of [worker.drop] a moment before the worker exits, as some are of files in users' folders.
func (w *worker) awaitRemovals() {
	done := make(chan struct{})
	go func() {
		w.removals.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}

func (a *attempt) parts() int {
	if a.MPI == nil {
		return 1
	}
	return len(a.MPI.Hosts)
}

func (a *attempt) onFirstNode() bool { return a.MPI == nil || a.MPI.Part == 0 }

// processes lists those that run for an attempt. It needs the worker's lock.
func (a *attempt) processes() []rankProcess {
	if sl := a.slot; sl.python != nil && len(sl.offered) > 0 && sl.offered[0] == a {
		return []rankProcess{{rank: -1, process: sl.python.Process}}
	}
	return a.running
}
