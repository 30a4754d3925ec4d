package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/links"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// leaveTimeout is how long a worker that leaves waits for its attempts to be acknowledged.
const leaveTimeout = 8 * time.Second

// worker is a model of one worker process, around the real mailbox.
type worker struct {
	*world
	identity protocol.Identity
	mailbox  *mailbox.Mailbox
	store    *store
	link     *link   // nil while it is not connected
	parts    []*part // by rising id, until they are acknowledged
	// owed are the attempts that the core has given to this worker, and whose acknowledgement the worker has not seen.
	owed map[protocol.AttemptID]*attempt

	frozen, leaving, dead bool
	evacuated             bool     // the server has said that no value needs the worker
	backlog               []func() // what happened while the worker was frozen
}

// part is a worker's part of an attempt.
type part struct {
	*protocol.Assignment
	entry   mailbox.Entry
	printed printed
	started task.Instant
	ended   bool
	inputs  []*content
	lacking int            // counts the values that the part waits for
	claim   *creates.Claim // while the part holds its result
}

func (p *part) running() bool { return p.started != 0 && !p.ended }

func (p *part) waiting() bool { return p.started == 0 && !p.ended }

func (w *world) spawn(size placement.Size) {
	w.spawned++
	name := fmt.Sprint("node", w.spawned)
	identity := protocol.Identity{Token: name, Host: name, PID: w.spawned, Size: size}
	k := &worker{world: w, identity: identity, mailbox: mailbox.New(identity), owed: map[protocol.AttemptID]*attempt{}}
	k.store = &store{worker: k, copies: map[protocol.ValueID]*protocol.Copy{}, wants: map[protocol.ValueID]*fetch{}}
	w.workers = append(w.workers, k)
	k.redial()
}

// whenAwake runs an event in the worker, and then sends what the mailbox has for the server.
func (k *worker) whenAwake(happen func()) {
	switch {
	case k.dead:
	case k.frozen:
		k.backlog = append(k.backlog, happen)
	default:
		happen()
		for k.link != nil && k.link.outgoing.Take(nil) {
			_ = k.link.outgoing.Write(k.link.toServer) // a simulated write does not fail
		}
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
	k.link = &link{world: k.world, outgoing: k.mailbox.Connect(nil), worker: k, peer: k.server}
	k.link.Link = links.New(k.link)
}

// lose takes the end of a connection. It drops the attempts that have not started, so the next hello omits them.
func (k *worker) lose(l *link) {
	if k.link != l {
		return
	}
	k.link = nil
	k.mailbox.Disconnect()
	for _, p := range slices.Clone(k.parts) {
		if p.waiting() {
			k.drop(p)
		}
	}
	k.redial()
}

func (k *worker) find(id protocol.AttemptID) *part {
	if i := slices.IndexFunc(k.parts, func(p *part) bool { return p.Attempt == id }); i >= 0 {
		return k.parts[i]
	}
	return nil
}

func (k *worker) drop(p *part) {
	k.mailbox.Drop(&p.entry)
	k.parts = slices.DeleteFunc(k.parts, func(other *part) bool { return other == p })
}

// forget drops an attempt that the server has settled.
func (k *worker) forget(id protocol.AttemptID) {
	if p := k.find(id); p != nil {
		k.drop(p)
	}
	delete(k.owed, id)
}

func (k *worker) obey(order protocol.Order) {
	switch {
	case order.Start != nil:
		k.accept(order.Start)
	case order.Recall != nil:
		k.recall(order.Recall...)
	case order.Stop != 0:
		k.stop(k.find(order.Stop), task.Stopped)
	case order.Ack != 0:
		k.forget(order.Ack)
	case order.Welcome != nil:
		for _, id := range order.Welcome.Stale {
			k.tally["stale attempts"]++
			k.forget(id)
		}
	case order.Value != nil:
		k.store.obeyValue(order.Value)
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
	p.entry = mailbox.Entry{Held: p.Held, Output: &p.printed}
	k.mailbox.Hold(&p.entry)
	k.parts = append(k.parts, p)
	slices.SortFunc(k.parts, func(a, b *part) int { return cmp.Compare(a.Attempt, b.Attempt) })
	if k.leaving {
		k.stop(p, task.Interrupted)
	}
}

func (k *worker) recall(ids ...protocol.AttemptID) {
	for _, id := range ids {
		if p := k.find(id); p != nil && p.waiting() {
			k.tally["returned attempts"]++
			k.mailbox.GiveBack(&p.entry)
			k.forget(id)
		} else if p != nil {
			k.mailbox.Keep(id)
		}
	}
}

func (k *worker) stop(p *part, cause task.Cause) {
	switch {
	case p == nil || p.ended:
	case p.waiting() && p.MPI == nil:
		k.recall(p.Attempt)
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
		if p.ended || slices.Contains(busy, p.Slot) {
			continue
		}
		busy = append(busy, p.Slot)
		if p.waiting() {
			k.begin(p)
		}
	}
}

func (k *worker) begin(p *part) {
	p.started = k.now
	if p.Args != nil {
		k.gather(p)
	} else {
		k.run(p)
	}
}

func (k *worker) run(p *part) {
	k.checkStart(p)
	k.passOnInputs(p)
	j, cause := k.attempts[p.Attempt].job, task.Succeeded
	if k.chance(j.failureRate) {
		cause = task.Exited
	}
	if a := k.attempts[p.Attempt]; cause == task.Exited && a.mem > 0 && k.chance(0.7) {
		cause, a.outOfMemory = task.OutOfMemory, true
	}
	duration := k.within(j.duration)
	if k.chance(0.02) {
		duration += time.Second // this holds up the attempts that were sent ahead to the same slot
	}
	if p.Step.Service {
		duration, cause = k.serve(p, cause)
	}
	run := func() {
		k.printDuring(p, duration)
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
	// Chance alone seldom freezes a worker just before a claim, for so long that its attempt is given up.
	if !k.calm && !k.frozen && k.chance(0.01) {
		k.freeze(2 * protocol.SilenceTimeout)
	}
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
	var product protocol.Product
	if cause == task.Succeeded && p.Args != nil {
		product.Values = k.produce(p)
	}
	if cause == task.Succeeded {
		k.attempts[p.Attempt].partsLeft--
		p.printed = printed(len(fullOutput))
	}
	p.ended = true
	ending := task.Ending{Cause: cause, Started: cmp.Or(p.started, k.now), Ended: k.now}
	k.mailbox.Report(&p.entry, &protocol.Report{Attempt: p.Attempt, Ending: ending, Product: product}, nil)
}

func (k *worker) leave() {
	if k.leaving {
		return
	}
	k.leaving = true
	k.excuse()
	k.countAsLost()
	if !k.evacuated && k.chance(0.7) {
		k.store.saveKept()
	}
	k.mailbox.Leave()
	for _, p := range slices.Clone(k.parts) {
		k.stop(p, task.Interrupted)
	}
	k.after(leaveTimeout, k.exit)
	k.proceed()
}

// exit ends the process with its tasks. Another worker of the same size takes its place.
func (k *worker) exit() {
	if k.dead {
		return
	}
	k.dead = true
	k.countAsLost()
	k.excuse()
	k.link.cut()
	k.workers = slices.DeleteFunc(k.workers, func(other *worker) bool { return other == k })
	k.spawn(k.identity.Size)
}
