package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/creates"
)

const leavePatience = 8 * time.Second

// worker is one worker process.
type worker struct {
	*world
	identity protocol.Identity
	link     *link
	dials    uint64
	parts    []*part // by rising id, until they are acknowledged
	// owed are the attempts that were meant for it, whose acknowledgement it has not seen.
	owed map[protocol.AttemptID]*attempt

	frozen, leaving, dead bool
	backlog               []func() // what happened while it was frozen
}

// part is a worker's part of an attempt.
type part struct {
	*protocol.Assignment
	started task.Instant
	report  *protocol.Report
	ready   *protocol.Ready
	claim   *creates.Claim // while it holds its result
}

func (p *part) running() bool { return p.started != 0 && p.report == nil }

func (p *part) waiting() bool { return p.started == 0 && p.report == nil }

func (w *world) spawn(size placement.Size) {
	w.spawned++
	name := fmt.Sprint("node", w.spawned)
	k := &worker{world: w, identity: protocol.Identity{Token: name, Host: name, PID: w.spawned, Size: size}, owed: map[protocol.AttemptID]*attempt{}}
	w.workers = append(w.workers, k)
	k.redial()
}

func (k *worker) whenAwake(happen func()) {
	switch {
	case k.dead:
	case k.frozen:
		k.backlog = append(k.backlog, happen)
	default:
		happen()
	}
}

func (k *worker) freeze(duration time.Duration) {
	k.frozen = true
	k.after(duration, func() {
		backlog := k.backlog
		k.frozen, k.backlog = false, nil
		for _, happen := range backlog {
			k.whenAwake(happen)
		}
	})
}

func (k *worker) redial() { k.after(k.within(k.pace/4), func() { k.whenAwake(k.dial) }) }

func (k *worker) dial() {
	if k.server == nil {
		k.redial()
		return
	}
	l := &link{world: k.world, worker: k, peer: k.server}
	k.link = l
	k.dials++
	hello, leaving := &protocol.Hello{Identity: k.identity, Dial: k.dials}, k.leaving
	for _, p := range k.parts {
		hello.Held = append(hello.Held, p.Held)
	}
	l.toServer(func(state *core.State) {
		l.peer.greet(l, hello)
		if leaving && l.id != 0 {
			state.Workers.Leaving(l.id)
		}
	})
	for _, p := range k.parts {
		if p.report != nil {
			k.sendReport(p.report)
		} else if p.ready != nil {
			k.sendReady(p)
		}
	}
}

func (k *worker) lose(l *link) {
	if k.link == l {
		k.link = nil
		k.parts = slices.DeleteFunc(k.parts, (*part).waiting)
		k.redial()
	}
}

func (k *worker) send(message func(*core.State, placement.WorkerID)) {
	if l := k.link; l != nil {
		l.toServer(func(state *core.State) { message(state, l.id) })
	}
}

func (k *worker) sendReport(report *protocol.Report) {
	for again := true; again; again = k.chance(0.03) {
		k.send(func(state *core.State, id placement.WorkerID) { state.Attempts.Report(id, report) })
	}
}

func (k *worker) find(id protocol.AttemptID) *part {
	if i := slices.IndexFunc(k.parts, func(p *part) bool { return p.Attempt == id }); i >= 0 {
		return k.parts[i]
	}
	return nil
}

func (k *worker) forget(id protocol.AttemptID) {
	k.parts = slices.DeleteFunc(k.parts, func(p *part) bool { return p.Attempt == id })
	delete(k.owed, id)
}

func (k *worker) obey(order protocol.Order) {
	switch {
	case order.Start != nil:
		k.accept(order.Start)
	case order.Recall != nil:
		k.recall(order.Recall)
	case order.Stop != 0:
		k.stop(k.find(order.Stop), task.Stopped)
	case order.Ack != 0:
		k.forget(order.Ack)
	case order.Welcome != nil:
		for _, id := range order.Welcome.Stale {
			k.tally["stale attempts"]++
			k.forget(id)
		}
	case order.Leave:
		k.leave()
	}
	k.proceed()
}

func (k *worker) accept(assignment *protocol.Assignment) {
	if k.find(assignment.Attempt) != nil {
		return
	}
	p := &part{Assignment: assignment}
	k.parts = append(k.parts, p)
	slices.SortFunc(k.parts, func(a, b *part) int { return cmp.Compare(a.Attempt, b.Attempt) })
	if k.leaving {
		k.stop(p, task.Interrupted)
	}
}

func (k *worker) recall(ids []protocol.AttemptID) {
	answer := &protocol.Recalled{}
	for _, id := range ids {
		if p := k.find(id); p != nil && p.waiting() {
			k.tally["returned attempts"]++
			k.forget(id)
			answer.Returned = append(answer.Returned, id)
		} else if p != nil {
			answer.Kept = append(answer.Kept, id)
		}
	}
	k.send(func(state *core.State, id placement.WorkerID) { state.Attempts.Recalled(id, answer) })
}

func (k *worker) stop(p *part, cause task.Cause) {
	switch {
	case p == nil || p.report != nil:
	case p.waiting() && p.MPI == nil:
		k.recall([]protocol.AttemptID{p.Attempt})
	default:
		k.finish(p, cause)
	}
}

// proceed starts the next attempt of each idle slot, or exits if the worker has done leaving.
func (k *worker) proceed() {
	if k.leaving && len(k.parts) == 0 && !k.dead {
		k.after(2*latency, k.exit)
	}
	var busy []protocol.AttemptID
	for _, p := range k.parts {
		if p.report != nil || slices.Contains(busy, p.Slot) {
			continue
		}
		if busy = append(busy, p.Slot); p.waiting() {
			k.begin(p)
		}
	}
}

func (k *worker) begin(p *part) {
	p.started = k.now
	k.checkStart(p)
	j, cause := k.attempts[p.Attempt].job, task.Succeeded
	if k.chance(j.failureRate) {
		cause = task.Exited
	}
	duration := k.within(j.duration)
	if k.chance(0.02) {
		duration += time.Second // stalls whatever was sent ahead
	}
	if p.Step.Service {
		duration, cause = k.serve(p, cause)
	}
	run := func() {
		if p.claim != nil {
			k.write(p, duration, cause)
		}
		k.whileRunning(p, duration, func() {
			k.finish(p, cause)
			k.proceed()
		})
	}
	if p.Step.Creates == nil || p.MPI != nil {
		run()
		return
	}
	k.attempts[p.Attempt].creates = true
	k.whileRunning(p, 1, func() { k.claimThen(p, run) })
}

func (k *worker) whileRunning(p *part, delay time.Duration, happen func()) {
	k.after(delay, func() {
		k.whenAwake(func() {
			if k.find(p.Attempt) == p && p.running() {
				happen()
			}
		})
	})
}

func (k *worker) finish(p *part, cause task.Cause) {
	if p.claim != nil {
		cause = k.conclude(p, cause)
	}
	if cause == task.Succeeded {
		k.attempts[p.Attempt].partsLeft--
	}
	p.report = &protocol.Report{Attempt: p.Attempt, Ending: task.Ending{Cause: cause, Started: cmp.Or(p.started, k.now), Ended: k.now}}
	k.sendReport(p.report)
}

func (k *worker) leave() {
	if k.leaving {
		return
	}
	k.leaving = true
	k.excuse()
	k.send(func(state *core.State, id placement.WorkerID) { state.Workers.Leaving(id) })
	for _, p := range slices.Clone(k.parts) {
		k.stop(p, task.Interrupted)
	}
	k.after(leavePatience, k.exit)
	k.proceed()
}

// exit ends the process with its tasks. Another of the same size takes its place.
func (k *worker) exit() {
	if k.dead {
		return
	}
	k.dead = true
	k.excuse()
	if k.link != nil {
		k.link.cut()
	}
	k.workers = slices.DeleteFunc(k.workers, func(other *worker) bool { return other == k })
	k.spawn(k.identity.Size)
}
