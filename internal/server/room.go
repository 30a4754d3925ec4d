package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// largestJobs is how many jobs are named when the disk is full.
	largestJobs = 5
	// viewPatience is how long a view waits for a look at the disk, before it does with the last.
	viewPatience = time.Second
)

// usage is the bytes in the directory's files, with what waits to be written to them.
type usage struct {
	segments map[core.Segment]int64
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
	err := s.glance(func() { view.Jobs = used.largest(s.core) })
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

// latest is something that is read from a disk which may hang. One goroutine at most reads it.
type latest[T any] struct {
	mu      sync.Mutex
	value   T
	reading chan struct{}
	due     time.Time // of the reading
}

// get returns a fresh value if it comes within [viewPatience], and otherwise the last.
func (l *latest[T]) get(read func() T) T {
	l.mu.Lock()
	if l.reading == nil {
		done := make(chan struct{})
		l.reading, l.due = done, time.Now().Add(viewPatience)
		go func() {
			value := read()
			l.mu.Lock()
			defer l.mu.Unlock()
			l.value, l.reading = value, nil
			close(done)
		}()
	}
	done, due := l.reading, l.due
	l.mu.Unlock()
	select {
	case <-done:
	case <-time.After(time.Until(due)):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}
