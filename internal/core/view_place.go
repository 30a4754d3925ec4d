package core

import (
	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Place says where a task runs. It gives no reason for a task that does not, as [Status.Task] has that.
func (v *View) Place(id task.ID) api.Place {
	j := v.jobs.byID[id.Job]
	place := api.Place{State: stateOf(j, id.Ordinal)}
	if place.State != task.Running {
		return place
	}
	if w := v.workers.byID[j.attempts.at(id.Ordinal).slot.Shares[0].Worker]; w != nil {
		_, tries := j.pastOf(id.Ordinal)
		place.Worker, place.Socket, place.Attempt = new(w.Peer()), w.Socket, tries+1
	}
	return place
}
