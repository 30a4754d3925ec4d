package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/health"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/storage"
	"github.com/sortie-hpc/sortie/internal/task"
)

// largestJobs is how many jobs are named when the disk is full.
const largestJobs = 5

// diskView describes a disk that is in trouble, for `status` and `why`.
type diskView struct {
	loop    Loop
	files   *storage.Files
	trouble func() *health.Trouble
	usage   storage.Cached[diskUsage]
}

// diskUsage is the bytes in the directory's files, with the bytes that wait to be written to them.
type diskUsage struct {
	segments map[protocol.Segment]int64
	blobs    map[task.JobID]int64
}

// describe returns nil while the disk is sound. For a full disk it names the jobs that take the most space.
func (d *diskView) describe() (*api.Storage, error) {
	t := d.trouble()
	if t == nil {
		return nil, nil
	}
	view := &api.Storage{State: api.StorageStalled, Since: t.Since, Reason: t.Reason, Advice: t.Advice}
	if !t.Full {
		return view, nil
	}
	view.State = api.StorageFull
	usage := d.usage.Get(func() diskUsage { return diskUsage{d.files.History.Sizes(), d.files.Blobs.Sizes()} })
	_, err := d.loop.Glance(func(s *reactor.Reactor) { view.Jobs = usage.largest(s.Core) })
	view.Reason += ". " + describeSizes(view.Jobs)
	return view, err
}

// largest lists the jobs that would free the most space if they were forgotten.
func (u diskUsage) largest(state *core.State) (jobs []api.JobSize) {
	sizes := map[task.JobID]int64{}
	maps.Copy(sizes, u.blobs)
	for segment, job := range state.View.UsedSegments() {
		sizes[job] += u.segments[segment]
	}
	for id, bytes := range sizes {
		if spec := state.View.Spec(id); spec != nil && bytes > 0 {
			jobs = append(jobs, api.JobSize{ID: id, Name: spec.Name, Bytes: bytes, Ended: state.View.Over(id)})
		}
	}
	slices.SortFunc(jobs, func(a, b api.JobSize) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.ID, b.ID))
	})
	return jobs[:min(len(jobs), largestJobs)]
}

func describeSizes(jobs []api.JobSize) string {
	var parts []string
	for _, job := range jobs {
		name := fmt.Sprint("job ", job.ID)
		if job.Name != "" {
			name += " (" + job.Name + ")"
		}
		parts = append(parts, name+" with "+task.FormatBytes(job.Bytes))
	}
	if parts == nil {
		return "No job takes much of the space"
	}
	return "Among the jobs, the most space goes to " + strings.Join(parts, ", then ")
}
