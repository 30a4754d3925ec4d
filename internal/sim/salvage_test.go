package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/store/journal"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestASalvageInventsNothing(t *testing.T) {
	first, count := seeds(t)
	total := Tally{}
	for seed := first; seed < first+max(count/5, 1); seed++ {
		t.Run(fmt.Sprint("SORTIE_SIM_SEED=", seed), func(t *testing.T) {
			w := runForAWhile(seed)
			path := w.writeJournal(t)
			sound, err := os.ReadFile(path)
			must(t, err)
			for range 4 {
				must(t, os.WriteFile(path, damage(w.rand, sound), 0o600))
				if state, losses := w.salvage(t, filepath.Dir(path)); state != nil {
					w.checkSalvage(t, state, losses, total)
					w.finish(t, state)
				}
			}
		})
	}
	t.Log(total)
	cases := []string{"lost snapshots", "lost jobs", "results after a gap", "tasks to run again", "tasks held back"}
	for _, name := range cases {
		if count >= 100 && total[name] == 0 {
			t.Errorf("no run had any %s", name)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runForAWhile stops at a moment when all is committed, which may be the end of the work.
func runForAWhile(seed uint64) *world {
	w := newWorld(seed)
	w.populate()
	end := start.Add(time.Duration(1+seed%60) * w.pace)
	for !w.settled() && (w.now < end || w.server == nil || !w.server.quiet()) {
		w.step()
	}
	return w
}

func (w *world) writeJournal(t *testing.T) (path string) {
	dir, snapshot := t.TempDir(), w.disk.snapshot
	if snapshot == nil {
		snapshot = core.New(explain.Describe).Snapshot()
	}
	file, err := journal.Create(dir, w.disk.epoch, snapshot)
	must(t, err)
	for _, commit := range w.disk.commits {
		must(t, file.Commit(commit))
	}
	must(t, file.Close())
	return filepath.Join(dir, fmt.Sprint(w.disk.epoch, "-1.log"))
}

func damage(random *rand.Rand, sound []byte) []byte {
	data := slices.Clone(sound)
	for range 1 + random.IntN(3) {
		if at := random.IntN(len(data)); random.IntN(2) == 0 {
			data[at] ^= 1 << random.IntN(8)
		} else {
			clear(data[at:min(at+random.IntN(2000), len(data))])
		}
	}
	return data
}

// salvage returns the state as the next server reads it, or nil if the damage passes for a torn write.
func (w *world) salvage(t *testing.T, dir string) (*core.State, *core.Losses) {
	state := core.New(explain.Describe)
	if _, damaged := errors.AsType[*journal.DamageError](journal.Read(dir, state.Restore, state.Replay)); !damaged {
		return nil, nil
	}
	file, err := journal.ReadRemains(dir)
	must(t, err)
	remains := core.Remains{Epoch: file.Epoch, Snapshot: file.Snapshot, Now: w.now}
	for _, piece := range file.Pieces {
		remains.Pieces = append(remains.Pieces, core.Piece(piece))
	}
	salvaged, losses, err := core.Salvage(remains, explain.Describe)
	must(t, err)
	if losses.Unusable > 0 {
		t.Errorf("%d tries failed, though each record that was read is sound", losses.Unusable)
	}
	state = core.New(explain.Describe)
	must(t, state.Restore(salvaged.Snapshot()))
	must(t, state.Validate())
	state.Advance(w.now)
	return state, losses
}

func (w *world) checkSalvage(t *testing.T, state *core.State, losses *core.Losses, tally Tally) {
	truth := w.server.state
	if state.View.LastJob() < truth.View.LastJob() {
		t.Fatalf("the id %d would be used again", truth.View.LastJob())
	}
	if losses.Snapshot {
		tally["lost snapshots"]++
	}
	tally["lost jobs"] += len(losses.Gone)
	for _, loss := range losses.Jobs {
		tally["tasks to run again"] += loss.Again
		tally["tasks held back"] += loss.Canceled
	}
	for _, id := range truth.View.Jobs() {
		if state.View.Spec(id) == nil && !losses.Snapshot && !losses.MoreJobs && !slices.Contains(losses.Gone, id) {
			t.Fatalf("job %d is lost without a word", id)
		}
	}
	for _, id := range state.View.Jobs() {
		j := w.jobOf[id]
		if client := state.View.ClientOf(id); client != j.client {
			t.Fatalf("job %d is that of %s, and was that of %s", id, client, j.client)
		}
		if truth.View.Spec(id) == nil {
			continue
		}
		done := state.Status.Job(id).State == task.Done
		if done && ((!truth.View.Over(id) && !j.hasRemade) || truth.View.Size(id) != state.View.Size(id)) {
			t.Fatalf("job %d is done with %d tasks, and had %+v", id, state.View.Size(id), truth.Status.Job(id).Counts)
		}
		for o := range state.View.Size(id) {
			w.checkSalvagedTask(t, state, task.ID{Job: id, Ordinal: task.Ordinal(o)})
		}
		if len(losses.Gaps) > 0 && task.At(state.Status.Job(id).Submitted) > losses.Gaps[0].From {
			tally["results after a gap"] += state.Status.Job(id).Counts.Done
		}
	}
}

func (w *world) checkSalvagedTask(t *testing.T, state *core.State, id task.ID) {
	saved, was, item := state.Status.Task(id), w.server.state.Status.Task(id), w.jobOf[id.Job].tasks[id.Ordinal]
	if item.step.Service && w.jobOf[id.Job].retries > 0 { // a retry brings back a service that was done
		return
	}
	// A call whose value was lost has really been done before. If its value is asked for, the loss is found out anew.
	doneBefore := item.remade && w.succeededAt(saved.Last, was.Last)
	if saved.State == task.Done && !doneBefore && (was.State != task.Done || saved.Last != was.Last) {
		t.Fatalf("task %v is done at %d, and was %s at %d", id, saved.Last, was.State, was.Last)
	}
	// A task whose limit grows runs again, although it has no lost retries.
	onlyOnce := item.step.LostRetries == 0 && (was.Needs.MaxMem == 0 || was.State.Final())
	if onlyOnce && !saved.State.Final() && w.hasRun(was.Last) && w.jobOf[id.Job].retries == 0 {
		t.Fatalf("task %v may run only once, was %s, and is %s", id, was.State, saved.State)
	}
}

// hasRun reports whether any of a task's attempts has ended, other than for lack of an input.
func (w *world) hasRun(last protocol.Ref) bool {
	for last != 0 && w.pastAt(last).Ending.Cause == task.InputLost {
		last = w.pastAt(last).Previous
	}
	return last != 0
}

// succeededAt reports whether an attempt has succeeded, and is a task's last attempt or one before that.
func (w *world) succeededAt(ref, last protocol.Ref) bool {
	for last != 0 && last != ref {
		last = w.pastAt(last).Previous
	}
	return last != 0 && w.pastAt(last).Ending.Cause == task.Succeeded
}

// finish runs what is left on new workers, whose tasks all succeed.
func (w *world) finish(t *testing.T, state *core.State) {
	now := w.now
	state.Advance(now)
	state.Begin(w.disk.epoch+1, false, noHistory{})
	for _, worker := range state.Status.Workers() {
		state.Workers.Died(placement.WorkerID(worker.ID))
	}
	for _, j := range w.jobs {
		if state.View.Spec(j.id) == nil {
			continue
		}
		if seq, open := state.View.NextSubmission(j.id); open {
			_, err := state.Jobs.Submit(&task.Submission{Client: state.View.ClientOf(j.id), Seq: seq})
			must(t, err)
		}
	}
	for i := range 4 {
		name := fmt.Sprint("new", i)
		size := placement.Size{CPUs: 64, Mem: 128, GPUs: 32}
		_, err := state.Workers.Join(&protocol.Hello{Identity: protocol.Identity{Token: name, Host: name, Size: size}})
		must(t, err)
	}
	for range 10_000 {
		if unfinished, _ := state.View.Workload(); !unfinished {
			must(t, state.Validate())
			return
		}
		now = now.Add(time.Second)
		state.Advance(now)
		for _, worker := range state.Status.Workers() {
			state.Workers.Heard(placement.WorkerID(worker.ID))
		}
		for job, step := range state.Growth.DueLists() { // this server has no files, so each list fails
			state.Growth.TakeList(state.Growth.Basis(job), step, &task.Growth{Step: step}, errBadList)
		}
		state.Place()
		effects := state.Effects()
		state.Committed(effects.Mark)
		for _, o := range slices.Concat(effects.Orders, effects.Promises) {
			if a := o.Order.Start; a != nil {
				ending := task.Ending{Started: now, Ended: now}
				state.Attempts.Report(o.Worker, &protocol.Report{Attempt: a.Attempt, Ending: ending})
			}
		}
		state.SetFixed(true)
		state.Tick()
	}
	t.Fatalf("the work never ends: %+v", state.Status.Jobs())
}
