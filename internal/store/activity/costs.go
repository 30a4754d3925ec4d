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

func (t *tally) add(interval *core.Interval, nodeHours float64) {
	length := hours(interval.From, interval.To)
	t.NodeHours += nodeHours
	switch interval.Outcome {
	case core.IntervalFailed:
		t.Failed += nodeHours
	case core.IntervalCutOff:
		t.CutOff += nodeHours
	}
	if interval.Attempts == 0 {
		return
	}
	t.Attempts += int(interval.Attempts)
	t.Mem = max(t.Mem, int64(interval.Mem))
	t.hours += length
	t.coreHours += length * float64(interval.Width)
	t.rankHours += length * float64(interval.Ranks)
	t.gpuHours += length * float64(interval.GPUs)
	// A failed attempt may have ended before its real work began, and a lost attempt reports no use.
	if interval.Outcome == core.IntervalDone || interval.Outcome == core.IntervalCanceled {
		t.Measured, t.PeakMem = t.Measured+int(interval.Attempts), max(t.PeakMem, int64(interval.PeakMem))
		t.measuredHours, t.cpuHours = t.measuredHours+length, t.cpuHours+float64(interval.CPU)/3600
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
	r.eachInterval(0, func(worker int, interval *core.Interval) {
		nodeHours := hours(interval.From, interval.To) * float64(interval.Cores) / float64(r.workers[worker].Cores)
		if interval.Borrowed {
			nodeHours = 0
		}
		used[worker], lastEnd[worker] = used[worker]+nodeHours, max(lastEnd[worker], interval.To)
		if t.Job != interval.Job || t.Step != int(interval.Step) {
			t = tallies[key{interval.Job, interval.Step}]
			if t == nil {
				t = &tally{StepCosts: api.StepCosts{Job: interval.Job, Step: int(interval.Step)}}
				tallies[key{interval.Job, interval.Step}] = t
			}
		}
		t.add(interval, nodeHours)
	})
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
	poolOf := func(uptime *core.Uptime) *api.PoolCosts {
		if pools[uptime.Pool] == nil {
			pools[uptime.Pool] = &api.PoolCosts{Pool: uptime.Pool}
		}
		return pools[uptime.Pool]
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
