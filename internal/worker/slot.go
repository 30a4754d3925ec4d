package worker

import (
	"context"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

// A report waits this long for others to join it, if its slot has more work anyway. Commands wait longer than calls,
// because few commands end in the shorter time, and each batch of reports costs as much as starting a command.
const (
	callsReportDelay    = 4 * time.Millisecond
	commandsReportDelay = 16 * time.Millisecond
)

// slot runs the attempts that share some cores, one after another, on one goroutine. It is the [python.Slot].
type slot struct {
	slots *slots
	id    protocol.AttemptID
	mem   int64 // that its attempts have asked for

	// The lock of the slots guards these.
	waiting []*held
	offered []*held        // the calls at the Python runner, oldest first; the first may be running
	runner  *runner.Runner // nil unless calls are offered
	watch   *process.Watch // on which the goroutine waits; only the goroutine changes it

	// Only the goroutine uses these.
	current    *held // the attempt that next has returned last
	groupWatch *process.Watch
	commands   supervise.Commands
}

func (sl *slot) run() {
	if values := sl.slots.host.Values; sl.mem > 0 {
		values.Promise(sl.mem)
		defer values.Promise(-sl.mem)
	}
	for more := sl.next(); sl.current != nil; more = sl.next() {
		h, a := sl.current, &sl.current.attempt
		isCall := a.Step.Source == task.Calls
		if isCall || h.mpi != nil {
			sl.commands.ReleaseThread()
		}
		if isCall && h.mpi == nil {
			h.step.calls.Run(a, sl)
		} else {
			sl.Finish(a, sl.runGroup(h, more))
		}
	}
	sl.commands.ReleaseThread()
	if sl.groupWatch != nil {
		sl.groupWatch.Close()
	}
}

// next makes the first waiting attempt the current one, and reports whether more wait behind it.
// If none waits, it closes the slot.
func (sl *slot) next() (more bool) {
	s := sl.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(sl.waiting) > 0 && sl.waiting[0].returnable() && (s.host.Link.Lapsed() || s.host.Unkillable.InSlot(sl.id)) {
		s.giveBack(sl.waiting[0])
	}
	if len(sl.waiting) == 0 {
		sl.current, sl.watch = nil, nil
		delete(s.byID, sl.id)
		return false
	}
	h := sl.take()
	sl.current = h
	h.attempt.Began = time.Now()
	if h.attempt.Step.Silence > 0 && h.unwatch == nil {
		var ctx context.Context
		ctx, h.unwatch = context.WithCancel(context.Background())
		h.attempt.ResetSilence()
		go supervise.WatchSilence(ctx, &h.attempt)
	}
	return len(sl.waiting) > 0
}

// take needs the lock.
func (sl *slot) take() *held {
	h := sl.waiting[0]
	sl.waiting[0] = nil
	sl.waiting = sl.waiting[1:]
	h.taken = true
	return h
}

// runGroup runs a command, or this node's part of an MPI task, to its end.
func (sl *slot) runGroup(h *held, more bool) task.Ending {
	if sl.groupWatch == nil {
		watch, err := process.NewWatch()
		if err != nil {
			return h.attempt.NotStarted(err)
		}
		sl.groupWatch = watch
	}
	if sl.watch != sl.groupWatch {
		sl.slots.mu.Lock()
		sl.watch = sl.groupWatch
		sl.slots.mu.Unlock()
	}
	if h.mpi != nil {
		return h.mpi.Run(h.step.launch, sl.groupWatch)
	}
	l, ending := launch.Prepare(&h.attempt, h.step.launch)
	if ending != nil {
		return *ending
	}
	return l.Close(l.WithStdin(func() task.Ending { return sl.commands.Run(l, sl.groupWatch, more) }))
}

// wake makes the goroutine look at its attempts again. It needs the lock.
func (sl *slot) wake() {
	if sl.watch != nil {
		sl.watch.Wake()
	}
}

// Finish hands an attempt's report to the uplink. The attempt is the oldest offered call, or else the current attempt.
func (sl *slot) Finish(a *attempt.Attempt, ending task.Ending) {
	s, now := sl.slots, time.Now()
	report := a.Report(s.oomKills.Explain(ending), now)
	s.mu.Lock()
	defer s.mu.Unlock()
	h := sl.current
	if len(sl.offered) > 0 {
		h, sl.offered = sl.offered[0], sl.offered[1:]
	}
	h.finished = true
	s.lastBusy = now
	delay := commandsReportDelay
	if len(sl.waiting)+len(sl.offered) == 0 || report.Ending.Cause != task.Succeeded {
		delay = 0
	} else if a.Step.Source == task.Calls {
		delay = callsReportDelay
	}
	s.host.Link.Report(&a.Mail, report, a.LargeValues, delay)
	s.changed.Broadcast()
}

func (sl *slot) Attach(r *runner.Runner, watch *process.Watch, call *runner.Call) {
	sl.slots.mu.Lock()
	defer sl.slots.mu.Unlock()
	sl.runner, sl.watch = r, watch
	sl.offered = []*held{sl.current}
	r.Offer(call)
}

func (sl *slot) TopUp(offer func(next *attempt.Attempt, offered int) bool) (*attempt.Attempt, int) {
	sl.slots.mu.Lock()
	defer sl.slots.mu.Unlock()
	// Nothing is offered behind a call that must stop, because its runner is about to be killed.
	stopping := len(sl.offered) > 0 && sl.oldest().StopRequest() != nil
	for !stopping && len(sl.waiting) > 0 {
		next := &sl.waiting[0].attempt
		if next.StopRequest() != nil || !offer(next, len(sl.offered)) {
			break
		}
		sl.offered = append(sl.offered, sl.take())
	}
	if len(sl.offered) == 0 {
		sl.runner = nil
	}
	return sl.oldest(), len(sl.offered)
}

func (sl *slot) Oldest() *attempt.Attempt {
	sl.slots.mu.Lock()
	defer sl.slots.mu.Unlock()
	return sl.oldest()
}

// oldest needs the lock.
func (sl *slot) oldest() *attempt.Attempt {
	if len(sl.offered) == 0 {
		return nil
	}
	return &sl.offered[0].attempt
}

func (sl *slot) TakeBack(detach bool) {
	sl.slots.mu.Lock()
	defer sl.slots.mu.Unlock()
	sl.takeBack()
	if detach {
		sl.runner = nil
	}
}

// takeBack returns to the queue the calls that the runner has been offered and has not begun. It needs the lock,
// and another goroutine than the slot's must then wake the slot.
func (sl *slot) takeBack() {
	if sl.runner == nil || len(sl.offered) == 0 {
		return
	}
	ids := sl.runner.TakeBack()
	var back []*held
	sl.offered = slices.DeleteFunc(sl.offered, func(h *held) bool {
		if len(ids) == 0 || ids[0] != h.attempt.Attempt {
			return false
		}
		ids = ids[1:]
		h.taken = false
		back = append(back, h)
		return true
	})
	sl.waiting = append(back, sl.waiting...)
}
