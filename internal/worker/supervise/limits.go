package supervise

import (
	"context"
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/peers"
)

// TermGrace is how long a task usually has between SIGTERM and SIGKILL.
const TermGrace = 2 * time.Second

// actorGrace is how long an actor has to save its state when its worker must leave. It leaves the worker a part of
// [uplink.LeaveTimeout] in which to report.
const actorGrace = 6 * time.Second

// Retired is the ending of a service whose job needs it no longer. The service may be about to save the job's results.
var Retired = task.Ending{Cause: task.Stopped, Reason: "its job's other tasks have ended"}

// CheckLimits applies an attempt's limits to its processes, for a [Group] and for a Python runner alike. It returns the
// ending that is due, if the attempt has been stopped or is past its limit on time or memory, and when to check again.
// It also sends the checkpoint signal once that is due. The time limit counts from began.
func CheckLimits(l *launch.Launch, began, now time.Time, members ...*Member) (due *task.Ending, next time.Time) {
	next = l.CheckpointDue()
	if !next.IsZero() && !now.Before(next) {
		l.SendCheckpoint(processesOf(members, false))
		next = time.Time{}
	}
	if limit := l.Attempt.Time; limit > 0 {
		next = Earliest(next, began.Add(limit))
	}
	if due := l.Attempt.DueEnding(began); due != nil {
		return due, next
	}
	for _, m := range members {
		if used := m.Process.PeakMem(); m.MemoryLimit > 0 && used > m.MemoryLimit {
			reason := fmt.Sprintf("%s used %s of memory, over its limit of %s",
				m.Name, task.FormatBytes(used), task.FormatBytes(m.MemoryLimit))
			return &task.Ending{Cause: task.OutOfMemory, Reason: reason}, next
		}
	}
	return nil, next
}

// Grace is how long an attempt that must end has until SIGKILL. Unless it is abandoned, it gets SIGTERM first.
func Grace(a *attempt.Attempt, ending task.Ending) time.Duration {
	switch {
	case a.Abandoned() || ending.Cause == task.OutOfMemory:
		return 0
	case ending.Reason == Retired.Reason:
		return protocol.RetireGrace
	case a.Step.Actor && a.Step.Resumes() && ending.Cause == task.Interrupted:
		return actorGrace
	case a.MPI != nil && ending.Cause == task.Stopped:
		return TermGrace / 2 // a rank on another node may have died, and the task must fail soon
	default:
		return TermGrace
	}
}

// Earliest returns the earliest of some times. A zero time stands for never.
func Earliest(times ...time.Time) (earliest time.Time) {
	for _, t := range times {
		if earliest.IsZero() || (!t.IsZero() && t.Before(earliest)) {
			earliest = t
		}
	}
	return earliest
}

// silenceNote is the lead's question how long a part has been silent, the part's answer, or the lead's verdict.
type silenceNote struct {
	For     time.Duration
	TooLong bool
}

// WatchSilence stops an attempt that has printed nothing, on any node, for longer than its limit. It must run until
// the attempt is acknowledged, because a part that has ended must still answer the lead, and a lead must still ask.
// Call [attempt.Attempt.ResetSilence] first.
func WatchSilence(ctx context.Context, a *attempt.Attempt) {
	if a.IsLead() {
		awaitSilence(ctx, a)
		a.Peers.Broadcast(ctx, a.Parts(), peers.Silence, silenceNote{TooLong: true})
	} else {
		answerLead(ctx, a)
	}
	if ctx.Err() != nil {
		return
	}
	reason := fmt.Sprintf("it printed nothing for %s, which is its --silence limit", a.Step.Silence)
	if a.Parts() > 1 {
		reason += "; if it runs on one node, `sortie doctor` tests the network"
	}
	a.Stop(task.Ending{Cause: task.Silent, ExitCode: program.CodeTimedOut, Reason: reason})
}

// awaitSilence returns when every part has been silent for too long, or when ctx ends.
func awaitSilence(ctx context.Context, a *attempt.Attempt) {
	limit := a.Step.Silence
	for silent := time.Duration(0); silent < limit && attempt.Sleep(ctx, limit-silent); {
		silent = a.SilentFor()
		if silent < limit {
			continue
		}
		a.Peers.Broadcast(ctx, a.Parts(), peers.Silence, silenceNote{})
		for range a.Parts() - 1 {
			answer, _, _ := peers.Receive[silenceNote](ctx, a.Peers, peers.Silence)
			silent = min(silent, answer.For)
		}
		silent = min(silent, a.SilentFor())
	}
}

// answerLead returns when the lead says that the silence has been too long, or when ctx ends.
func answerLead(ctx context.Context, a *attempt.Attempt) {
	for {
		note, _, ok := peers.Receive[silenceNote](ctx, a.Peers, peers.Silence)
		if !ok || note.TooLong {
			return
		}
		a.Peers.Send(ctx, peers.Lead, peers.Silence, silenceNote{For: a.SilentFor()})
	}
}
