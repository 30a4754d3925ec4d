package python

import (
	"slices"
	"sync"
)

// idleRunners keeps a job's runners warm between calls. Any goroutine may use it.
//
// A call is reported before its runner is put back here, so the next call for the same cores can come first. That call
// waits for the runner, because a new runner would lack what earlier calls have left in the script's globals.
type idleRunners struct {
	mu      sync.Mutex
	changed sync.Cond     // of expected
	runners []*warmRunner // least recently used first
	limit   int
	// expected has the runners whose feeds are reporting what may be their last call.
	expected []*warmRunner
}

func newIdleRunners(limit int) *idleRunners {
	idle := &idleRunners{limit: limit}
	idle.changed.L = &idle.mu
	return idle
}

// expect makes calls that have a runner's key wait, until put or stopExpecting is called for that runner.
func (idle *idleRunners) expect(r *warmRunner) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	idle.expected = append(idle.expected, r)
}

func (idle *idleRunners) stopExpecting(r *warmRunner) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	idle.dropExpected(r)
}

// dropExpected needs the lock.
func (idle *idleRunners) dropExpected(r *warmRunner) {
	idle.expected = slices.DeleteFunc(idle.expected, func(other *warmRunner) bool { return other == r })
	idle.changed.Broadcast()
}

// take returns a runner that has the key and is alive, or nil. It prefers the one that keeps an input.
func (idle *idleRunners) take(key runnerKey, input *valueInRunner) *warmRunner {
	fits := func(r *warmRunner) bool { return r.key == key }
	var r *warmRunner
	idle.mu.Lock()
	if coming := slices.IndexFunc(idle.expected, fits); coming >= 0 {
		for awaited := idle.expected[coming]; slices.Contains(idle.expected, awaited); {
			idle.changed.Wait()
		}
	}
	i := slices.IndexFunc(idle.runners, func(r *warmRunner) bool { return fits(r) && r.kept == input })
	if i < 0 {
		i = slices.IndexFunc(idle.runners, fits)
	}
	if i >= 0 {
		r = idle.runners[i]
		idle.runners = slices.Delete(idle.runners, i, i+1)
	}
	idle.mu.Unlock()
	if r != nil && r.Process.Exit() != nil {
		r.close()
		return nil
	}
	return r
}

// put keeps a runner warm. If too many are idle, it ends the one that has been idle longest.
func (idle *idleRunners) put(r *warmRunner) {
	var surplus *warmRunner
	idle.mu.Lock()
	idle.dropExpected(r)
	idle.runners = append(idle.runners, r)
	if len(idle.runners) > idle.limit {
		surplus = idle.runners[0]
		idle.runners = slices.Delete(idle.runners, 0, 1)
	}
	r.kept.markIdle()
	idle.mu.Unlock()
	if surplus != nil {
		surplus.close()
	}
}

// close ends the idle runners, and any runner that is put here later.
func (idle *idleRunners) close() {
	idle.mu.Lock()
	runners := idle.runners
	idle.runners, idle.limit = nil, 0
	idle.mu.Unlock()
	for _, r := range runners {
		r.close()
	}
}
