package values

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Disk gathers the work in the cluster's directory, which the server does beside its loop.
type Disk struct {
	cluster Cluster
	lineage *Lineage
	due     DiskWork
}

// DiskWork is some of that work.
type DiskWork struct {
	// Delete lists blobs that nothing needs, once the records so far are safe. It is answered with [Disk.Deleted].
	Delete []protocol.ValueID
	// Look lists values that no worker has. A worker may have stored one as it left, without being heard.
	// Each is answered with [Table.Looked].
	Look []protocol.ValueID
}

// TakeWork hands over the work that has built up.
func (d *Disk) TakeWork() (work DiskWork) {
	work, d.due = d.due, DiskWork{}
	return work
}

// Deleted says that the server has done with some of [DiskWork.Delete].
func (d *Disk) Deleted(ids []protocol.ValueID) {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id protocol.ValueID) bool {
		j := d.lineage.jobs[id.Job]
		return j == nil || !j.Undeleted[id.Name]
	})
	if len(ids) > 0 {
		d.cluster.Record(Change{Deleted: ids})
	}
}

// Deleting reports whether some blob of a job is about to be deleted.
func (d *Disk) Deleting(id task.JobID) bool {
	j := d.lineage.jobs[id]
	return j != nil && len(j.Undeleted) > 0
}
