package inbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
)

// loop is a server's loop that the test turns by hand, and whose disk answers when the test says so.
type loop struct {
	*Inbox
	reactor *reactor.Reactor
}

type noStore struct{ reactor.Store }

func (noStore) Backlog() int             { return 0 }
func (noStore) NoteEffects(core.Effects) {}

// newLoop returns a loop whose first write is under way.
func newLoop() *loop {
	disk := health.Config{IsFull: func(error) bool { return false }, Announce: func(string) {}}
	config := reactor.Config{Began: time.Now(), Store: noStore{}, Health: disk}
	l := &loop{New(8), reactor.New(core.New(explain.Describe), config)}
	l.reactor.Advance(time.Now())
	l.reactor.Core.Begin(1, false, nil)
	l.turn()
	return l
}

func (l *loop) turn() {
	synctest.Wait()
	l.reactor.Advance(time.Now())
	for range len(l.Events) {
		(<-l.Events)(l.reactor)
	}
	for range len(l.Glances) {
		l.reactor.Await(<-l.Glances)
	}
	l.reactor.CheckDisk()
	l.reactor.Settle()
	l.reactor.NextWrite(time.Now())
	synctest.Wait()
}

// start makes a call in the background. The channel then gets its result.
func start(call func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func (l *loop) ask(ctx context.Context) chan error {
	return start(func() error { return l.Ask(ctx, func(*reactor.Reactor) {}) })
}

func never(*reactor.Reactor) bool { return false }

func TestEachKindOfContextWaitsForTheDiskAsLongAsItShould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		viewCtx := EvenIfStalled(t.Context())
		view, cancel, submission := l.ask(viewCtx), l.ask(EvenIfFailing(t.Context())), l.ask(t.Context())
		expect := func(when string, want [3]int) {
			t.Helper()
			l.turn()
			if got := [3]int{len(view), len(cancel), len(submission)}; got != want {
				t.Fatalf("%s, the view, cancel and submission have %v answers", when, got)
			}
		}
		expect("during a write", [3]int{0, 0, 0})
		time.Sleep(5 * time.Second)
		expect("during a stall", [3]int{1, 0, 0})
		confirmation := start(func() error { return l.Confirm(viewCtx) })
		l.reactor.Wrote(nil, errors.New("I/O error"))
		expect("after a failure", [3]int{1, 1, 0})
		if !Unconfirmed(viewCtx) || len(confirmation) != 0 {
			t.Fatal("an answer without its commit counts as safe")
		}
		l.reactor.Wrote(nil, nil)
		expect("after the commit", [3]int{1, 1, 1})
		if err := <-confirmation; err != nil {
			t.Error(err)
		}
	})
}

func TestAGlanceSaysWhetherItsViewIsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		time.Sleep(5 * time.Second)
		for _, want := range []bool{false, true} {
			var safe bool
			result := start(func() (err error) {
				safe, err = l.Glance(func(*reactor.Reactor) {})
				return err
			})
			l.turn()
			if err := <-result; err != nil || safe != want {
				t.Errorf("the view is safe: %t, %v", safe, err)
			}
			if !want {
				l.reactor.Wrote(nil, nil)
			}
		}
	})
}

func TestAWaitEndsByItsTimeoutItsContextOrTheLoopsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		l.reactor.Wrote(nil, nil)
		ctx, cancel := context.WithCancel(t.Context())
		timedOut := start(func() error { return l.Await(t.Context(), time.Second, never) })
		canceled := start(func() error { return l.Await(ctx, Forever, never) })
		stopped := start(func() error { return l.Await(t.Context(), Forever, never) })
		l.turn()
		cancel()
		synctest.Wait()
		if len(canceled)+len(timedOut) != 0 {
			t.Fatal("a wait has ended while the loop could still call its question")
		}
		time.Sleep(2 * time.Second)
		l.turn()
		close(l.Closed)
		a, b, c := <-timedOut, <-canceled, <-stopped
		if a != nil || !errors.Is(b, ctx.Err()) || !errors.Is(c, ErrStopped) {
			t.Errorf("the waits ended with %v, %v and %v", a, b, c)
		}
	})
}
