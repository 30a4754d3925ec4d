package sim

import (
	"slices"
	"strings"
	"time"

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
			endpoint := task.Endpoint{Host: k.identity.Host, Port: k.tally["ready services"]}
			k.attempts[p.Attempt].address = endpoint.Address()
			k.mailbox.Ready(&p.entry, endpoint)
		})
	}
	if lasts := k.within(4 * k.pace); lasts < p.Time && (cause != task.Succeeded || k.chance(0.2)) {
		return lasts, cause
	}
	return p.Time, task.TimedOut
}

func (t *item) listened() bool {
	return slices.ContainsFunc(t.runs, func(a *attempt) bool { return a.address != "" })
}

// checkAddresses requires that a dispatch names, for each service that the task waits for, an address at which
// that service has really listened.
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
		told := !input.step.Service || slices.ContainsFunc(input.runs, named)
		s.require(told, "task %v is not told where its service is", a.id)
	}
}
