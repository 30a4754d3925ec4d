package worker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// startupLooks is how often in its time limit the start-up is looked at.
const startupLooks = 12

// startup follows a world through MPI's start-up. A part whose ranks wait too long fails. That
// stops the others, and each then says which of its ranks had not come.
type startup struct {
	next    time.Time // of looking
	since   time.Time // when ranks were first seen to wait
	dials   uint64    // the worker's, at that time
	opened  bool      // Open MPI has been seen to finish it
	missing string
}

func (g *group) startupLimit() time.Duration {
	return cmp.Or(g.step.Startup, time.Minute+time.Duration(len(g.world.Layout))*time.Second)
}

// stages says how far each local rank has come, by whichever protocol it speaks.
func (g *group) stages() []pmi1.Stage {
	world := g.world
	var open map[int]pmi1.Stage
	if !world.startup.opened {
		open = world.openMPIStages()
	}
	stages := make([]pmi1.Stage, len(world.ranks))
	g.inspect(func(engine *pmi1.Engine) {
		for local, m := range world.ranks {
			if stages[local] = engine.Stage(world.first + local); m != nil {
				world.startup.opened = world.startup.opened || open[m.PID] >= pmi1.Started
				stages[local] = max(stages[local], open[m.PID], m.overheard)
			}
		}
	})
	return stages
}

// openMPIStages costs a walk over all processes, so it is empty where there can be no Open MPI.
func (w *world) openMPIStages() map[int]pmi1.Stage {
	if w.outside == nil || w.Launcher == task.Hydra || (w.Library.Family != "" && w.Library.Family != launcher.OpenMPI) {
		return nil
	}
	return launcher.OpenMPIStages(w.groups())
}

// tendStartup fails a world whose start-up takes too long, and returns when to look again.
func (g *group) tendStartup(now time.Time) time.Time {
	s, limit := &g.world.startup, g.startupLimit()
	if g.verdict != nil || now.Before(s.next) {
		return s.next
	}
	unlaunched := slices.Contains(g.world.ranks, nil)
	waiting := unlaunched
	if !s.next.IsZero() && !waiting && g.world.Layout.Size() > 1 {
		waiting = slices.ContainsFunc(g.stages(), func(stage pmi1.Stage) bool { return stage == pmi1.Begun || stage == pmi1.Meeting })
	}
	// Nodes meet through the server, so the time without one does not count.
	g.worker.mu.Lock()
	dials, cutOff := g.worker.dials, g.worker.outbox == nil && len(g.world.Layout) > 1
	g.worker.mu.Unlock()
	switch {
	case !waiting || cutOff:
		s.since = time.Time{}
	case s.since.IsZero() || dials != s.dials:
		s.since, s.dials = now, dials
	case now.Sub(s.since) >= limit:
		reason := fmt.Sprint("MPI's start-up did not finish within ", limit)
		if unlaunched {
			reason = fmt.Sprint(g.world.Name(), " did not start all ranks within ", limit)
		}
		g.decide(task.Ending{Cause: task.Hung, ExitCode: program.CodeTimedOut, Reason: reason}, 0)
	}
	s.next = now.Add(limit / startupLooks)
	return s.next
}

// noteMissing records which ranks have not come to meet the others. It must precede their end.
func (g *group) noteMissing() {
	var missing []int
	for local, stage := range g.stages() {
		if m := g.world.ranks[local]; stage < pmi1.Meeting && !g.world.startup.opened && (m == nil || !m.exited) {
			missing = append(missing, g.world.first+local)
		}
	}
	if len(missing) > 0 {
		g.world.startup.missing = nameRanks(missing) + " on " + g.MPI.Hosts[g.MPI.Part]
	}
}

// markUnstarted counts as missing the ranks of a part that was stopped before it could start them.
func (a *attempt) markUnstarted(ending task.Ending) task.Ending {
	if a.MPI != nil && a.pmi == nil && ending.Cause == task.Stopped { // only this goroutine sets a.pmi of such a part
		ranks := make([]int, a.MPI.Ranks[a.MPI.Part])
		for local := range ranks {
			ranks[local] = pmi1.Layout(a.MPI.Ranks).First(a.MPI.Part) + local
		}
		ending.Missing = nameRanks(ranks) + " on " + a.MPI.Hosts[a.MPI.Part] + ", still waiting for the task's directory or files"
	}
	return ending
}

// nameRanks writes rising numbers as in "ranks 0-2, 5".
func nameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	var runs []string
	for start, end := 0, 1; start < len(ranks); end++ {
		if end < len(ranks) && ranks[end] == ranks[end-1]+1 {
			continue
		}
		if runs = append(runs, fmt.Sprint(ranks[start])); end-start > 1 {
			runs[len(runs)-1] += fmt.Sprint("-", ranks[end-1])
		}
		start = end
	}
	return "ranks " + strings.Join(runs, ", ")
}
