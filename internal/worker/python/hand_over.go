package python

import (
	"context"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

const (
	// A runner has writeTimeout to write a value that it has kept, and more for a large one, at slowestWrite bytes
	// a second.
	writeTimeout = 30 * time.Second
	slowestWrite = 10 << 20
)

// valueInRunner is a call's value that has stayed in its runner, so that the only call which reads it can take it
// without a copy. The runner gets no other call until the store has had the value written or discarded.
// See _node/hand_over.py.
type valueInRunner struct {
	*valuestore.InRunner
	pool   *Pool
	runner *warmRunner
	name   string
	size   int64
	// idle is closed once the feed has let go of the runner, which is just after the call's report.
	idle     chan struct{}
	idleOnce sync.Once
}

// mayKeep reports whether a call's value may stay in its runner.
func (r *warmRunner) mayKeep(a *attempt.Attempt) bool {
	return a.Holding == protocol.HandOver && r.mayTake(1) && a.Host.Values.AllowsInRunner()
}

// keep makes the value that a runner has kept the attempt's value. It has no checksum, which would cost as much as
// a copy.
func (p *Pool) keep(a *attempt.Attempt, r *warmRunner, size int64) {
	name := protocol.ResultName(a.Attempt, 0)
	k := &valueInRunner{pool: p, runner: r, name: name, size: size, idle: make(chan struct{})}
	k.InRunner = a.Host.Values.AddInRunner(protocol.ValueID{Job: a.Task.Job, Name: k.name}, size, k)
	r.kept = k
	a.Product.Values = append(a.Product.Values, task.Value{Blob: k.name, Held: true, Size: size})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept[k.name] = k
}

func (k *valueInRunner) markIdle() {
	if k != nil {
		k.idleOnce.Do(func() { close(k.idle) })
	}
}

func (k *valueInRunner) Write(path string) error {
	<-k.idle
	k.unlist()
	return k.runner.WriteKept(path, writeTimeout+time.Duration(k.size/slowestWrite)*time.Second)
}

func (k *valueInRunner) Discard() {
	<-k.idle
	k.unlist()
	k.runner.DiscardKept()
}

func (k *valueInRunner) unlist() {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	delete(k.pool.kept, k.name)
}

// settle returns when the runner keeps no value any more. It fails only if ctx ends first.
func (r *warmRunner) settle(ctx context.Context) error {
	if r.kept == nil {
		return nil
	}
	if err := r.kept.Settle(ctx); err != nil {
		return err
	}
	r.kept = nil
	return nil
}

// keptInput returns the input of a call that an idle runner with a key keeps, or nil.
func (p *Pool) keptInput(a *attempt.Attempt, key runnerKey) *valueInRunner {
	for _, values := range a.Inputs {
		if len(values) != 1 || values[0].Blob == "" {
			continue
		}
		p.mu.Lock()
		k := p.kept[values[0].Blob]
		p.mu.Unlock()
		if k != nil && k.runner.key == key {
			<-k.idle
			return k
		}
	}
	return nil
}

// prepare gets a call's values, and then a runner that is free for the call. If that runner still keeps a value, the
// call has taken it.
func (c *Calls) prepare(l *launch.Launch) (*warmRunner, runner.Details, error) {
	a, key := l.Attempt, c.keyOf(l)
	input, name := c.pool.keptInput(a, key), ""
	if input != nil {
		name = input.name
	}
	details, err := detailsOf(l, name)
	if err != nil {
		return nil, details, err
	}
	r, err := c.runnerFor(l, key, input)
	if err != nil || (input != nil && r.kept == input && input.Take()) {
		return r, details, err
	}
	if r.kept != nil {
		err = r.settle(a.Context())
	}
	if err == nil && input != nil { // someone else has wanted it meanwhile
		details, err = detailsOf(l, "")
	}
	if err != nil {
		c.pool.idle.put(r)
		return nil, details, err
	}
	if r.Process.Exit() != nil && r.answered > 0 { // it has died over the value that it kept
		r.close()
		return c.prepare(l)
	}
	return r, details, nil
}
