package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// serve plans a service's readiness, and returns when and how its attempt ends.
func (k *worker) serve(p *part, cause task.Cause) (time.Duration, task.Cause) {
	if k.chance(0.05) {
		return k.within(k.pace), task.NotReady
	}
	if p.MPI == nil || p.MPI.Part == 0 {
		k.whileRunning(p, k.within(k.pace), func() {
			k.tally["ready services"]++
			p.ready = &protocol.Ready{Attempt: p.Attempt, Endpoint: task.Endpoint{Host: k.identity.Host, Port: k.tally["ready services"]}}
			k.attempts[p.Attempt].address = p.ready.Endpoint.Address()
			k.sendReady(p)
		})
	}
	if lasts := k.within(4 * k.pace); lasts < p.Time && (cause != task.Succeeded || k.chance(0.2)) {
		return lasts, cause
	}
	return p.Time, task.TimedOut
}

func (k *worker) sendReady(p *part) {
	k.send(func(state *core.State, id placement.WorkerID) { state.Attempts.Ready(id, p.ready) })
}

func (t *item) listened() bool {
	return slices.ContainsFunc(t.runs, func(a *attempt) bool { return a.address != "" })
}

// checkAddresses holds a dispatch to naming, for each service of its job that it waits for, where that really listened.
func (s *server) checkAddresses(assignment *protocol.Assignment) {
	a := s.attempts[assignment.Attempt]
	var given []string
	for _, variable := range assignment.Services {
		if addresses, found := strings.CutPrefix(variable, protocol.ServiceVariable+"="); found {
			given = strings.Split(addresses, ",")
			s.tally["users of services"]++
		}
	}
	for _, input := range a.item.inputs {
		named := func(run *attempt) bool { return slices.Contains(given, run.address) }
		s.require(!input.step.Service || slices.ContainsFunc(input.runs, named), "task %v is not told where its service is", a.id)
	}
}
