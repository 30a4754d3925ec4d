package worker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// slot runs the attempts that share some cores, one after another, on one goroutine.
type slot struct {
	worker *worker
	id     protocol.AttemptID

	// The worker's lock guards these.
	waiting []*attempt
	offered []*attempt // to the Python runner, oldest first; the first may be running
	python  *callRunner
	watch   *process.Watch // on which the goroutine waits

	groupWatch *process.Watch
	seat       *process.SpawnerThread // while it runs brief commands
}

// wake makes the goroutine look at its attempts again. The caller holds the worker's lock.
func (sl *slot) wake() {
	if sl != nil && sl.watch != nil {
		sl.watch.Wake()
	}
}

func (sl *slot) run() {
	for a := sl.next(); a != nil; a = sl.next() {
		if a.step.Source == task.Calls || a.MPI != nil {
			sl.leaveSeat()
		}
		if a.step.Source == task.Calls && a.MPI == nil {
			sl.runCalls(a)
		} else {
			ending := sl.runGroup(a)
			// Ranks wait at their end, as before their start they would hold up those on other nodes.
			if a.step.Source == task.Calls && ending.Cause == task.Succeeded && a.job.records.Overfull() {
				a.ended = cmp.Or(a.ended, time.Now())
				sl.worker.awaitRecordsRead(a)
			}
			sl.worker.finish(a, ending)
		}
	}
	if sl.leaveSeat(); sl.groupWatch != nil {
		sl.groupWatch.Close()
	}
}

// takeSeat takes one for a command that has others behind it, as the server sends only brief ones ahead.
func (sl *slot) takeSeat(l *launch) {
	if l.image != "" {
		sl.leaveSeat()
	} else if sl.seat == nil && sl.hasMore() {
		sl.seat = sl.worker.reaper.NewSpawnerThread(sl.worker.node.Bind(l.Share.Cores))
	}
}

func (sl *slot) hasMore() bool {
	sl.worker.mu.Lock()
	defer sl.worker.mu.Unlock()
	return len(sl.waiting) > 0
}

func (sl *slot) leaveSeat() {
	if sl.seat != nil {
		sl.seat.Close()
		sl.seat = nil
	}
}

// next takes the next attempt, or closes the slot.
func (sl *slot) next() *attempt {
	w := sl.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(sl.waiting) > 0 && sl.waiting[0].MPI == nil && (w.link.Load().lapsed() || w.unkillable.inSlot(sl.id)) {
		w.giveBack(sl.waiting[0])
	}
	if len(sl.waiting) == 0 {
		sl.watch = nil
		delete(w.slots, sl.id)
		w.changed.Broadcast()
		return nil
	}
	a := sl.take()
	a.began = time.Now()
	if a.step.Silence > 0 && a.unwatch == nil {
		var watched context.Context
		watched, a.unwatch = context.WithCancel(context.Background())
		a.noteSound()
		go w.watchSilence(watched, a)
	}
	return a
}

func (sl *slot) take() *attempt {
	a := sl.waiting[0]
	sl.waiting[0], sl.waiting = nil, sl.waiting[1:]
	a.taken = true
	return a
}

func (sl *slot) waitOn(watch *process.Watch) {
	sl.worker.mu.Lock()
	defer sl.worker.mu.Unlock()
	sl.watch = watch
}

// takeBack returns to the queue the calls that the runner has been offered and has not begun.
// The caller holds the worker's lock, and wakes the slot afterwards.
func (sl *slot) takeBack() {
	if sl.python == nil || len(sl.offered) == 0 {
		return
	}
	ids := sl.python.TakeBack()
	var back []*attempt
	sl.offered = slices.DeleteFunc(sl.offered, func(a *attempt) bool {
		if len(ids) == 0 || ids[0] != a.Attempt {
			return false
		}
		ids, back, a.taken = ids[1:], append(back, a), false
		return true
	})
	sl.waiting = append(back, sl.waiting...)
}
