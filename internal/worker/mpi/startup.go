package mpi

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1"
)

// startupLooks is how many times within its time limit the start-up is looked at.
const startupLooks = 12

// startupCheck follows a world through MPI's start-up. A part fails if its ranks wait too long. The server then stops
// the other parts, and each part says which of its ranks had not arrived.
type startupCheck struct {
	next        time.Time // when to look again
	since       time.Time // when ranks were first seen to wait
	connections uint64    // the worker's count of connections at that time
	openMPIDone bool      // Open MPI has been seen to finish its start-up
	missing     string    // names the ranks that had not arrived when the world failed
}

func startupLimit(r *ranks) time.Duration {
	return cmp.Or(r.attempt.Step.Startup, time.Minute+time.Duration(len(r.plan.Layout))*time.Second)
}

// stages says how far each local rank has come, whichever protocol it speaks.
func (s *startupCheck) stages(r *ranks) []pmi1.Stage {
	var openMPI map[int]pmi1.Stage
	if !s.openMPIDone {
		openMPI = r.openMPIStages()
	}
	stages := r.pmi.stages()
	for local, m := range r.members {
		if m != nil {
			s.openMPIDone = s.openMPIDone || openMPI[m.Process.PID] >= pmi1.Started
			stages[local] = max(stages[local], openMPI[m.Process.PID])
		}
	}
	return stages
}

// check fails a world whose start-up takes too long, and returns when to look again.
func (s *startupCheck) check(r *ranks, now time.Time) time.Time {
	if r.group.Verdict.Ending != nil || now.Before(s.next) {
		return s.next
	}
	waiting := !r.allStarted()
	if !waiting && !s.next.IsZero() && r.plan.Layout.Size() > 1 {
		stages := s.stages(r)
		waiting = slices.Contains(stages, pmi1.Begun) || slices.Contains(stages, pmi1.Meeting)
	}
	limit := startupLimit(r)
	// Nodes meet through the server, so time without a server does not count.
	switch connections, connected := r.attempt.Host.Link.Connections(); {
	case !waiting || (!connected && len(r.plan.Layout) > 1):
		s.since = time.Time{}
	case s.since.IsZero() || connections != s.connections:
		s.since, s.connections = now, connections
	case now.Sub(s.since) >= limit:
		reason := fmt.Sprint("MPI's start-up did not finish within ", limit)
		if !r.allStarted() {
			reason = fmt.Sprint(r.plan.Name(), " did not start all ranks within ", limit)
		}
		r.group.Decide(task.Ending{Cause: task.Hung, ExitCode: program.CodeTimedOut, Reason: reason}, 0)
	}
	s.next = now.Add(limit / startupLooks)
	return s.next
}

// noteMissing records which ranks have not come to meet the others. It must be called before the ranks are killed.
func (s *startupCheck) noteMissing(r *ranks) {
	var missing []int
	for local, stage := range s.stages(r) {
		if m := r.members[local]; stage < pmi1.Meeting && !s.openMPIDone && (m == nil || !m.Done) {
			missing = append(missing, r.first+local)
		}
	}
	if len(missing) > 0 {
		s.missing = nameRanks(r.attempt, missing)
	}
}
