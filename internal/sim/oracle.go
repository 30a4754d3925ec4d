package sim

import (
	"fmt"
	"slices"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

// violation is a broken promise. It is raised as a panic, which ends the run from however deep in a model.
type violation string

func (w *world) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

// requireNoError requires that a call has succeeded. Failure says what an error would mean.
func (w *world) requireNoError(err error, failure string) {
	w.require(err == nil, "%s: %v", failure, err)
}

// item is what really happened to one task.
type item struct {
	step   *task.Step
	inputs []*item
	runs   []*attempt
	result result
	callPlan
	// life counts the times that a user may have retried the task.
	life      int
	killed    bool // by a cancel that stops running tasks too
	withdrawn bool
	// withdrawnIn is the life in which a client was told that the task had not started.
	withdrawnIn int

	outcome task.State // as a client was told
	retries int        // of its job, at that outcome
}

// attempt is what really happened to one dispatch.
type attempt struct {
	id        task.ID
	job       *job
	item      *item
	life      int
	partsLeft int // that have not succeeded
	// excused says that one of the attempt's workers died, left or was given up on, so the task may run again.
	excused bool
	creates bool // the attempt writes the task's result file
	// mem is the limit of each rank, and outOfMemory says that some rank has hit it.
	mem         int64
	outOfMemory bool
	// address is that of a service, once it has listened.
	address string
	content *content // what a call has computed
}

func (s *server) observeOrder(o core.Addressed) {
	k := s.workerOf[o.Worker]
	if o.Order.Dismiss {
		k.excuse()
		k.countAsLost()
	}
	assignment := o.Order.Start
	if assignment == nil {
		return
	}
	a := s.attempts[assignment.Attempt]
	if a == nil {
		j := s.jobOf[assignment.Task.Job]
		t := j.tasks[assignment.Task.Ordinal]
		a = &attempt{id: assignment.Task, job: j, item: t, life: t.life, partsLeft: 1}
		a.mem = assignment.Share.Mem / int64(max(assignment.Share.Ranks, 1))
		if assignment.MPI != nil {
			a.partsLeft = len(assignment.MPI.Hosts)
		}
		if assignment.Slot != assignment.Attempt {
			s.tally["attempts sent ahead"]++
		}
		s.attempts[assignment.Attempt] = a
		s.checkAddresses(assignment)
	}
	k.owed[assignment.Attempt] = a
	a.excused = a.excused || k.leaving || k.dead
}

func (k *worker) excuse() {
	for _, a := range k.owed {
		a.excused = true
	}
}

// checkStart judges a part that a worker has just begun.
func (k *worker) checkStart(p *part) {
	a := k.attempts[p.Attempt]
	k.checkResources()
	k.checkCounts(p)
	k.checkLimits(a)
	k.checkDependencies(a)
	if !slices.Contains(a.item.runs, a) {
		k.checkRerun(a)
		a.item.runs = append(a.item.runs, a)
	}
}

func (k *worker) checkResources() {
	size := k.identity.Size
	cores, gpus, mem := make([]int, size.CPUs), make([]task.MilliGPUs, size.GPUs), int64(0)
	for _, p := range k.parts {
		if !p.running() {
			continue
		}
		for _, core := range p.Share.Cores {
			cores[core]++
			k.require(cores[core] == 1, "core %d of %s is used twice", core, k.identity.Host)
		}
		for _, gpu := range p.Share.GPUs {
			gpus[gpu] += p.Share.OfEach
			k.require(gpus[gpu] <= task.WholeGPU, "GPU %d of %s is overcommitted", gpu, k.identity.Host)
		}
		mem += p.Share.Mem
	}
	k.require(mem <= size.Mem, "the memory of %s is overcommitted", k.identity.Host)
}

// checkCounts judges the counted resources of a part that has just begun. Only a worker that was given up, and that
// no server can stop, may take the cluster beyond a count.
func (k *worker) checkCounts(begun *part) {
	for name := range begun.Share.Uses.All {
		here, everywhere, counted := 0, 0, map[*attempt]bool{}
		for _, other := range k.workers {
			for _, p := range other.parts {
				if !p.running() {
					continue
				}
				if other == k {
					here += p.Share.Uses.Of(name)
				}
				if a := k.attempts[p.Attempt]; !a.excused && !counted[a] {
					counted[a] = true
					everywhere += p.Share.Uses.Of(name)
				}
			}
		}
		has, declared := k.identity.Size.Resources.Find(name)
		k.require(!declared || here <= has, "the tasks on %s hold %d %s", k.identity.Host, here, name)
		k.require(everywhere <= clusterResources.Of(name), "the tasks hold %d %s", everywhere, name)
		if everywhere == clusterResources.Of(name) {
			k.tally["exhausted resources"]++
		}
	}
}

func (w *world) checkLimits(a *attempt) {
	ofJob, ofStep := map[*attempt]bool{}, map[*attempt]bool{}
	for _, k := range w.workers {
		for _, p := range k.parts {
			// A task that was canceled during a restart runs until its worker is back.
			other := w.attempts[p.Attempt]
			if !p.running() || other.job != a.job || other.excused || other.item.killed {
				continue
			}
			ofJob[other] = true
			if other.item.step == a.item.step {
				ofStep[other] = true
			}
		}
	}
	within := func(running, limit int) bool { return limit == 0 || running <= limit }
	w.require(within(len(ofJob), a.job.limit), "task %v runs beyond its job's max-running", a.id)
	w.require(within(len(ofStep), a.item.step.MaxRunning), "task %v runs beyond its step's max-running", a.id)
}

func (w *world) checkDependencies(a *attempt) {
	if a.job.forgotten {
		return
	}
	for _, earlier := range a.job.afterAny {
		if earlier.forgotten || earlier.retries > 0 { // a retry may come after the task has been sent
			continue
		}
		w.tally["starts after any end"]++
		for _, t := range earlier.tasks[:earlier.size] {
			w.require(t.outcome != "", "task %v starts before job %d has ended", a.id, earlier.id)
		}
	}
	inputs := a.item.inputs
	for _, earlier := range a.job.after {
		if !earlier.forgotten {
			inputs = slices.Concat(inputs, earlier.tasks[:earlier.size])
		}
	}
	for _, input := range inputs {
		if input.step.Service {
			w.require(input.listened() || input.outcome == task.Done, "task %v starts before its service", a.id)
			continue
		}
		wasDone := input.outcome == task.Done || input.remade
		w.require(wasDone, "task %v starts while a dependency is %q", a.id, input.outcome)
	}
}

func (w *world) checkRerun(a *attempt) {
	t, failures := a.item, 0
	w.require(!t.withdrawn || t.withdrawnIn != a.life || a.excused, "task %v starts after it was withdrawn", a.id)
	for _, earlier := range t.runs {
		if earlier.life != a.life || t.step.Service {
			continue
		}
		if earlier.outOfMemory && (a.mem > earlier.mem || a.job.memChanged) {
			w.tally["reruns with more memory"]++
			continue
		}
		w.tally["reruns"]++
		w.require(t.step.LostRetries > 0, "task %v runs twice with no lost retries", a.id)
		if !earlier.excused && !a.excused {
			failures++
			w.require(earlier.partsLeft > 0, "task %v runs again after it succeeded", a.id)
			w.require(failures <= t.step.Retries, "task %v runs again with no retry left and no worker lost", a.id)
		}
	}
}

// checkWithdrawn judges the answer that a task was canceled before it started. A start on a worker that was lost is
// excused, as no server can know of such a start if it was not recorded.
func (w *world) checkWithdrawn(t *item, life int) {
	if t.killed {
		return
	}
	w.tally["withdrawn tasks"]++
	t.withdrawn, t.withdrawnIn = true, life
	for _, a := range t.runs {
		w.require(a.life != life || a.excused, "task %v ran, and is answered as withdrawn", a.id)
	}
}

// observeOutcomes reads new outcomes by cursor, as a client does.
func (s *server) observeOutcomes() {
	for _, j := range s.jobs {
		if j.id == 0 || j.forgotten {
			continue
		}
		for _, o := range s.state.View.Finished(j.id, j.seen) {
			j.seen++
			id := task.ID{Job: j.id, Ordinal: o}
			state, retries, cursor := s.state.View.StateOf(id), j.retries, j.seen
			// After a crash, outcomes that nobody was told of may since have been reopened.
			superseded := !state.Final() || slices.Contains(s.state.View.Finished(j.id, cursor), o) && retries > 0
			given := s.givenAtOnce(id, state)
			s.onceSafe(func() {
				j.told = cursor
				if given != nil {
					s.witness(id, given)
				}
				if !superseded {
					s.checkOutcome(id, j.tasks[o], state, retries)
				}
			})
			if state == task.Done && !j.tasks[o].step.Service {
				s.checkOutput(id, s.state.Status.Task(id).Last)
			}
		}
	}
}

func (w *world) checkOutcome(id task.ID, t *item, state task.State, retries int) {
	w.tally["tasks "+string(state)]++
	// A service is done when its job's other tasks have ended, and a retry of those brings it back.
	reopened := (t.outcome != task.Done || t.step.Service) && retries > t.retries
	w.require(t.outcome == "" || reopened || t.remade, "task %v was %s, and is now %s", id, t.outcome, state)
	succeeded := slices.ContainsFunc(t.runs, func(a *attempt) bool { return a.partsLeft == 0 })
	w.require(state != task.Done || succeeded || t.step.Service, "task %v is done, and never succeeded", id)
	t.outcome, t.retries = state, retries
}

// checkAcknowledged requires that the server still knows all that clients have been told.
func (w *world) checkAcknowledged() {
	state := w.server.state
	for _, j := range w.jobs {
		if j.id == 0 || j.forgotten {
			continue
		}
		if _, err := state.View.Find(fmt.Sprint(j.id)); err != nil {
			w.require(j.acknowledged == 0, "job %d is lost", j.id)
			j.id, j.seen = 0, 0
			continue
		}
		w.require(state.View.Size(j.id) >= j.size, "job %d has lost tasks", j.id)
		w.require(len(state.View.Finished(j.id, 0)) >= j.told, "job %d has lost outcomes", j.id)
		j.seen = j.told
		for o, t := range j.tasks {
			lasts := (t.outcome == task.Done && !t.step.Service) || (t.outcome != "" && t.retries == j.retries)
			if lasts && !t.remade {
				now := state.View.StateOf(task.ID{Job: j.id, Ordinal: task.Ordinal(o)})
				w.require(now == t.outcome, "task %d of job %d was %s, and is now %s", o, j.id, t.outcome, now)
			}
		}
	}
}
