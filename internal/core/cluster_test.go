package core_test

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

const zero = task.Instant(time.Hour)

// cluster is a core with an instant journal and workers that obey at once. It keeps a transcript,
// in which "1.0 starts on a" means task 0 of job 1 and the worker named a.
type cluster struct {
	*core.State
	t        *testing.T
	now      task.Instant
	lastTick task.Instant
	epoch    uint32
	journal  []core.Record
	pasts    protocol.Ref
	clients  int
	workers  []*worker
	// behave says how an attempt goes. Without it, attempts run until the test ends them.
	behave     func(id task.ID, host string) (time.Duration, task.Cause)
	transcript []string
	onValue    func(*worker, *protocol.ValueOrder) // nil in the tests that have no large values
	started    map[task.ID]time.Duration           // when each task last started
}

type worker struct {
	protocol.Identity
	id      placement.WorkerID // 0 while it is not connected
	parts   []*part
	reports []*protocol.Report
}

type part struct {
	*protocol.Assignment
	task.Ending
	ended bool
}

func newCluster(t *testing.T, cores ...int) *cluster {
	c := &cluster{t: t, now: zero, started: map[task.ID]time.Duration{}}
	c.restart(0)
	for i, n := range cores {
		c.join(string(rune('a'+i)), n)
	}
	return c
}

func (c *cluster) Add(task.JobID, protocol.AttemptID, *core.Past) protocol.Ref {
	c.pasts++
	return c.pasts
}

func (c *cluster) AddValue(job task.JobID, _ []byte) protocol.Ref { return c.Add(job, 0, nil) }

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) replay() *core.State {
	state := core.New(explain.Describe)
	c.must(state.Replay(codec.Encode(c.journal)))
	return state
}

// restart is a crash that keeps so many records.
func (c *cluster) restart(records int) {
	c.journal = c.journal[:records]
	c.State = c.replay()
	for _, w := range c.workers {
		w.id = 0
	}
	c.epoch++
	c.Advance(c.now)
	c.Begin(c.epoch, false, c)
	c.settle()
}

func (c *cluster) worker(host string) *worker {
	return c.workers[slices.IndexFunc(c.workers, func(w *worker) bool { return w.Host == host })]
}

func (c *cluster) join(host string, cores int) {
	identity := protocol.Identity{Token: host, Host: host, Size: placement.Size{CPUs: cores}}
	c.workers = append(c.workers, &worker{Identity: identity})
	c.rejoin(host)
}

func (c *cluster) rejoin(host string) {
	w := c.worker(host)
	hello := &protocol.Hello{Identity: w.Identity}
	w.parts = slices.DeleteFunc(w.parts, func(p *part) bool { return p.Started == 0 })
	for _, p := range w.parts {
		hello.Held = append(hello.Held, p.Held)
		if p.ended {
			w.reports = append(w.reports, &protocol.Report{Attempt: p.Attempt, Ending: p.Ending})
		}
	}
	id, err := c.Workers.Join(hello)
	c.must(err)
	w.id = id
	c.settle()
}

func (c *cluster) kill(host string) {
	w := c.worker(host)
	c.workers = slices.DeleteFunc(c.workers, func(other *worker) bool { return other == w })
	c.Workers.Died(w.id)
	c.settle()
}

// settle runs the server's loop until nothing more happens.
func (c *cluster) settle() {
	for busy := true; busy; {
		for _, w := range c.workers {
			for _, report := range w.reports {
				c.Attempts.Report(w.id, report)
			}
			w.reports = nil
		}
		busy = c.Place()
		effects := c.Effects()
		c.journal = append(c.journal, effects.Records...)
		for _, o := range slices.Concat(effects.Orders, effects.Promises) {
			if i := slices.IndexFunc(c.workers, func(w *worker) bool { return w.id == o.Worker }); i >= 0 {
				c.obey(c.workers[i], o.Order)
				busy = true
			}
		}
		busy = c.Committed(effects.Mark) || busy
	}
}

func (c *cluster) note(id task.ID, what string, w *worker) {
	c.transcript = append(c.transcript, fmt.Sprintf("%d.%d %s %s", id.Job, id.Ordinal, what, w.Host))
}

func (c *cluster) obey(w *worker, order protocol.Order) {
	if order.Start != nil {
		w.parts = append(w.parts, &part{Assignment: order.Start})
	}
	if order.Value != nil {
		c.onValue(w, order.Value)
	}
	var answer protocol.Recalled
	w.parts = slices.DeleteFunc(w.parts, func(p *part) bool {
		asked := p.Attempt == order.Stop || slices.Contains(order.Recall, p.Attempt)
		switch {
		case asked && p.Started == 0:
			answer.Returned = append(answer.Returned, p.Attempt)
			return true
		case p.Attempt == order.Stop && !p.ended:
			c.note(p.Task, "is stopped on", w)
			c.end(w, p, task.Stopped)
		case asked:
			answer.Kept = append(answer.Kept, p.Attempt)
		}
		return p.Attempt == order.Ack || (order.Welcome != nil && slices.Contains(order.Welcome.Stale, p.Attempt))
	})
	c.Attempts.Recalled(w.id, &answer)
	c.proceed(w)
}

func (c *cluster) proceed(w *worker) {
	var busy []protocol.AttemptID
	for _, p := range w.parts {
		if p.ended || slices.Contains(busy, p.Slot) {
			continue
		}
		busy = append(busy, p.Slot)
		if p.Started != 0 {
			continue
		}
		p.Started, c.started[p.Task] = c.now, c.now.Since(zero)
		c.note(p.Task, "starts on", w)
		if c.behave != nil {
			took, cause := c.behave(p.Task, w.Host)
			p.Ended, p.Cause = c.now.Add(took), cause
		}
	}
}

func (c *cluster) end(w *worker, p *part, cause task.Cause) {
	p.Cause, p.Ended, p.ended = cause, c.now, true
	w.reports = append(w.reports, &protocol.Report{Attempt: p.Attempt, Ending: p.Ending})
}

// finish ends the parts of a task that run on connected workers.
func (c *cluster) finish(job task.JobID, o task.Ordinal, cause task.Cause) {
	for _, w := range c.workers {
		for _, p := range w.parts {
			if p.Task == id(job, o) && !p.ended && w.id != 0 {
				c.end(w, p, cause)
			}
		}
		c.proceed(w)
	}
	c.settle()
}

// wait lets time pass, with its ticks and the attempts that end by themselves.
func (c *cluster) wait(duration time.Duration) {
	for until := c.now.Add(duration); c.now < until; {
		tick := c.lastTick.Add(core.IdleTick)
		if c.NeedsFastTicks() {
			tick = c.lastTick.Add(core.AheadTick)
		}
		next := min(until, max(tick, c.now))
		for _, w := range c.workers {
			for _, p := range w.parts {
				if !p.ended && p.Ended != 0 {
					next = min(next, p.Ended)
				}
			}
		}
		c.now = next
		c.Advance(next)
		for _, w := range c.workers {
			c.Workers.Heard(w.id)
			for _, p := range w.parts {
				if !p.ended && p.Ended == next {
					c.end(w, p, p.Cause)
				}
			}
			c.proceed(w)
		}
		if next >= tick {
			c.lastTick = next
			c.Tick()
		}
		c.settle()
	}
}

// lasting makes the tasks of each job succeed after a time. Later jobs take the last time given.
func (c *cluster) lasting(times ...time.Duration) {
	c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) {
		return times[min(int(id.Job), len(times))-1], task.Succeeded
	}
}

func id(job task.JobID, o task.Ordinal) task.ID { return task.ID{Job: job, Ordinal: o} }

func cores(n int) task.Needs { return task.Needs{CPUs: n} }

func ranks(n int) task.Needs { return task.Needs{CPUs: 1, Ranks: n} }

func array(count int, needs task.Needs) *task.Submission {
	return then(&task.Submission{Job: &task.Job{}}, task.Step{}, count, needs)
}

// then adds a step.
func then(sub *task.Submission, step task.Step, count int, needs task.Needs) *task.Submission {
	step.Source, step.Argv, step.LostRetries = task.Array, []string{"work"}, task.DefaultLostRetries
	batch := task.Batch{Step: len(sub.Steps), Range: task.Range{{Step: 1, Count: count}}, Needs: []task.Needs{needs}}
	sub.Batches = append(sub.Batches, batch)
	sub.Steps = append(sub.Steps, step)
	return sub
}

func after(sub *task.Submission, jobs ...task.JobID) *task.Submission {
	sub.Job.After = jobs
	return sub
}

func (c *cluster) submit(sub *task.Submission) task.JobID {
	c.t.Helper()
	c.clients++
	sub.Client = cmp.Or(sub.Client, fmt.Sprint("client", c.clients))
	job, err := c.Jobs.Submit(sub)
	c.must(err)
	c.settle()
	return job
}

// expect compares the transcript since the last call, and checks the state and its replay.
func (c *cluster) expect(lines ...string) {
	c.t.Helper()
	c.settle()
	if !slices.Equal(c.transcript, lines) {
		c.t.Fatalf("got %q, want %q", c.transcript, lines)
	}
	c.transcript = nil
	c.must(c.Validate())
	if !bytes.Equal(c.Snapshot(), c.replay().Snapshot()) {
		c.t.Fatal("replay differs from the live state")
	}
}

func (c *cluster) expectStates(job task.JobID, want string) {
	c.t.Helper()
	c.settle()
	var states []string
	for o := range task.Ordinal(c.View.Size(job)) {
		states = append(states, string(c.View.StateOf(id(job, o))))
	}
	if got := strings.Join(states, " "); got != want {
		c.t.Fatalf("job %d is %q, want %q", job, got, want)
	}
	c.must(c.Validate())
}

func (c *cluster) expectCounts(job task.JobID, want task.Counts) {
	c.t.Helper()
	if got := c.Status.Job(job).Counts; got != want {
		c.t.Fatalf("job %d has %+v, want %+v", job, got, want)
	}
}

// expectStartBy checks when a task started, in virtual time since the cluster began.
func (c *cluster) expectStartBy(which task.ID, latest time.Duration) {
	c.t.Helper()
	if at, started := c.started[which]; !started || at > latest {
		c.t.Fatalf("task %d.%d: started is %t, at %s; want it by %s", which.Job, which.Ordinal, started, at, latest)
	}
}
