package core

import (
	"cmp"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/core/sorted"
	"github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Values takes what clients say about large values.
type Values struct {
	// Table takes the news of workers and of the disk, which need no check against the jobs.
	Table *values.Table

	server *conditions.Server
	jobs   *jobTable
}

// Release takes what a job's client will never name again.
func (vs *Values) Release(id task.JobID, request api.Release) error {
	j := vs.jobs.byID[id]
	if err := cmp.Or(checkOrdinals(j, request.Futures...), task.ValidateBlobNames(request.Blobs)); err != nil {
		return err
	}
	if j.Spec.Python != nil {
		vs.Table.Release(id, request, func(o task.Ordinal) bool { return !final(j.Phases[o]) })
	}
	return nil
}

// Locate says where a call's large values are. For a task that has ended without success, it says nothing.
func (vs *Values) Locate(id task.ID, stored bool) (values.Location, error) {
	j := vs.jobs.byID[id.Job]
	if err := checkOrdinals(j, id.Ordinal); err != nil {
		return values.Location{}, err
	}
	switch p := j.Phases[id.Ordinal]; {
	case p == done:
		return vs.Table.Locate(id, stored), nil
	case final(p):
		return values.Location{}, nil
	case !vs.server.Live || j.dormant:
		return values.Location{Failure: "its value has yet to be made; start a cluster with `sortie up`"}, nil
	case vs.Table.Lineage.HasRun(id):
		return values.Location{Waiting: values.BeingRemade}, nil
	}
	return values.Location{Waiting: "it has not finished"}, nil
}

// tick releases the values of the jobs that have ended, and whose clients have gone without saying so.
func (vs *Values) tick() {
	for _, j := range sorted.Where(vs.jobs.unreleased, func(j *job) bool { return j.clients == 0 }) {
		if !j.over() || !j.Attached || !vs.Table.Lineage.Awaits(j.ID) {
			delete(vs.jobs.unreleased, j.ID)
		} else if vs.server.Since(j.lastSeen) > max(ClientGrace, j.Spec.Grace) {
			vs.Table.Release(j.ID, api.Release{All: true}, nil)
		}
	}
	vs.Table.Tick()
}
