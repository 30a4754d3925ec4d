package sim

import (
	"fmt"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

var someNeeds = []task.Needs{
	{CPUs: 1}, {CPUs: 1}, {CPUs: 1}, {CPUs: 1}, {CPUs: 2}, {CPUs: 4},
	{CPUs: 1, Mem: 3}, {CPUs: 1, GPUs: 300}, {CPUs: 1, GPUs: 500}, {CPUs: 1, GPUs: 2000},
	{CPUs: 1, Exclusive: true}, {CPUs: 1, Time: 5 * time.Second},
	{CPUs: 1, Mem: 1, MaxMem: 4}, {CPUs: 1, Mem: 1, MaxMem: 1000}, {CPUs: 1, Ranks: 2, Mem: 1, MaxMem: 1000},
	{CPUs: 1, Ranks: 2}, {CPUs: 1, Ranks: 6}, {CPUs: 1, Ranks: 3, Nodes: 2, Mem: 2},
	{CPUs: 1, Ranks: 4, RanksPerNode: 2, GPUs: 500}, {CPUs: 1, Ranks: 2, Nodes: 2},
	{CPUs: 1, Uses: "licence=1"}, {CPUs: 1, Uses: "licence=1"}, {CPUs: 2, Uses: "licence=3"}, {CPUs: 1, Uses: "port=1"},
	{CPUs: 1, Ranks: 2, Nodes: 2, Uses: "licence=2,port=2"},
}

// These are the counted resources of the cluster, and of each of its large workers. A port counts in both.
const (
	clusterResources task.Resources = "licence=3,port=3"
	workerResources  task.Resources = "port=2"
)

// impossible tasks fail once the workers are known to be all that there will be.
var impossible = task.Needs{CPUs: 1, Labels: "kind=none"}

// newJob draws a job, with the submissions that make it.
func (w *world) newJob() *job {
	j := &job{
		client:      fmt.Sprint("client", len(w.jobs)),
		duration:    pick(w, 2*time.Millisecond, 10*time.Millisecond, w.pace, 2*w.pace),
		failureRate: pick(w, 0, 0, 0.05, 0.3, 1),
		limit:       pick(w, 0, 0, 0, 1, 3),
	}
	spec := &task.Job{Priority: pick(w, 0, 0, 0, 1, -1), MaxRunning: j.limit}
	for _, earlier := range w.jobs {
		if earlier.acknowledged > 0 && !earlier.forgotten && w.chance(0.2) {
			j.after, spec.After = append(j.after, earlier), append(spec.After, earlier.id)
		} else if earlier.acknowledged > 0 && !earlier.forgotten && w.chance(0.1) {
			j.afterAny, spec.AfterAny = append(j.afterAny, earlier), append(spec.AfterAny, earlier.id)
		}
	}
	pick(w, w.drawArray, w.drawArray, w.drawWorkflow, w.drawExecutor, w.drawExecutor)(j)
	for seq, sub := range j.unsent {
		sub.Client, sub.Seq, sub.Open = j.client, uint64(seq), seq < len(j.unsent)-1
	}
	j.unsent[0].Job = spec
	if j.unsent[0].Steps[0].Source == task.Calls {
		spec.Python = &task.Python{Executable: "python"}
		// A retry of an earlier job could revive an attached executor's calls, which keep no arguments for that.
		j.attached = len(j.after) == 0 && w.chance(0.7)
		spec.Attached = j.attached
	}
	return j
}

func (w *world) drawStep(source task.Source) task.Step {
	step := task.Step{Source: source, Priority: pick(w, 0, 0, 0, 1), MaxRunning: pick(w, 0, 0, 0, 2)}
	step.LostRetries = pick(w, 0, 1, 3, 3, 3)
	if step.LostRetries > 0 {
		step.Retries = pick(w, 0, 0, 1, 2)
	}
	if source != task.Calls {
		step.Argv, step.Service = []string{"work"}, w.chance(0.1)
	}
	if !step.Service && w.chance(0.5) {
		step.Creates = task.Paths{"result{index}"}
	}
	return step
}

func (w *world) drawBatch(step, count int) task.Batch {
	batch := task.Batch{Step: step, Range: task.Range{{Step: 1, Count: count}}}
	batch.Needs = []task.Needs{pick(w, someNeeds...)}
	if w.chance(0.2) {
		batch.Needs = append(batch.Needs, pick(w, pick(w, someNeeds...), pick(w, someNeeds...), impossible))
		for range count {
			batch.NeedsOf = append(batch.NeedsOf, w.rand.Uint32N(2))
		}
		if count%4 == 0 { // as when an axis of a grid decides the needs
			batch.NeedsBy, batch.NeedsOf = task.Dimensions{{Every: 1 + count/4%2, Count: 2}}, batch.NeedsOf[:2]
		}
	}
	return batch
}

// drawBatchFor gives services a time limit that ends them well before the run must have settled.
func (w *world) drawBatchFor(step *task.Step, position, count int) task.Batch {
	batch := w.drawBatch(position, count)
	for i := 0; step.Service && i < len(batch.Needs); i++ {
		batch.Needs[i].Time = pick[time.Duration](w, 5, 20) * w.pace
	}
	return batch
}

func (w *world) drawArray(j *job) {
	count := 1 + w.rand.IntN(12)
	if j.duration < w.pace {
		count *= 8
	}
	step := w.drawStep(task.Array)
	if step.Service {
		count = 1 + count%2
	}
	j.unsent = []*task.Submission{{Steps: []task.Step{step}, Batches: []task.Batch{w.drawBatchFor(&step, 0, count)}}}
	for range count {
		j.tasks = append(j.tasks, &item{step: &step})
	}
}

func (w *world) drawWorkflow(j *job) {
	sub := &task.Submission{}
	width := 1 + w.rand.IntN(4)
	var items [][]*item
	for position := range 2 + w.rand.IntN(4) {
		step, own := w.drawStep(task.Array), []*item{}
		batches := pick(w, 1, 1, 1, 2)
		for range batches * width {
			own = append(own, &item{step: &step})
		}
		for earlier, theirs := range items {
			switch draw := w.rand.IntN(4); {
			case draw == 0:
				step.After = append(step.After, earlier)
				for _, t := range own {
					t.inputs = append(t.inputs, theirs...)
				}
			case draw == 1 && batches == 1 && len(theirs) == width:
				step.AfterEach = append(step.AfterEach, earlier)
				for i, t := range own {
					t.inputs = append(t.inputs, theirs[i])
				}
			}
		}
		for range batches {
			sub.Batches = append(sub.Batches, w.drawBatchFor(&step, position, width))
		}
		sub.Steps, items, j.tasks = append(sub.Steps, step), append(items, own), append(j.tasks, own...)
	}
	w.drawLateList(j, sub)
	j.unsent = []*task.Submission{sub}
}

// drawLateList may hold back the tasks of a workflow's last step, which then keep their ordinals when they come.
func (w *world) drawLateList(j *job, sub *task.Submission) {
	step, last := &sub.Steps[len(sub.Steps)-1], len(sub.Batches)-1
	if len(step.After) == 0 || sub.Batches[last-1].Step == sub.Batches[last].Step || w.chance(0.5) {
		return
	}
	step.Late, j.listed = &task.Late{Maker: step.After[0]}, sub.Batches[last]
	sub.Batches[last] = task.Batch{Step: j.listed.Step, Needs: []task.Needs{{CPUs: 1}}}
}

func (w *world) drawExecutor(j *job) {
	step, needs := w.drawStep(task.Calls), pick(w, someNeeds...)
	large := pick(w, 0, 0.5, 0.9, 1) // how many of the calls give a large value
	if large > 0 && w.chance(0.7) {
		step.Creates, step.LostRetries, j.failureRate = nil, pick(w, 1, 3, 3), min(j.failureRate, 0.05)
	}
	j.unsent, j.arguments = []*task.Submission{{Steps: []task.Step{step}}}, map[string]int{}
	for range 1 + w.rand.IntN(6) {
		batch := task.Batch{Needs: []task.Needs{pick(w, needs, needs, someNeeds[0])}}
		for range 1 + w.rand.IntN(10) {
			batch.Calls = append(batch.Calls, w.drawCall(j, &step, large))
		}
		j.unsent = append(j.unsent, &task.Submission{Batches: []task.Batch{batch}})
	}
}

// drawCall adds a call to a job, for its next submission.
func (w *world) drawCall(j *job, step *task.Step, large float64) (call task.Call) {
	seq := len(j.unsent)
	t := &item{step: step, callPlan: callPlan{random: w.chance(0.3), fetched: w.chance(0.4), lastUse: seq}}
	if w.chance(large) {
		t.size, t.once = pick[int64](w, 300<<10, 4<<20, 64<<20), w.chance(0.05)
	}
	call.Once = t.once
	for chance := 0.3 + large/2; len(j.tasks) > 0 && w.chance(chance); chance = 0.3 {
		input := pick(w, len(j.tasks)-1, w.rand.IntN(len(j.tasks)))
		call.Inputs, t.inputs = append(call.Inputs, task.Ordinal(input)), append(t.inputs, j.tasks[input])
		j.tasks[input].lastUse = seq
	}
	if w.chance(large / 3) {
		name := fmt.Sprint("part-", w.rand.IntN(4))
		call.Args.Parts, j.arguments[name] = []string{name}, seq
	}
	j.tasks = append(j.tasks, t)
	return call
}
