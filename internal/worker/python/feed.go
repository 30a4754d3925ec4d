package python

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
	"github.com/sortie-hpc/sortie/internal/worker/supervise"
)

const (
	// maxOffered is how many calls may wait at a runner, so that the runner never waits for the worker to wake.
	maxOffered = 256
	// To wake for each result costs more than a short call does. So the worker sleeps through half of the work that
	// a runner has, for up to longestSleep, as long as each batch of results is under sleepBytes and so fits its pipe.
	longestSleep = 32 * time.Millisecond
	sleepBytes   = 16 << 10
)

// Slot is the queue from which calls come. A call is offered from the moment that it is put into a runner's socket.
// Until the runner reads the call from there, the slot may take it back at any time, for example for a recall.
type Slot interface {
	// Attach offers the slot's current attempt to a runner. From then on the slot wakes the watch at each change.
	Attach(r *runner.Runner, watch *process.Watch, call *runner.Call)
	// TopUp passes waiting attempts to offer, with the count of those that are offered, until offer refuses one.
	// It returns the oldest offered attempt and their count. With none, the runner is no longer attached.
	TopUp(offer func(next *attempt.Attempt, offered int) bool) (oldest *attempt.Attempt, offered int)
	// Oldest returns the oldest offered attempt, or nil.
	Oldest() *attempt.Attempt
	// TakeBack returns to the queue the calls that the runner has not begun. With detach, the runner is then let go.
	TakeBack(detach bool)
	// Finish reports how an attempt has ended.
	Finish(*attempt.Attempt, task.Ending)
}

// feed is a series of calls of one step on one runner. The first call is prepared in full, and calls that need no
// preparing are offered behind it.
type feed struct {
	calls   *Calls
	slot    Slot
	runner  *warmRunner
	member  supervise.Member // the runner, as the limits see it
	first   *launch.Launch
	details []byte // of a call that needs no preparing

	// These describe the first call, and are cleared when it ends.
	taken   *valueInRunner // the input that it takes from the runner, if any
	mayKeep bool           // its value may stay in the runner

	current *launch.Launch // of the oldest offered call
	since   time.Time      // when that call began, which is when the call before it ended

	// These are set once the runner must die.
	target  *attempt.Attempt // the call that is the reason
	verdict task.Ending
	killAt  time.Time
	killed  time.Time // when the runner was sent SIGKILL

	typical  time.Duration // of the calls in the last batch of results, or 0 if the worker must not sleep
	sleeping bool          // results do not wake the worker
	expected bool          // other slots wait for the runner; see [idleRunners]
}

// Run runs a call, and as many of the calls behind it in its slot as can follow directly.
func (c *Calls) Run(a *attempt.Attempt, slot Slot) {
	if c.pool.Records.Overfull() {
		c.pool.Records.AwaitRoom(a.Context())
		a.Began = time.Now()
	}
	l, ending := launch.Prepare(a, c.step)
	if ending != nil {
		slot.Finish(a, *ending)
		return
	}
	r, details, err := c.prepare(l)
	if err != nil {
		failure := a.NotStarted(err)
		failure.ExitCode = program.CodeOtherFault // a shell's codes mean nothing for a call
		slot.Finish(a, l.Close(failure))
		return
	}
	r.pinFunction(l.Pins.Share(details.Function))
	r.Process.LimitMemory(a.Share.Mem)
	r.spent = r.spent || l.InFreshFolder()
	f := &feed{calls: c, slot: slot, runner: r, first: l, current: l, since: time.Now()}
	f.member = supervise.Member{Name: "it", Process: r.Process}
	f.details = runner.Details{Function: details.Function, Time: details.Time, End: details.End}.Encode()
	f.taken, r.kept = r.kept, nil
	details.Keep = r.mayKeep(a)
	f.mayKeep = details.Keep
	slot.Attach(r.Runner, r.watch, callOf(a, details.Encode()))

	alive := f.run()
	if f.taken != nil { // the call was taken back before it began
		r.kept = f.taken
		r.kept.GiveBack()
	}
	if alive && r.mayTake(0) {
		r.Process.LimitMemory(0)
		c.pool.idle.put(r)
	} else {
		f.setExpected(false)
		r.close()
	}
	f.dropCurrent()
}

// run returns when no offered call is left, and reports whether the runner is still of use.
func (f *feed) run() (alive bool) {
	offer := f.offer
	for {
		oldest, offered := f.slot.TopUp(offer)
		sleep := sleepFor(time.Duration(offered-1) * f.typical)
		f.setSleeping(sleep > 0)
		if oldest == nil && f.target == nil {
			return true
		}
		f.setExpected(false)
		until := f.enforce(oldest)
		if f.sleeping {
			until = supervise.Earliest(until, time.Now().Add(sleep).Truncate(sleep)) // so that all slots wake together
		}
		ready := f.runner.watch.Wait(until)
		exit := f.runner.Process.Exit()
		// Results are read first. The runner does not report a call while the call's output is unread, so output that
		// was ready before the results belongs to the oldest call that is left.
		f.collect()
		for stream, pipe := range f.runner.pipes {
			if exit != nil || slices.Contains(ready, pipe) {
				f.readOutput(stream, pipe)
			}
		}
		if exit == nil && !f.killed.IsZero() && time.Since(f.killed) >= attempt.KillTimeout {
			exit = &process.Exit{Code: 128 + int(syscall.SIGKILL), Signal: syscall.SIGKILL}
		}
		if exit != nil {
			f.setExpected(false)
			f.handleExit(exit)
			return false
		}
	}
}

// sleepFor returns the longest sleep that is at most half of some work, as a power of two of milliseconds, or 0.
func sleepFor(work time.Duration) time.Duration {
	for sleep := longestSleep; sleep >= time.Millisecond; sleep /= 2 {
		if 2*sleep <= work {
			return sleep
		}
	}
	return 0
}

func (f *feed) setSleeping(sleeping bool) {
	if sleeping == f.sleeping {
		return
	}
	f.sleeping = sleeping
	if r := f.runner; sleeping {
		r.watch.Remove(r.Results)
	} else if err := r.watch.Add(r.Results); err != nil {
		r.Process.Kill() // the runner would never be heard again
	}
}

func (f *feed) setExpected(expected bool) {
	if expected == f.expected {
		return
	}
	f.expected = expected
	if expected {
		f.calls.pool.idle.expect(f.runner)
	} else {
		f.calls.pool.idle.stopExpecting(f.runner)
	}
}

// offer puts a call into the runner's socket, if the call can follow those that are there.
func (f *feed) offer(a *attempt.Attempt, offered int) bool {
	if offered == 0 {
		f.since = time.Now() // the runner has been idle since its last call
	}
	if f.taken != nil || f.mayKeep || f.runner.kept != nil {
		return false // a runner that keeps a value must get only the call that takes it
	}
	first := f.first.Attempt
	alike := f.calls.queueable && a.Step == first.Step && a.Time == first.Time && a.Fault == "" && a.FirstBegan == 0
	inline := alike && a.Args.Blob == "" && a.Args.Parts == nil && a.Inputs == nil
	room := offered < maxOffered && f.target == nil && f.runner.mayTake(offered) && !f.runner.records.Overfull()
	return inline && room && f.runner.Offer(callOf(a, f.details))
}

// launchOf returns the launch of the oldest offered call, or nil if no call is offered.
func (f *feed) launchOf(oldest *attempt.Attempt) *launch.Launch {
	if oldest == nil {
		return nil
	}
	if f.current == nil || f.current.Attempt != oldest {
		f.dropCurrent()
		f.current = launch.Plain(oldest, f.calls.step)
	}
	return f.current
}

// dropCurrent closes the launch of a call that was taken back from the runner.
func (f *feed) dropCurrent() {
	if f.current != nil {
		f.current.Close(task.Ending{Cause: task.Stopped})
	}
}

// finish reports the current call. It believes the time that the runner gives only if that time can be true, because
// a call may fake the clock, and the next call's time limit counts from here.
func (f *feed) finish(ending task.Ending, ended time.Time) {
	l, now := f.current, time.Now()
	f.current = nil
	if f.taken != nil {
		f.taken.UsedUp()
		f.taken.unlist()
	}
	f.taken, f.mayKeep = nil, false
	l.Attempt.Began = f.since
	f.since = now
	if ended.After(l.Attempt.Began) && ended.Before(now) {
		f.since = now.Add(ended.Sub(now)) // the same moment, on the monotonic clock
	}
	l.Attempt.Ended = f.since
	ending = l.Close(ending)
	f.setExpected(true)
	f.slot.Finish(l.Attempt, ending)
}

// collect finishes the calls whose results have arrived.
func (f *feed) collect() {
	r := f.runner
	results, closed := r.Collect()
	if closed {
		r.watch.Remove(r.Results)
		r.Process.Kill() // the runner is dying, or can never answer again
	}
	if len(results) > 0 {
		f.drainRecords()
	}
	began, size := f.since, 0
	for i := range results {
		result := &results[i]
		l := f.launchOf(f.slot.Oldest())
		if l == nil || l.Attempt.Attempt != result.Attempt {
			r.Process.Kill() // a call has written to a descriptor that was not its own
			return
		}
		size += len(result.Value) + int(result.Size)
		if result.WantsFile {
			r.file.provide(l, r.Runner, result.Size)
			continue
		}
		r.answered++
		f.finish(f.judge(l.Attempt, result), result.Ended)
	}
	f.typical = 0
	if len(results) > 0 && size < sleepBytes {
		f.typical = f.since.Sub(began) / time.Duration(len(results))
	}
}

// judge says how a call with some result has ended, and keeps the call's value if that counts.
func (f *feed) judge(a *attempt.Attempt, result *runner.Result) task.Ending {
	ending := task.Ending{CPUTime: result.CPUTime, PeakMem: result.PeakMem}
	if lost := purged(a.Host, result); lost != nil {
		ending = attempt.WithUse(*lost, ending)
		f.runner.spent = true
	} else if result.Raised {
		ending.Cause, ending.Reason = task.Raised, "it raised "+result.Summary
		ending.ExitCode = program.CodeOtherFault
	}
	if a.Step.Actor {
		ending = f.judgeActor(ending)
	} else if f.target == a { // the call may have caught SIGTERM, and returned early
		ending = attempt.WithUse(f.verdict, ending)
	}
	a.Began, a.Product.OtherFiles = f.since, result.OtherFiles
	ending = a.UnlessCutShort(ending)
	counts := ending.Cause == task.Succeeded || ending.Cause == task.Raised || ending.Cause == task.Checkpointed
	switch {
	case counts && result.Kept:
		f.calls.pool.keep(a, f.runner, result.Size)
	case counts:
		f.runner.file.keep(a, 0, result)
	case result.Kept:
		f.runner.DiscardKept()
	default:
		f.runner.file.drop(a, result)
	}
	return ending
}

// judgeActor lets an actor's own result stand when its worker is leaving, because the result may be its saved state.
// The runner goes with the actor, so that all which the actor held is free again.
func (f *feed) judgeActor(ending task.Ending) task.Ending {
	f.runner.spent, f.killAt = true, time.Now()
	if f.target != nil && f.verdict.Cause != task.Interrupted {
		return attempt.WithUse(f.verdict, ending)
	}
	return f.current.Actor.Returned(ending)
}

// drainRecords takes what the runner has logged so far, which must be sent before the reports of its calls.
// Those records cannot wait for a script that is behind, so the calls that have not begun wait instead.
func (f *feed) drainRecords() {
	f.runner.records.Drain(f.runner.Runner)
	if f.runner.records.Overfull() {
		f.slot.TakeBack(false)
	}
}

func (f *feed) readOutput(stream, pipe int) {
	open := process.ReadSome(pipe, func(data []byte) {
		if l := f.launchOf(f.slot.Oldest()); l != nil {
			l.Output.Print(stream, data)
		}
	})
	if !open {
		f.runner.watch.Remove(pipe)
	}
}

// enforce ends the runner if its oldest call must end, and returns when to look again.
func (f *feed) enforce(oldest *attempt.Attempt) time.Time {
	p, now := f.runner.Process, time.Now()
	if f.target != nil {
		if now.Before(f.killAt) {
			return f.killAt
		}
		p.Kill()
		f.killed = cmp.Or(f.killed, now)
		return f.killed.Add(attempt.KillTimeout)
	}
	f.member.MemoryLimit = oldest.Share.Mem
	due, next := supervise.CheckLimits(f.launchOf(oldest), f.runner.file.limitFrom(f.since, now), now, &f.member)
	if due == nil {
		return next
	}
	// The call may have ended just now. The runner is then running another call, which must not be ended for it.
	f.slot.TakeBack(false)
	f.collect()
	if f.slot.Oldest() != oldest {
		return now
	}
	f.target, f.verdict = oldest, *due
	f.killAt = time.Now().Add(supervise.Grace(oldest, *due))
	if !oldest.Abandoned() {
		process.Terminate(p)
	}
	return f.killAt
}

// handleExit fails the call in which the runner died. The calls behind it go back to the slot, for a new runner.
func (f *feed) handleExit(exit *process.Exit) {
	p := f.runner.Process
	process.Release(true, p)
	owner := cmp.Or(f.target, f.slot.Oldest(), f.first.Attempt)
	owner.AwaitKilled(cmp.Or(f.killed, time.Now()).Add(attempt.KillTimeout), p)
	f.drainRecords()
	f.slot.TakeBack(true)
	for f.launchOf(f.slot.Oldest()) != nil {
		a := f.current.Attempt
		ending := attempt.Exited("its Python process", exit)
		switch {
		case f.target == a:
			ending.Cause, ending.Reason = f.verdict.Cause, f.verdict.Reason
			ending.ExitCode = cmp.Or(f.verdict.ExitCode, ending.ExitCode)
		case f.target != nil:
			ending.Cause, ending.Reason = task.Interrupted, "its Python process was ended because of the call before it"
		}
		ending.PeakMem = max(exit.PeakMem, p.PeakMem())
		f.finish(a.UnlessInterrupted(ending), time.Now())
	}
}
