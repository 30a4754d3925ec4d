package server

import (
	"context"
	"strconv"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Submit is POST /v1/jobs for a client in this process. The submission becomes the server's.
func (s *Server) Submit(ctx context.Context, submission *task.Submission) (job task.JobID, err error) {
	if stopped := s.submit(ctx, submission, func() { job, err = s.core.Submit(submission) }); stopped != nil {
		return 0, stopped
	}
	return job, err
}

// Results is GET /v1/jobs/JOB/results for a client in this process.
func (s *Server) Results(ctx context.Context, job task.JobID, cursor int) (api.Results, error) {
	return s.results(ctx, strconv.Itoa(int(job)), cursor, nil)
}

// ResultsAndRecords is [Server.Results] with the log records after a cursor of their own.
func (s *Server) ResultsAndRecords(ctx context.Context, job task.JobID, cursor int, records uint64) (api.Results, error) {
	return s.results(ctx, strconv.Itoa(int(job)), cursor, &records)
}
