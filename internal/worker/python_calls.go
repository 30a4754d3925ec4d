package worker

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

const (
	// maxOffered is how many calls wait at a runner, so that it never waits for the worker to wake.
	maxOffered = 256
	// Waking for each result costs more than a short call does. So the worker naps through half of
	// the work that a runner has, as long as the results stay well within their pipe.
	longestNap, napBytes = 32 * time.Millisecond, 16 << 10
)

// feed is a stretch of calls of one step on one runner. The first is prepared in full, and
// those that need no preparing are offered behind it.
type feed struct {
	*slot
	runner  *callRunner
	first   *launch
	details []byte // of a call that needs no preparing

	current *launch   // of the oldest offered call
	since   time.Time // when the call before it ended
	target  *attempt  // for which the runner is being killed
	verdict task.Ending
	killAt  time.Time
	killed  time.Time // when it was sent SIGKILL

	typical time.Duration // of the calls that the last look found, or 0 if it is no time for a nap
	napping bool          // results do not wake the worker
}

// runCalls runs a Python call, and as many of those behind it as can follow directly.
func (sl *slot) runCalls(a *attempt) {
	w := sl.worker
	if a.job.records.Overfull() {
		w.awaitRecordsRead(a)
		a.began = time.Now()
	}
	l, ending := w.prepare(a)
	if ending != nil {
		w.finish(a, *ending)
		return
	}
	ctx, cancel := w.context(a)
	details, err := w.details(ctx, l)
	cancel()
	f := &feed{slot: sl, first: l, current: l}
	if err == nil {
		f.runner, err = w.runnerFor(l)
	}
	if err != nil {
		w.finish(a, l.close(w.notStarted(program.CodeOtherFault, err)))
		return
	}
	f.runner.pinFunction(details.Function)
	f.details = runner.Details{Function: details.Function, Time: details.Time, End: details.End}.Encode()
	f.since = time.Now()
	f.runner.Process.LimitMemory(a.Share.Mem)
	w.mu.Lock()
	sl.python, sl.watch, sl.offered = f.runner, f.runner.watch, []*attempt{a}
	f.runner.Offer(a.call(details.Encode()))
	w.mu.Unlock()

	alive := f.run()
	if alive && a.job.mayTake(f.runner, 0) {
		f.runner.Process.LimitMemory(0)
		a.job.shelve(f.runner, cmp.Or((w.node.Size.MaxProcesses+1)/2, 2*w.node.Size.CPUs))
	} else {
		f.runner.close()
	}
	if f.current != nil { // it was taken back after all
		f.current.close(task.Ending{Cause: task.Stopped})
	}
}

// run returns when no offered call is left, and reports whether the runner is still of use.
func (f *feed) run() (alive bool) {
	for {
		head, stop, offered := f.offer()
		nap := napFor(time.Duration(offered-1) * f.typical)
		f.setNapping(nap > 0)
		if head == nil && f.target == nil {
			return true
		}
		until := f.enforce(head, stop)
		if f.napping {
			until = earliest(until, time.Now().Add(nap).Truncate(nap)) // so that slots wake together
		}
		ready := f.runner.watch.Wait(until)
		exit := f.runner.Process.Exit()
		// Results come first: the runner does not report a call while its output is unread, so
		// output that was ready before them belongs to the oldest call that is left.
		f.collect()
		for stream, pipe := range f.runner.pipes {
			if exit != nil || slices.Contains(ready, pipe) {
				f.readOutput(stream, pipe)
			}
		}
		if exit == nil && !f.killed.IsZero() && time.Since(f.killed) >= killTimeout {
			exit = &process.Exit{Code: 128 + int(syscall.SIGKILL), Signal: syscall.SIGKILL}
		}
		if exit != nil {
			f.mourn(exit)
			return false
		}
	}
}

// napFor gives a power of two of milliseconds, or 0.
func napFor(work time.Duration) time.Duration {
	for nap := longestNap; nap >= time.Millisecond; nap /= 2 {
		if 2*nap <= work {
			return nap
		}
	}
	return 0
}

func (f *feed) setNapping(napping bool) {
	if napping && !f.napping {
		f.runner.watch.Remove(f.runner.Results)
	} else if !napping && f.napping && f.runner.watch.Add(f.runner.Results) != nil {
		f.runner.Process.Kill() // it would never be heard again
	}
	f.napping = napping
}

// offer tops up the runner's queue, and returns its oldest call, any request to stop that, and its length.
// With none, the feed is over.
func (f *feed) offer() (head *attempt, stop *task.Ending, length int) {
	f.worker.mu.Lock()
	defer f.worker.mu.Unlock()
	if len(f.offered) == 0 {
		f.since = time.Now() // the runner has been idle since its last call
	}
	for len(f.waiting) > 0 && len(f.offered) < maxOffered && f.target == nil && f.first.job.mayTake(f.runner, len(f.offered)) {
		a := f.waiting[0]
		plain := a.step == f.first.step && a.step.Checkpoint.Signal == 0 && a.step.Silence == 0 && !a.step.ownFiles && a.Args.Blob == "" && a.Args.Parts == nil && a.Inputs == nil && a.Fault == "" && a.Time == f.first.Time
		if !plain || f.runner.records.Overfull() || a.stop != nil || (len(f.offered) > 0 && f.offered[0].stop != nil) || !f.runner.Offer(a.call(f.details)) {
			break
		}
		f.offered = append(f.offered, f.take())
	}
	if len(f.offered) == 0 {
		f.python = nil
		return nil, nil, 0
	}
	return f.offered[0], f.offered[0].stop, len(f.offered)
}

// head returns the launch of the oldest offered call, or nil.
func (f *feed) head() *launch {
	var a *attempt
	f.worker.mu.Lock()
	if len(f.offered) > 0 {
		a = f.offered[0]
	}
	f.worker.mu.Unlock()
	if a == nil {
		return nil
	}
	if f.current == nil || f.current.attempt != a {
		if f.current != nil {
			f.current.close(task.Ending{Cause: task.Stopped})
		}
		f.current = &launch{attempt: a, worker: f.worker, cwd: f.first.cwd}
	}
	return f.current
}

// finish believes the time that a runner gives only if it can be true. A call may fake the clock,
// and the next one's time limit counts from here.
func (f *feed) finish(l *launch, ending task.Ending, ended time.Time) {
	now := time.Now()
	l.began, f.since, f.current = f.since, now, nil
	if ended.After(l.began) && ended.Before(now) {
		f.since = now.Add(ended.Sub(now)) // on the monotonic clock
	}
	l.ended = f.since
	f.worker.finish(l.attempt, l.close(ending))
}

func (f *feed) collect() {
	results, closed := f.runner.Collect()
	if closed {
		f.runner.watch.Remove(f.runner.Results)
		f.runner.Process.Kill() // it is dying, or can never answer again
	}
	if len(results) > 0 {
		f.drainRecords()
	}
	began, size := f.since, 0
	for i := range results {
		result, l := &results[i], f.head()
		if l == nil || l.Attempt != result.Attempt {
			f.runner.Process.Kill() // the call wrote to a descriptor that was not its own
			return
		}
		f.runner.calls++
		ending := task.Ending{CPUTime: result.CPUTime, PeakMem: result.PeakMem}
		if result.Raised {
			ending.Cause, ending.ExitCode, ending.Reason = task.Raised, program.CodeOtherFault, "it raised "+result.Summary
		}
		if f.worker.lostFiles(result) {
			ending, f.runner.spent = withUse(f.worker.purged(), ending), true
		}
		l.began = f.since
		if f.target == l.attempt { // it may have caught SIGTERM, and returned early
			ending = withUse(f.verdict, ending)
		}
		ending = f.worker.unlessCutShort(l.attempt, ending)
		if ending.Cause == task.Succeeded || ending.Cause == task.Raised {
			f.worker.keep(l.attempt, result, 0)
		} else if result.File != "" {
			l.litter = append(l.litter, result.File)
		}
		f.finish(l, ending, result.Ended)
		size += len(result.Value)
	}
	if f.typical = 0; len(results) > 0 && size < napBytes {
		f.typical = f.since.Sub(began) / time.Duration(len(results))
	}
}

func (f *feed) readOutput(stream, pipe int) {
	open := process.ReadSome(pipe, func(data []byte) {
		if l := f.head(); l != nil {
			f.worker.print(l, stream, data)
		}
	})
	if !open {
		f.runner.watch.Remove(pipe)
	}
}

// enforce ends the runner if its call must end, and returns when to look again.
func (f *feed) enforce(head *attempt, stop *task.Ending) (next time.Time) {
	p := f.runner.Process
	if f.target != nil {
		if time.Now().Before(f.killAt) {
			return f.killAt
		}
		p.Kill()
		f.killed = cmp.Or(f.killed, time.Now())
		return f.killed.Add(killTimeout)
	}
	if head.Time > 0 {
		next = f.since.Add(head.Time)
	}
	grace := termGrace
	switch {
	case stop != nil:
		f.verdict, grace = *stop, graceFor(*stop)
	case head.Share.Mem > 0 && p.PeakMem() > head.Share.Mem:
		f.verdict, grace = outOfMemory("it", p.PeakMem(), head.Share.Mem), 0
	case head.Time > 0 && !time.Now().Before(next):
		f.verdict = timedOut(head.Time)
	default:
		return earliest(next, f.worker.warn(f.first, p)) // a call with a checkpoint is never offered behind another
	}
	f.worker.mu.Lock()
	f.takeBack()
	f.worker.mu.Unlock()
	// The call may have ended just now, and then the one that runs is innocent.
	if f.collect(); f.head() == nil || f.head().attempt != head {
		return time.Now()
	}
	f.target, f.killAt = head, time.Now()
	if !f.worker.isGivenUp(head) {
		f.killAt = f.killAt.Add(grace)
		process.Terminate(p)
	}
	return f.killAt
}

// mourn fails the call that the runner died in. Those behind it go to a new runner.
func (f *feed) mourn(exit *process.Exit) {
	process.Release(true, f.runner.Process)
	last := cmp.Or(f.head(), f.first)
	f.worker.awaitKilled(cmp.Or(f.target, last.attempt), cmp.Or(f.killed, time.Now()).Add(killTimeout), f.runner.Process)
	f.drainRecords()
	f.worker.mu.Lock()
	f.takeBack()
	f.python = nil
	f.worker.mu.Unlock()
	for l := f.head(); l != nil; l = f.head() {
		ending := exited("its Python process", exit)
		switch {
		case f.target == l.attempt:
			ending.Cause, ending.Reason = f.verdict.Cause, f.verdict.Reason
			ending.ExitCode = cmp.Or(f.verdict.ExitCode, ending.ExitCode)
		case f.target != nil:
			ending.Cause, ending.Reason = task.Interrupted, "its Python process was ended because of the call before it"
		}
		ending.PeakMem = max(exit.PeakMem, f.runner.Process.PeakMem())
		f.finish(l, f.worker.excuse(l.attempt, ending), time.Now())
	}
}
