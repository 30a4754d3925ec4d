package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

// largestJobs is how many jobs are named when the disk is full.
const largestJobs = 5

// usage is the bytes in the directory's files, with what waits to be written to them.
type usage struct {
	segments map[protocol.Segment]int64
	blobs    map[task.JobID]int64
}

func (s *Server) measure() usage { return usage{s.store.Sizes(), s.blobs.Sizes()} }

func (u usage) total() (bytes int64) {
	for _, size := range slices.Concat(slices.Collect(maps.Values(u.segments)), slices.Collect(maps.Values(u.blobs))) {
		bytes += size
	}
	return bytes
}

// largest lists the jobs whose forgetting would free the most.
func (u usage) largest(state *core.State) (jobs []api.JobSize) {
	sizes := map[task.JobID]int64{}
	maps.Copy(sizes, u.blobs)
	for segment, job := range state.UsedSegments() {
		sizes[job] += u.segments[segment]
	}
	for id, bytes := range sizes {
		if j := state.Jobs[id]; j != nil && bytes > 0 {
			jobs = append(jobs, api.JobSize{ID: id, Name: j.Spec.Name, Bytes: bytes, Ended: state.Over(id)})
		}
	}
	slices.SortFunc(jobs, func(a, b api.JobSize) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.ID, b.ID)) })
	return jobs[:min(len(jobs), largestJobs)]
}

// storageView is nil while the disk is sound.
func (s *Server) storageView() (*api.Storage, error) {
	t := s.health.trouble()
	if t == nil {
		return nil, nil
	}
	view := t.view()
	if !t.full {
		return view, nil
	}
	used := s.usage.get(s.measure)
	err := s.glance(&earlyAnswers{}, func() { view.Jobs = used.largest(s.core) })
	view.Reason += "; " + describeSizes(view.Jobs)
	return view, err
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
		return "no job takes much of the room"
	}
	return "of the jobs, the most room goes to " + strings.Join(parts, ", ")
}
