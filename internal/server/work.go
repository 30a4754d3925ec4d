package server

import (
	"net/http"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
)

func (s *Server) getWork(r *http.Request) (any, error) {
	var work api.Work
	err := s.onJob(r, func(id task.JobID) error {
		job := s.core.Jobs[id]
		needs := make([][]task.Needs, len(job.Steps))
		for _, batch := range job.Batches {
			needs[batch.Step] = append(needs[batch.Step], batch.Needs...)
		}
		for i, step := range job.Steps {
			work.Flags = append(work.Flags, api.DecidingFlags(step, needs[i]))
		}
		work.Variables, work.Stdin = environ.Digest(job.Spec.Env), job.Spec.Stdin
		return nil
	})
	return work, err
}
