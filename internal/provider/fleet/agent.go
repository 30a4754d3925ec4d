package fleet

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/disk"
)

const (
	// firstQuery is how soon after a change the scheduler is asked. The pause then grows to the pool's.
	firstQuery = 2 * time.Second
	// confirmation is how soon a cancel is checked, as `down` and the end of a run wait for that.
	confirmation = 300 * time.Millisecond
	// leaving is how long a released block's workers have to report before it is canceled.
	leaving = 3 * time.Second
	// recancel is how long a block may stay after a cancel before it is canceled again.
	recancel = 15 * time.Second
	// doubt is how long a submission that gave no answer may take to show in the queue.
	doubt = 15 * time.Second
)

// agent tends all the blocks of one provider. It runs at most one query, one submission and one cancel at a
// time, which keeps the load on the scheduler, and the processes on the login node, few. A cancel does not
// wait for a submission, as that writes to the cluster's directory, which may hang.
type agent struct {
	Config
	provider provider.Provider

	mu                              sync.Mutex
	submitting, canceling, querying bool
	notes                           map[supply.BlockID]*note
	pause                           time.Duration
	nextQuery                       time.Time
}

// note is what this server remembers about a block. The next server can do without it.
type note struct {
	submitted time.Time // when the scheduler was done being asked
	doubt     string    // why it is not known whether that worked
	released  time.Time
	canceled  time.Time
	cleared   time.Time // the last cancel since its end, which an earlier one must not delay
	workers   int
}

// idleness says which of an agent's lanes were free before its errands were listed.
// A lane that has finished since may have changed them.
type idleness struct{ submit, cancel, query bool }

func (a *agent) idleness() idleness {
	a.mu.Lock()
	defer a.mu.Unlock()
	return idleness{!a.submitting, !a.canceling, !a.querying}
}

// hurry brings the next query forward, and starts its back-off anew. The caller holds the lock.
func (a *agent) hurry(within time.Duration) {
	if a.pause = within; a.nextQuery.IsZero() || time.Until(a.nextQuery) > within {
		a.nextQuery = time.Now().Add(within)
	}
}

func (a *agent) tend(ctx context.Context, calls *sync.WaitGroup, errands []supply.ActiveBlock, idle idleness) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var submit, cancel, watch []supply.ActiveBlock
	for _, e := range errands {
		n := a.noteOn(&e)
		switch {
		case e.State.Over():
		case n.submitted.IsZero():
			submit = append(submit, e)
			continue
		default:
			watch = append(watch, e)
		}
		released := e.State == supply.Releasing && e.SchedulerID != "" && (e.Workers == 0 && !e.Deserted || time.Since(n.released) > leaving)
		if released && time.Since(n.canceled) > recancel || e.State.Over() && time.Since(n.cleared) > recancel {
			cancel = append(cancel, e)
		}
	}
	run := func(busy *bool, work func()) {
		*busy = true
		calls.Go(func() {
			work()
			a.mu.Lock()
			defer a.mu.Unlock()
			*busy = false
		})
	}
	if idle.cancel && len(cancel) > 0 {
		run(&a.canceling, func() { a.cancel(ctx, cancel) })
	}
	if idle.submit && len(submit) > 0 {
		run(&a.submitting, func() { a.submitSome(ctx, submit) })
	}
	if idle.query && len(watch) > 0 && !time.Now().Before(a.nextQuery) {
		poll := slices.MinFunc(watch, func(x, y supply.ActiveBlock) int { return cmp.Compare(x.Pool.Poll, y.Pool.Poll) }).Pool.Poll
		a.pause = min(max(a.pause*3/2, confirmation), poll)
		a.nextQuery = time.Now().Add(a.pause)
		run(&a.querying, func() { a.query(ctx, watch) })
	}
}

func (a *agent) noteOn(e *supply.ActiveBlock) *note {
	n := a.notes[e.ID]
	if n == nil {
		if n = (&note{}); e.Epoch != a.Access.Epoch {
			n.submitted, n.doubt = time.Now(), "the server that was to submit it died"
			a.hurry(0)
			a.pause = firstQuery
		}
		a.notes[e.ID] = n
	}
	if e.State == supply.Releasing && n.released.IsZero() {
		if n.released = time.Now(); e.SchedulerID == "" || e.Deserted {
			a.hurry(confirmation)
		}
	}
	if e.Workers < n.workers && e.State != supply.Releasing {
		a.hurry(firstQuery)
	}
	n.workers = e.Workers
	return n
}

func (a *agent) block(e *supply.ActiveBlock) *provider.Block {
	return &provider.Block{
		Tag: e.Tag, Pool: e.Pool, SchedulerID: e.SchedulerID, Host: e.Host, Dir: a.Access.Dir, After: e.AfterID, Exclude: e.Exclude,
	}
}

// blocks returns the errands as a provider takes them, and a context for one call about them.
func (a *agent) blocks(ctx context.Context, errands []supply.ActiveBlock) ([]*provider.Block, context.Context, context.CancelFunc) {
	var blocks []*provider.Block
	var timeout time.Duration
	for i := range errands {
		blocks, timeout = append(blocks, a.block(&errands[i])), max(timeout, errands[i].Pool.CommandTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return blocks, ctx, cancel
}

// submitSome stops after a while, so that the list is looked at afresh.
func (a *agent) submitSome(ctx context.Context, errands []supply.ActiveBlock) {
	refused := map[string]*provider.Refusal{}
	for began := time.Now(); len(errands) > 0 && time.Since(began) < time.Second; errands = errands[1:] {
		e := &errands[0]
		// What was refused for one block of a pool would be for the rest, which is no further failure.
		switch earlier := refused[e.Pool.Name+" "+e.Host]; {
		case e.State == supply.Releasing:
			_ = a.Ask(func(state *core.State) { state.Supply.BlockWithdrawn(e.ID, e.Reason) })
			a.forget(e.ID)
		case earlier != nil:
			_ = a.Ask(func(state *core.State) { state.Supply.BlockRefusedToo(e.ID, explainRefusal(earlier), earlier.Passing) })
			a.forget(e.ID)
		default:
			refused[e.Pool.Name+" "+e.Host] = a.submit(ctx, e)
		}
	}
}

func explainRefusal(refusal *provider.Refusal) string {
	return "it was refused: " + oneLine(refusal.Words)
}

func (a *agent) submit(ctx context.Context, e *supply.ActiveBlock) *provider.Refusal {
	blocks, ctx, cancel := a.blocks(ctx, []supply.ActiveBlock{*e})
	defer cancel()
	var id string
	err := provider.RefuseUnwritten(os.MkdirAll(filepath.Dir(blocks[0].LogPath()), 0o700))
	if err == nil {
		id, err = a.provider.Submit(ctx, blocks[0], a.Access)
	}
	refusal, refused := errors.AsType[*provider.Refusal](err)
	if refused && disk.IsFull(refusal.Unwritten) { // which is no fault of the pool
		a.DiskFull(refusal.Unwritten)
		_ = a.Ask(func(state *core.State) {
			state.Supply.BlockWithdrawn(e.ID, "there was no room for its files: "+refusal.Words)
		})
		a.forget(e.ID)
		return nil
	}
	if refused {
		a.Log.Printf("block %d of pool %s was refused: %s", e.ID, e.Pool.Name, refusal.Words)
		_ = a.Ask(func(state *core.State) { state.Supply.BlockRefused(e.ID, explainRefusal(refusal), refusal.Passing) })
		a.forget(e.ID)
		return refusal
	}
	doubt := ""
	if err != nil {
		doubt = oneLine(err.Error())
		a.Log.Printf("block %d of pool %s may or may not have been submitted: %v", e.ID, e.Pool.Name, err)
		_ = a.Ask(func(state *core.State) { state.Supply.BlockUnheard(e.ID, doubt) })
	} else {
		a.Log.Printf("block %d of pool %s is %s", e.ID, e.Pool.Name, id)
		_ = a.Ask(func(state *core.State) { state.Supply.BlockSeen(e.ID, supply.BlockStatus{SchedulerID: id}) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.notes[e.ID].submitted, a.notes[e.ID].doubt = time.Now(), doubt
	a.nextQuery = cmp.Or(a.nextQuery, time.Now().Add(firstQuery))
	a.hurry(firstQuery)
	return nil
}

func (a *agent) forget(id supply.BlockID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.notes, id)
}

func (a *agent) cancel(ctx context.Context, errands []supply.ActiveBlock) {
	blocks, ctx, cancel := a.blocks(ctx, errands)
	defer cancel()
	err := a.provider.Cancel(ctx, blocks)
	if err != nil {
		a.Log.Print("cannot cancel blocks: ", err)
	}
	_ = a.Ask(func(state *core.State) {
		for _, e := range errands {
			if err != nil {
				state.Supply.BlockUnheard(e.ID, oneLine(err.Error()))
			} else if e.State.Over() {
				state.Supply.BlockCleared(e.ID)
			}
		}
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range errands {
		switch n := a.notes[e.ID]; {
		case !e.State.Over():
			if n.canceled = time.Now(); err == nil {
				a.hurry(confirmation)
			}
		case err != nil:
			n.cleared = time.Now()
		default:
			delete(a.notes, e.ID)
		}
	}
}

// oneLine fits a scheduler's words, or a log's last lines, into a reason.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '\n' || r == '\r' }), " | ")
}
