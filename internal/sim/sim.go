// Package sim runs a cluster through seeded workloads and faults, and checks the cluster's promises after every event.
// Start with [Run]. Nothing here reads a clock or starts a goroutine, so a seed always gives the same run.
//
// These parts are the real code: the core; the server's reactor, with its commits, links and judgement of the disk; the
// worker's mailbox; and the rules for --creates. The rest is modelled: the server's loop (server.go), the network
// (link.go), the disk (disk.go), the workers' processes (worker.go) and their large values (store.go), and the clients
// (client.go, script.go).
//
// The oracle (oracle.go, values.go) judges by what the workers really ran and by what clients were told, and not by
// what the core believes. [Machine] is a second simulation, with no faults, which measures how full the core keeps a
// large machine.
package sim

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// settleTimeout is how long the work may take once the faults have stopped. It is several times
// what the largest workload takes on one core.
const settleTimeout = 2 * time.Hour

// Tally counts what happened in a run, by name, so that a test can tell that each case was reached.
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

	contents map[uint64]*content // by hash
	named    map[protocol.ValueID]*content
	sizes    map[protocol.ValueID]int64
	inRunner map[protocol.ValueID]bool // the values that were made to be handed over
	// lostWorkers has the workers that have gone, or were given up, without having been evacuated.
	lostWorkers []*worker
	// lossesAfterReading is how many more values are lost just after a script has read them.
	lossesAfterReading int

	// pace is the scale of the gaps between submissions and faults.
	pace time.Duration
	calm bool // the faults have stopped
}

func newWorld(seed uint64) *world {
	return &world{
		clock: clock{now: start}, rand: rand.New(rand.NewPCG(seed, 0)), tally: Tally{},
		workerOf: map[placement.WorkerID]*worker{}, jobOf: map[task.JobID]*job{},
		attempts: map[protocol.AttemptID]*attempt{},
		contents: map[uint64]*content{}, named: map[protocol.ValueID]*content{},
		sizes: map[protocol.ValueID]int64{}, inRunner: map[protocol.ValueID]bool{},
		disk: disk{blobs: map[protocol.ValueID]bool{}},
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
		if w.now.Since(start) > settleTimeout {
			state := w.server.state
			return nil, fmt.Errorf("the work never ends:\n\t%+v\n\t%+v", state.Status.Jobs(), state.Status.Workers())
		}
		w.step()
	}
	w.server.checkReplay(w.server.state.Snapshot(), nil)
	w.checkAcknowledged()
	w.checkResults()
	w.checkNothingLeft()
	return w.tally, nil
}

func (w *world) populate() {
	w.pace = pick(w, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second)
	w.startServer()
	// Two large workers make every task of the workloads feasible.
	for range 2 {
		w.spawn(placement.Size{CPUs: 4, Mem: 8, GPUs: 2, Resources: workerResources})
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
	w.lossesAfterReading = pick(w, 0, 0, 1, 3)
	w.after(storm, func() { w.calm = true })
}

func (w *world) settled() bool {
	if !w.calm || w.server == nil || !w.server.quiet() {
		return false
	}
	unfinished := func(j *job) bool {
		return len(j.unsent) > 0 || !w.server.state.View.Over(j.id) || (j.arguments != nil && !j.left)
	}
	busy := func(k *worker) bool { return !k.mailbox.Empty() || k.store.keepsAny() || k.store.hasLeftovers() }
	return !slices.ContainsFunc(w.jobs, unfinished) && !slices.ContainsFunc(w.workers, busy)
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
