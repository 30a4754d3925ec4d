package core

import (
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/cause"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// What becomes of a task is decided in two steps. Before the end of an attempt is recorded, [Attempts.judge] corrects
// the worker's account with what only the server knows. The reasons that it writes go into the history. When the
// record is applied, [phaseAfter] says whether the task is done, has failed, or runs again.

const (
	// maxUnsaved is how many consecutive attempts may ignore their checkpoint signal, beyond the task's retries.
	// A single such attempt proves little, because it may have started too late to have set its signal handler.
	maxUnsaved = 3
	// maxInterruptions is how many consecutive attempts may be cut off at no cost to the task. A task that ends its own
	// block, or that never gets the time it needs, would otherwise use node-hours without end.
	maxInterruptions = 20
)

// phaseAfter returns the phase of a task whose attempt has ended, and notes the setback if the task runs again.
func phaseAfter(a *attempt, r *ended, now task.Instant) phase {
	sl, step := a.slot, a.slot.firstStep()
	switch {
	case step.Actor:
		return phaseAfterActor(a, r, now)
	case step.Service:
		return phaseAfterService(a, r.Cause, now)
	case r.Cause == task.Succeeded:
		return done
	case a.Stopped:
		return stopped
	case r.Cause == task.OutOfSteps && a.usesSlurmStep():
		return ready // nothing of the task has run
	}
	setback := sl.job.setbackOf(a.Ordinal)
	if a.growsAfter(r.Cause) {
		return ready
	}
	var again bool
	switch r.Cause {
	case task.Interrupted, task.Stopped:
		setback.Interruptions++
		setback.MinTime = max(setback.MinTime, r.MinTime)
		again = !sl.runsOnce(step)
	case task.InputLost: // nothing has run, except perhaps the ranks on the task's other workers
		setback.Interruptions++
		again = len(sl.Shares) == 1 || !sl.runsOnce(step)
	case task.Checkpointed:
		setback.Unsaved, setback.Interruptions = 0, 0
		again = true
	case task.CheckpointFailed:
		setback.Unsaved++
		again = setback.Unsaved < maxUnsaved+step.Retries
	case task.OutlastsBlocks:
	case task.Lost:
		setback.Losses++
		setback.LostRetries = sl.lostRetries(step)
		again = setback.Losses <= setback.LostRetries
	default:
		setback.Failures++
		again = setback.Failures <= step.Retries
		if len(sl.Shares) == 1 {
			setback.Avoid, setback.avoidedSince, setback.avoidExpired = sl.Shares[0].Worker, now, false
		}
	}
	if again {
		return ready
	}
	return failed
}

// poolDecides reports whether the slot's pool says if a step's tasks run again, because the step does not say.
func (sl *slot) poolDecides(step *task.Step) bool { return sl.pool != nil && !step.OwnLostRetries }

func (sl *slot) lostRetries(step *task.Step) int {
	if sl.poolDecides(step) && sl.pool.LostRetries != nil {
		return *sl.pool.LostRetries
	}
	return step.LostRetries
}

// runsOnce reports whether a step's task must not start again, even after it was only interrupted.
func (sl *slot) runsOnce(step *task.Step) bool {
	return step.LostRetries == 0 || (sl.poolDecides(step) && sl.pool.FailInterrupted)
}

// judge corrects the ending of an attempt. If the end of a block has shown how much time the task needs at least,
// judge returns that time.
func (at *Attempts) judge(a *attempt, ending *task.Ending) (minTime time.Duration) {
	sl, step := a.slot, a.slot.firstStep()
	cutOff := ending.Cause == task.Interrupted || ending.Cause == task.Lost
	if cutOff && sl.End != 0 && ending.Ended >= sl.End.Add(-protocol.LeaveMargin) {
		minTime = at.judgeWalltime(a, ending)
	}
	earlier := sl.job.Setbacks[a.Ordinal]
	costsNothing := ending.Cause == task.Interrupted || ending.Cause == task.InputLost
	if costsNothing && earlier != nil && earlier.Interruptions >= maxInterruptions {
		ending.Cause = task.Lost
		ending.Reason += fmt.Sprintf("; %d attempts before it were cut off too, "+
			"so this one counts against --lost-retries", earlier.Interruptions)
	}
	switch {
	case a.Stopped || step.Actor:
	case ending.Cause == task.CheckpointFailed || ending.Cause == task.Checkpointed:
		noteCheckpoint(a, ending)
	case !sl.poolDecides(step):
	case ending.Cause == task.Interrupted && sl.pool.FailInterrupted,
		ending.Cause == task.Lost && sl.lostRetries(step) == 0:
		ending.Reason += "; pool " + sl.pool.Name + " does not run such a task again, unless it has --lost-retries"
	}
	if step.Actor {
		judgeActor(a, ending)
	} else if a.service() != nil {
		at.judgeService(a, ending)
	}
	return minTime
}

// judgeWalltime looks at an attempt that the end of its block cut off. That costs the task no retry, but shows that the
// task needs more time than it had. So each try gets more time, until the task is done or no block is long enough.
func (at *Attempts) judgeWalltime(a *attempt, ending *task.Ending) (minTime time.Duration) {
	sl, checkpoint := a.slot, a.slot.firstStep().Checkpoint
	ending.Cause, ending.Reason = task.Interrupted, "its block reached its walltime"
	// A report that comes long after the block's end does not say how long the task ran.
	if a.service() != nil || ending.Ended > sl.End.Add(protocol.LeaveMargin+protocol.SilenceTimeout) {
		return 0
	}
	if checkpoint.Signal != 0 { // the task ignored its signal, and would do so in block after block
		ending.Cause = task.CheckpointFailed
		ending.Reason = fmt.Sprintf("it was still running at its block's end, %s after its checkpoint signal",
			task.FormatDuration(checkpoint.Before))
		return 0
	}
	ran, life := sl.End.Since(ending.Started), sl.End.Since(sl.Joined)
	whole := wholeBlock(life)
	tenth := max(life/10, 1) // rounding to tenths of a block keeps the classes few
	if sl.pool == nil || (ran < tenth && ran < whole) {
		return 0
	}
	candidates := []time.Duration{min(((ran/tenth + 1) * tenth).Round(time.Second), whole), ran}
	if ran >= whole {
		candidates = []time.Duration{sl.pool.Walltime + time.Second}
	}
	needs := a.needs()
	for _, needs.MinTime = range candidates {
		if at.pools.Suppliers(needs).Obstacle == "" || at.ledger.Obstacle(needs) == "" {
			return needs.MinTime
		}
	}
	ending.Cause = task.OutlastsBlocks
	ending.Reason = fmt.Sprintf("it had a whole block of pool %s, and its walltime of %s was not enough; "+
		"use --checkpoint, or a longer walltime", sl.pool.Name, sl.pool.Walltime)
	return 0
}

// wholeBlock is as much of a block's life as a task can count on. It leaves out as much as start-ups differ by.
func wholeBlock(life time.Duration) time.Duration {
	return (life - min(max(life/50, protocol.LeaveMargin), life/4)).Truncate(time.Second)
}

// noteCheckpoint tells whoever follows the job that a task starts again after its checkpoint signal.
// If the task does not start again, noteCheckpoint adds the reason to the ending.
func noteCheckpoint(a *attempt, ending *task.Ending) {
	j, unsaved := a.slot.job, 1
	if earlier := j.Setbacks[a.Ordinal]; earlier != nil {
		unsaved += earlier.Unsaved
	}
	if ending.Cause == task.CheckpointFailed && unsaved >= maxUnsaved+a.slot.firstStep().Retries {
		ending.Reason += fmt.Sprintf("; %d attempts in a row have not saved and exited in time. "+
			"Have it do so at that signal, or send the signal earlier, "+
			"or if it saves on its own, give it --retries", unsaved)
		return
	}
	_, tries := j.pastOf(a.Ordinal)
	j.restarted = cause.Restarted{Task: j.taskRef(a.Ordinal), Attempts: tries + 1, Reason: ending.Reason}
}
