package activity

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// notable is the fraction of a pool's or a step's node-hours from which a waste is worth advice.
	notable = 0.2
	// negligible is the fraction of all paid node-hours below which no waste is worth advice.
	negligible = 0.01
	// minMeasuredSeconds is how long a task must run for its CPU time to mean anything.
	minMeasuredSeconds = 0.5
	maxAdvice          = 8
)

func percent(part, whole float64) string { return fmt.Sprintf("%.0f%%", 100*part/whole) }

// Advise says what would have saved node-hours, with the largest saving first.
func Advise(report *api.Report) []api.Advice {
	all := []api.Advice{}
	for i := range report.Pools {
		all = append(all, advisePool(&report.Pools[i])...)
	}
	for i := range report.Steps {
		all = append(all, adviseStep(&report.Steps[i])...)
	}
	all = slices.DeleteFunc(all, func(a api.Advice) bool { return a.NodeHours < negligible*report.Total.Paid })
	slices.SortStableFunc(all, func(a, b api.Advice) int { return cmp.Compare(b.NodeHours, a.NodeHours) })
	return all[:min(len(all), maxAdvice)]
}

func advisePool(p *api.PoolCosts) (advice []api.Advice) {
	whose := "the workers' time"
	if p.Pool != "" {
		whose = "the paid time of pool " + p.Pool
	}
	note := func(hours float64, finding, inBlocks, otherwise string) {
		if hours > notable*p.Paid {
			a := api.Advice{
				Finding: percent(hours, p.Paid) + " of " + whose + " " + finding, Remedy: otherwise, NodeHours: hours,
			}
			if p.Blocks > 0 {
				a.Remedy = inBlocks
			}
			advice = append(advice, a)
		}
	}
	note(p.StartUp, "went by before a worker had joined.",
		"Make the pool's setup quicker, or use fewer and longer blocks. `sortie blocks` shows any that failed.", "")
	note(p.Gaps, "was gaps beside and between tasks.",
		"Submit work sooner, choose task sizes that divide a node, or ask for fewer or smaller blocks.",
		"Submit work sooner, choose task sizes that divide a node, or use fewer nodes.")
	note(p.IdleTail, "came after a node's last task.",
		"Lower the pool's idle, or its nodes: a block stays whole until its last task has ended.",
		"Where that time is paid for, let a site file's pool take nodes and give them back.")
	return advice
}

func adviseStep(s *api.StepCosts) (advice []api.Advice) {
	note := func(hours float64, remedy, format string, values ...any) {
		advice = append(advice, api.Advice{
			Finding: "In " + s.Name + ", " + fmt.Sprintf(format, values...), Remedy: remedy, NodeHours: hours,
		})
	}
	perRank, ranks := "", max(s.Ranks, 1)
	if s.Ranks > 0 {
		perRank = "-per-rank"
	}
	// A rank that has a GPU needs one core to drive it, so that core is not counted as wasted.
	onlyDrivesGPU := s.GPUs > 0 && s.Cores <= 1.5*ranks
	if s.Measured > 0 && s.Seconds >= minMeasuredSeconds && s.BusyCores < s.Cores/2 && !onlyDrivesGPU {
		remedy := "They mostly wait, as for files or the network, so faster cores or more of them would not help."
		if enough := math.Ceil(max(s.BusyCores/ranks, 0.01)); enough < math.Round(s.Cores/ranks) {
			remedy = fmt.Sprintf("Try --cpus%s %.0f, or see that the program starts as many threads as $SORTIE_CPUS.",
				perRank, enough)
		}
		cores := fmt.Sprintf("%.1f cores", s.Cores)
		if whole := math.Round(s.Cores); math.Abs(whole-s.Cores) < 0.05 {
			cores = task.Plural(int(whole), "core")
		}
		note((s.NodeHours-s.Failed-s.CutOff)*(1-s.BusyCores/s.Cores), remedy, "tasks reserved %s and used %.1f.", cores,
			s.BusyCores)
	}
	// Costs are counted in cores. Cores that stayed idle for lack of memory show as the pool's gaps, so the saving here
	// is only an estimate.
	const margin, unit = 1.25, 128 << 20
	enough := int64(math.Ceil(float64(s.PeakMem)*margin/ranks/unit)) * unit
	if s.Measured > 0 && s.PeakMem > 0 && float64(s.Mem) > 2*ranks*float64(enough) {
		note(s.NodeHours*notable, fmt.Sprintf("With --mem%s %s, more of them may fit a node.", perRank,
			task.FormatBytes(enough)),
			"tasks reserved %s of memory and used at most %s.", task.FormatBytes(s.Mem), task.FormatBytes(s.PeakMem))
	}
	if s.Failed > notable*s.NodeHours {
		note(s.Failed, fmt.Sprintf("`sortie why %d` groups the failures. "+
			"Try a few tasks before many, and end stuck ones with --silence.", s.Job),
			"%s of the time went on attempts that failed.", percent(s.Failed, s.NodeHours))
	}
	if s.CutOff > notable*s.NodeHours {
		note(s.CutOff, "Give --time, so that a task starts only where it fits, or --checkpoint, "+
			"so that it goes on where it was.",
			"%s of the time went on attempts that ended with their worker or block.", percent(s.CutOff, s.NodeHours))
	}
	return advice
}
