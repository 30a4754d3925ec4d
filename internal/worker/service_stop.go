package worker

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// savingPoll is how often the worker looks whether a retired service's last process has gone.
const savingPoll = 50 * time.Millisecond

// retired is the ending of a service whose job needs it no longer. It may be about to save the job's results.
var retired = task.Ending{Cause: task.Stopped, Reason: "its job's other tasks have ended"}

// stopEnding is the ending that an order to stop gives.
func stopEnding(order *protocol.Order) task.Ending {
	if order.Retire {
		return retired
	}
	return task.Ending{Cause: task.Stopped, Reason: "it was stopped"}
}

// graceFor is the time between SIGTERM and SIGKILL.
func graceFor(ending task.Ending) time.Duration {
	if ending.Reason == retired.Reason {
		return protocol.RetireGrace
	}
	return termGrace
}

// stillRetiring reports whether any process of a retired service is left. A wrapper
// script dies of SIGTERM at once, while the program that it started saves.
func stillRetiring(g *group) bool {
	isRetired := g.verdict != nil && g.verdict.Reason == retired.Reason
	return isRetired && !g.killed && process.GroupsLive(g.processes(false)...)
}
