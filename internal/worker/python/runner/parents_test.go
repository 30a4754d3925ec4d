package runner

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type fakeParent struct {
	forking chan struct{} // if not nil, a fork waits for it
	dead    atomic.Bool
	closed  atomic.Bool
}

func (p *fakeParent) Fork(*Spec) (*Runner, error) {
	if p.forking != nil {
		<-p.forking
	}
	if p.closed.Load() {
		return nil, errors.New("it was closed")
	}
	return &Runner{}, nil
}

func (p *fakeParent) Alive() bool { return !p.dead.Load() }
func (p *fakeParent) Close()      { p.closed.Store(true) }

func (p *fakeParent) start() (Forker, error) { return p, nil }

// forkBeside returns once the fork has ended or is waiting.
func forkBeside(ctx context.Context, ps *Parents, key string, start func() (Forker, error)) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := ps.Fork(ctx, key, nil, start)
		done <- err
	}()
	synctest.Wait()
	return done
}

func TestACanceledStartPassesToAnotherCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ps Parents
		starting, cancelStart := context.WithCancel(t.Context())
		waiting, cancelWait := context.WithCancel(t.Context())
		starter := forkBeside(starting, &ps, "a", func() (Forker, error) {
			<-starting.Done()
			return nil, errors.New("it was killed")
		})
		impatient := forkBeside(waiting, &ps, "a", new(fakeParent).start)
		patient := forkBeside(t.Context(), &ps, "a", new(fakeParent).start)
		if err := <-forkBeside(t.Context(), &ps, "b", new(fakeParent).start); err != nil || len(patient) > 0 {
			t.Errorf("another key gave %v, and %d of the same key did not wait", err, len(patient))
		}
		cancelWait()
		if err := <-impatient; !errors.Is(err, context.Canceled) {
			t.Errorf("the canceled wait gave %v", err)
		}
		cancelStart()
		if first, second := <-starter, <-patient; first == nil || second != nil {
			t.Errorf("the canceled start gave %v, and the caller behind it %v", first, second)
		}
	})
}

func TestOnlyIdleParentsAreClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ps Parents
		busy := &fakeParent{forking: make(chan struct{})}
		forked := forkBeside(t.Context(), &ps, "busy", busy.start)
		others := make([]fakeParent, maxIdleParents+2)
		for i := range others {
			<-forkBeside(t.Context(), &ps, fmt.Sprint(i), others[i].start)
		}
		for i := range others {
			if closed := others[i].closed.Load(); closed != (i < 2) {
				t.Errorf("parent %d closed: %t", i, closed)
			}
		}
		close(busy.forking)
		if err := <-forked; err != nil {
			t.Errorf("the parent that was forking: %v", err)
		}
		ps.Close()
		if !busy.closed.Load() {
			t.Error("a parent outlived its job")
		}
	})
}

func TestFailedAndDeadParentsAreReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ps Parents
		var first, second fakeParent
		broken := errors.New("no Python")
		<-forkBeside(t.Context(), &ps, "a", func() (Forker, error) { return nil, broken })
		if err := <-forkBeside(t.Context(), &ps, "a", first.start); !errors.Is(err, broken) {
			t.Errorf("right after a failure: %v", err)
		}
		time.Sleep(2 * failureMemory)
		if err := <-forkBeside(t.Context(), &ps, "a", first.start); err != nil {
			t.Errorf("after a repair: %v", err)
		}
		first.dead.Store(true)
		if err := <-forkBeside(t.Context(), &ps, "a", second.start); err != nil || !first.closed.Load() ||
			second.closed.Load() {
			t.Errorf("after a death: %v, with the old closed: %t, and the new: %t", err, first.closed.Load(),
				second.closed.Load())
		}
	})
}
