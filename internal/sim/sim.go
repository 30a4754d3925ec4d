// Package sim drives the real core through a seeded run of workloads and faults, and checks its
// promises at every step. Start with [Run]. Nothing here reads a clock or starts a goroutine, so a
// seed always gives the same run.
//
// server.go, worker.go and client.go model what surrounds the core, and files.go the results that tasks create.
// oracle.go judges by what the
// model workers really ran and what clients were told, not by what the core believes.
package sim

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// settling is how long the work may take once the faults have stopped. It is several times what
// the largest workload takes on one core.
const settling = 2 * time.Hour

// Tally counts what happened in a run, by name, so that a test can tell that it did.
type Tally map[string]int

type world struct {
	clock
	rand   *rand.Rand
	tally  Tally
	server *server // nil while it is down
	disk   disk

	workers  []*worker
	workerOf map[placement.WorkerID]*worker
	spawned  int
	jobs     []*job
	jobOf    map[task.JobID]*job
	attempts map[protocol.AttemptID]*attempt

	// pace is the scale of the gaps between submissions and faults.
	pace time.Duration
	calm bool
}

func newWorld(seed uint64) *world {
	return &world{
		clock: clock{now: start}, rand: rand.New(rand.NewPCG(seed, 0)), tally: Tally{}, //nolint:gosec // it must repeat
		workerOf: map[placement.WorkerID]*worker{}, jobOf: map[task.JobID]*job{}, attempts: map[protocol.AttemptID]*attempt{},
	}
}

// Run simulates one cluster until all its jobs have ended, and returns the first broken promise.
func Run(seed uint64) (tally Tally, err error) {
	w := newWorld(seed)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("at %s: %s", w.now.Since(start), cause)
		default:
			err = fmt.Errorf("at %s: panic: %v\n%s", w.now.Since(start), cause, debug.Stack())
		}
	}()
	w.populate()
	for !w.settled() {
		w.require(w.now.Since(start) < settling, "the work never ends: %v", stuck{w})
		w.step()
	}
	w.server.checkReplay()
	w.checkAcknowledged()
	w.checkResults()
	return w.tally, nil
}

func (w *world) populate() {
	w.pace = pick(w, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second)
	w.startServer()
	// Two large workers make every task of the workloads feasible.
	for range 2 {
		w.spawn(placement.Size{CPUs: 4, Mem: 8, GPUs: 2})
	}
	for range w.rand.IntN(3) {
		w.spawn(placement.Size{CPUs: 1 + w.rand.IntN(4), Mem: 4, GPUs: w.rand.IntN(2)})
	}
	storm := 20 * w.pace
	for range 2 + w.rand.IntN(6) {
		w.after(w.within(storm/2), w.submitJob)
	}
	for range w.rand.IntN(25) {
		w.after(w.within(storm), w.steer)
	}
	// Each run has only some kinds of fault, as one kind can hide what another would show.
	for _, fault := range faults {
		for range pick(w, 0, 0, 1, 2, 6) {
			w.after(w.within(storm), func() { fault(w) })
		}
	}
	w.after(storm, func() { w.calm = true })
}

func (w *world) settled() bool {
	if !w.calm || w.server == nil || !w.server.quiet() {
		return false
	}
	for _, j := range w.jobs {
		if len(j.unsent) > 0 || !w.server.state.View.Over(j.id) {
			return false
		}
	}
	for _, k := range w.workers {
		if len(k.parts) > 0 {
			return false
		}
	}
	return true
}

// stuck describes a run that does not end, when it is printed.
type stuck struct{ *world }

func (s stuck) String() string {
	if s.server == nil {
		return "the server is down"
	}
	var text strings.Builder
	for _, j := range s.server.state.Status.Jobs() {
		if !j.State.Final() {
			fmt.Fprintf(&text, "\n\tjob %d: %+v %s", j.ID, j.Counts, j.Reason)
		}
	}
	for _, k := range s.server.state.Status.Workers() {
		fmt.Fprintf(&text, "\n\tworker %d: %s %s", k.ID, k.State, k.Reason)
	}
	return text.String()
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) within(most time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(most)))
}

// lag is how long a message or a commit takes: mostly little, and sometimes as long as the gap between faults.
func (w *world) lag(usual time.Duration) time.Duration {
	if !w.calm && w.chance(0.05) {
		return w.within(2 * w.pace)
	}
	return w.within(usual)
}

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }
