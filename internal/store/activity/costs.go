package activity

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

func hours(from, to task.Instant) float64 { return max(to.Since(from).Hours(), 0) }

// tally sums the attempts of one step.
type tally struct {
	api.StepCosts
	// The first four sum up all attempts: their length, and what they reserved. The last two cover only the attempts
	// whose CPU time is known.
	hours, coreHours, rankHours, gpuHours float64
	measuredHours, cpuHours               float64
}

func (t *tally) add(span *core.Interval, nodeHours float64) {
	length := hours(span.From, span.To)
	t.NodeHours += nodeHours
	switch span.Outcome {
	case core.IntervalFailed:
		t.Failed += nodeHours
	case core.IntervalCutOff:
		t.CutOff += nodeHours
	}
	if span.Attempts == 0 {
		return
	}
	t.Attempts += int(span.Attempts)
	t.Mem = max(t.Mem, int64(span.Mem))
	t.hours += length
	t.coreHours += length * float64(span.Width)
	t.rankHours += length * float64(span.Ranks)
	t.gpuHours += length * float64(span.GPUs)
	// A failed attempt may have ended before its real work began, and a lost attempt reports no use.
	if span.Outcome == core.IntervalDone || span.Outcome == core.IntervalCanceled {
		t.Measured, t.PeakMem = t.Measured+int(span.Attempts), max(t.PeakMem, int64(span.PeakMem))
		t.measuredHours, t.cpuHours = t.measuredHours+length, t.cpuHours+float64(span.CPU)/3600
	}
}

func (t *tally) join(other *tally) {
	t.Others++
	t.Attempts += other.Attempts
	t.Measured += other.Measured
	t.NodeHours += other.NodeHours
	t.Failed += other.Failed
	t.CutOff += other.CutOff
	t.hours += other.hours
	t.coreHours += other.coreHours
	t.rankHours += other.rankHours
	t.gpuHours += other.gpuHours
	t.measuredHours += other.measuredHours
	t.cpuHours += other.cpuHours
	t.PeakMem = max(t.PeakMem, other.PeakMem)
}

func (t *tally) means() api.StepCosts {
	s := t.StepCosts
	if t.hours > 0 {
		s.Seconds = t.hours * 3600 / float64(t.Attempts)
		s.Cores, s.Ranks, s.GPUs = t.coreHours/t.hours, t.rankHours/t.hours, t.gpuHours/t.hours
	}
	if t.measuredHours > 0 {
		s.BusyCores = t.cpuHours / t.measuredHours
	}
	return s
}

// Costs splits the paid time of each pool, and sums up each step, with the costliest step first.
func (r *Record) Costs() (pools []api.PoolCosts, steps []api.StepCosts) {
	type key struct {
		job  task.JobID
		step uint32
	}
	tallies := map[key]*tally{}
	used, lastEnd := make([]float64, len(r.workers)), make([]task.Instant, len(r.workers))
	t := &tally{}
	for worker, span := range r.spans(0) {
		nodeHours := hours(span.From, span.To) * float64(span.Cores) / float64(r.workers[worker].Cores)
		if span.Borrowed {
			nodeHours = 0
		}
		used[worker], lastEnd[worker] = used[worker]+nodeHours, max(lastEnd[worker], span.To)
		if t.Job != span.Job || t.Step != int(span.Step) {
			t = tallies[key{span.Job, span.Step}]
			if t == nil {
				t = &tally{StepCosts: api.StepCosts{Job: span.Job, Step: int(span.Step)}}
				tallies[key{span.Job, span.Step}] = t
			}
		}
		t.add(span, nodeHours)
	}
	steps = []api.StepCosts{}
	for _, t := range gather(slices.SortedFunc(maps.Values(tallies), costliestFirst)) {
		steps = append(steps, t.means())
	}
	return r.split(used, lastEnd), steps
}

func costliestFirst(a, b *tally) int {
	return cmp.Or(cmp.Compare(b.NodeHours, a.NodeHours), cmp.Compare(a.Job, b.Job), cmp.Compare(a.Step, b.Step))
}

// maxSeparateSteps is how many of the costliest steps are always listed by themselves.
const maxSeparateSteps = 20

// gather merges the cheaper steps that reserved the same resources, because a campaign may have thousands of small
// jobs.
func gather(tallies []*tally) []*tally {
	gathered, firsts := slices.Clone(tallies[:min(len(tallies), maxSeparateSteps)]), map[[4]float64]*tally{}
	for _, t := range tallies[len(gathered):] {
		s := t.means()
		kind := [4]float64{math.Round(s.Cores), math.Round(s.Ranks), math.Ceil(s.GPUs - 1e-6), float64(s.Mem)}
		if first := firsts[kind]; first != nil {
			first.join(t)
		} else {
			gathered, firsts[kind] = append(gathered, t), t
		}
	}
	slices.SortFunc(gathered, costliestFirst)
	return gathered
}

// split divides each pool's paid time into start-up, use, gaps and idle time. For each worker it takes the node-hours
// spent in tasks, and the end of the last task.
func (r *Record) split(used []float64, lastEnd []task.Instant) []api.PoolCosts {
	pools := map[string]*api.PoolCosts{}
	poolOf := func(stay *core.Uptime) *api.PoolCosts {
		if pools[stay.Pool] == nil {
			pools[stay.Pool] = &api.PoolCosts{Pool: stay.Pool}
		}
		return pools[stay.Pool]
	}
	joined := map[supply.BlockID]int{}
	for _, n := range r.nodes() {
		first := r.workers[n.workers[0]]
		ready := min(max(first.From, n.from), n.to)
		done, inTasks := ready, 0.0
		for _, worker := range n.workers {
			done, inTasks = max(done, min(lastEnd[worker], n.to)), inTasks+used[worker]
		}
		inTasks = min(inTasks, hours(ready, done))
		poolOf(first).Add(api.Split{
			StartUp: hours(n.from, ready), Used: inTasks, Gaps: hours(ready, done) - inTasks,
			IdleTail: hours(done, n.to),
		})
		joined[first.Block]++
	}
	for _, block := range r.blocks {
		if paid := hours(block.From, block.To); paid > 0 {
			poolOf(block).Blocks++
			poolOf(block).Add(api.Split{StartUp: paid * float64(max(block.Nodes-joined[block.Block], 0))})
		}
	}
	sorted := []api.PoolCosts{}
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		sorted = append(sorted, *pools[name])
	}
	return sorted
}
