package relay

import (
	"context"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Stdin matches the requests of workers for standard input with the answers of clients. Package client/stdin describes
// the whole protocol. Stdin holds a request only while the worker waits, and never stores input.
// The zero value is ready for use.
type Stdin struct {
	mu      sync.Mutex
	waiting []*stdinRequest
	asked   chan struct{} // closed at the next request, if a client waits for one
}

type stdinRequest struct {
	job    task.JobID
	offset int64
	answer chan *api.StdinPiece
}

// Ask returns the piece at an offset, or nil if ctx ends first.
func (s *Stdin) Ask(ctx context.Context, job task.JobID, offset int64) *api.StdinPiece {
	a := &stdinRequest{job, offset, make(chan *api.StdinPiece, 1)}
	s.mu.Lock()
	s.waiting = append(s.waiting, a)
	if s.asked != nil {
		close(s.asked)
		s.asked = nil
	}
	s.mu.Unlock()
	select {
	case piece := <-a.answer:
		return piece
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = slices.DeleteFunc(s.waiting, func(other *stdinRequest) bool { return other == a })
	return nil
}

// Answer gives a piece to every worker that waits for the piece's offset.
func (s *Stdin) Answer(job task.JobID, piece *api.StdinPiece) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = slices.DeleteFunc(s.waiting, func(a *stdinRequest) bool {
		wanted := a.job == job && a.offset == piece.Offset
		if wanted {
			a.answer <- piece
		}
		return wanted
	})
}

// Next returns a job's next request, or nil if ctx ends first. The lowest offset comes first, so that an abandoned
// attempt does not hold back its successor, which reads from the start.
func (s *Stdin) Next(ctx context.Context, job task.JobID) *api.StdinRequest {
	for {
		request, asked := s.lowest(job)
		if request != nil {
			return request
		}
		select {
		case <-asked:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Stdin) lowest(job task.JobID) (request *api.StdinRequest, asked <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.waiting {
		if a.job == job && (request == nil || a.offset < request.Offset) {
			request = &api.StdinRequest{Offset: a.offset}
		}
	}
	if s.asked == nil {
		s.asked = make(chan struct{})
	}
	return request, s.asked
}
