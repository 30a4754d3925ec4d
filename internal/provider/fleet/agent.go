package fleet

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/provider"
)

const (
	// firstQuery is how soon after a change the scheduler is asked. The pause then grows up to the pool's poll.
	firstQuery = 2 * time.Second
	// confirmDelay is how soon a cancel is checked. It is short, because `down` and the end of a run wait for it.
	confirmDelay = 300 * time.Millisecond
	// gracePeriod is how long a released block's workers have to report before the block is canceled.
	gracePeriod = 3 * time.Second
	// cancelInterval is how long a block may stay after a cancel before it is canceled again.
	cancelInterval = 15 * time.Second
	// listingDelay is how long a job may take to appear in the queue after a submission that gave no answer.
	listingDelay = 15 * time.Second
)

// agent manages all the blocks of one provider. It runs at most one query, one submission and one cancel at a time,
// which limits the load on the scheduler and the processes on the login node. A cancel does not wait for a
// submission, because a submission writes to the cluster's directory, which may hang.
type agent struct {
	Config
	provider provider.Provider

	mu        sync.Mutex
	busy      callsInProgress
	notes     map[supply.BlockID]*note
	pause     time.Duration // between queries
	nextQuery time.Time
}

// callsInProgress says which of an agent's three kinds of call are running.
type callsInProgress struct{ submit, cancel, query bool }

// note is what this server remembers about a block. The next server can do without it.
type note struct {
	submitted time.Time // when the submission ended
	doubt     string    // why it is not known whether the submission worked
	released  time.Time
	canceled  time.Time
	// cleared is the time of the last cancel since the block ended. It is kept apart from canceled,
	// so that a cancel from before the end does not delay the clean-up.
	cleared time.Time
	workers int
}

// needsCancel reports whether it is time to cancel a block, or to clean up after a block that has ended.
func (n *note) needsCancel(b *supply.ActiveBlock) bool {
	if b.State.Over() {
		return time.Since(n.cleared) > cancelInterval
	}
	workersDone := b.Workers == 0 && !b.Deserted || time.Since(n.released) > gracePeriod
	return b.State == supply.Releasing && b.SchedulerID != "" && workersDone && time.Since(n.canceled) > cancelInterval
}

func (a *agent) inProgress() callsInProgress {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.busy
}

// queryWithin brings the next query forward, and starts the back-off again. The caller holds the lock.
func (a *agent) queryWithin(delay time.Duration) {
	a.pause = delay
	if a.nextQuery.IsZero() || time.Until(a.nextQuery) > delay {
		a.nextQuery = time.Now().Add(delay)
	}
}

// startCalls starts the calls that some blocks need. WasBusy is from before the blocks were listed. A call that
// was running then may have changed the blocks since, so no call of that kind starts until the next round.
func (a *agent) startCalls(
	ctx context.Context, calls *sync.WaitGroup, active []supply.ActiveBlock, wasBusy callsInProgress,
) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var toSubmit, toCancel, toQuery []supply.ActiveBlock
	poll := time.Duration(math.MaxInt64)
	for _, b := range active {
		n := a.updateNote(&b)
		switch {
		case b.State.Over():
		case n.submitted.IsZero():
			toSubmit = append(toSubmit, b)
			continue
		default:
			toQuery = append(toQuery, b)
			poll = min(poll, b.Pool.Poll)
		}
		if n.needsCancel(&b) {
			toCancel = append(toCancel, b)
		}
	}
	start := func(busy *bool, call func(context.Context, []supply.ActiveBlock), about []supply.ActiveBlock) {
		*busy = true
		calls.Go(func() {
			call(ctx, about)
			a.mu.Lock()
			defer a.mu.Unlock()
			*busy = false
		})
	}
	if !wasBusy.cancel && len(toCancel) > 0 {
		start(&a.busy.cancel, a.cancel, toCancel)
	}
	if !wasBusy.submit && len(toSubmit) > 0 {
		start(&a.busy.submit, a.submitSome, toSubmit)
	}
	if !wasBusy.query && len(toQuery) > 0 && !time.Now().Before(a.nextQuery) {
		a.pause = min(max(a.pause*3/2, confirmDelay), poll)
		a.nextQuery = time.Now().Add(a.pause)
		start(&a.busy.query, a.query, toQuery)
	}
}

// updateNote returns a block's note, and asks for an early query if the block has changed. The caller holds the lock.
func (a *agent) updateNote(b *supply.ActiveBlock) *note {
	n := cmp.Or(a.notes[b.ID], &note{})
	a.notes[b.ID] = n
	if b.Epoch != a.Access.Epoch && n.submitted.IsZero() { // an earlier server may have submitted it
		n.submitted = time.Now()
		n.doubt = "the server that was to submit it died"
		a.queryWithin(0)
		a.pause = firstQuery
	}
	if b.State == supply.Releasing && n.released.IsZero() {
		n.released = time.Now()
		if b.SchedulerID == "" || b.Deserted {
			a.queryWithin(confirmDelay)
		}
	}
	if b.Workers < n.workers && b.State != supply.Releasing {
		a.queryWithin(firstQuery)
	}
	n.workers = b.Workers
	return n
}

// forProvider returns blocks in the form that a provider takes.
func (a *agent) forProvider(active ...supply.ActiveBlock) (blocks []*provider.Block) {
	for _, b := range active {
		blocks = append(blocks, &provider.Block{
			Tag: b.Tag, Pool: b.Pool, SchedulerID: b.SchedulerID, Host: b.Host,
			Dir: a.Access.Dir, After: b.AfterID, Exclude: b.Exclude,
		})
	}
	return blocks
}

// tell gives news to the core. If the server has stopped, the next server finds out the same by asking again.
func (a *agent) tell(news func(*supply.Supply)) {
	_ = a.Ask(func(state *core.State) { news(state.Supply) })
}

func (a *agent) cancel(ctx context.Context, active []supply.ActiveBlock) {
	blocks := a.forProvider(active...)
	ctx, cancel := provider.WithTimeout(ctx, blocks...)
	defer cancel()
	err := a.provider.Cancel(ctx, blocks)
	if err != nil {
		a.Log.Print("cannot cancel blocks: ", err)
	}
	a.tell(func(s *supply.Supply) {
		for _, b := range active {
			if err != nil {
				s.BlockUnheard(b.ID, oneLine(err.Error()))
			} else if b.State.Over() {
				s.BlockCleared(b.ID)
			}
		}
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, b := range active {
		switch {
		case !b.State.Over():
			a.notes[b.ID].canceled = time.Now()
			if err == nil {
				a.queryWithin(confirmDelay)
			}
		case err != nil:
			a.notes[b.ID].cleared = time.Now()
		default:
			delete(a.notes, b.ID)
		}
	}
}

// oneLine fits a scheduler's words, or a log's last lines, into a reason.
func oneLine(text string) string {
	lines := strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines, " | ")
}
