// Package stdin is the server's part in bringing the standard input of `sortie run` to a task. Start with [Exchange].
// Package client/stdin describes the whole protocol.
package stdin

import (
	"context"
	"slices"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Exchange matches the requests of workers with the answers of clients. It holds a request only while the worker waits,
// and never stores input. The zero value is ready for use.
type Exchange struct {
	mu      sync.Mutex
	waiting []*asker
	asked   chan struct{} // closed at the next request, if a client waits for one
}

type asker struct {
	job    task.JobID
	offset int64
	answer chan *api.StdinPiece
}

// Ask returns the piece at an offset, or nil if ctx ends first.
func (e *Exchange) Ask(ctx context.Context, job task.JobID, offset int64) *api.StdinPiece {
	a := &asker{job, offset, make(chan *api.StdinPiece, 1)}
	e.mu.Lock()
	e.waiting = append(e.waiting, a)
	if e.asked != nil {
		close(e.asked)
		e.asked = nil
	}
	e.mu.Unlock()
	select {
	case piece := <-a.answer:
		return piece
	case <-ctx.Done():
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiting = slices.DeleteFunc(e.waiting, func(other *asker) bool { return other == a })
	return nil
}

// Answer gives a piece to every worker that waits for the piece's offset.
func (e *Exchange) Answer(job task.JobID, piece *api.StdinPiece) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiting = slices.DeleteFunc(e.waiting, func(a *asker) bool {
		wanted := a.job == job && a.offset == piece.Offset
		if wanted {
			a.answer <- piece
		}
		return wanted
	})
}

// Next returns a job's next request, or nil if ctx ends first. The lowest offset comes first, so that an abandoned
// attempt does not hold back its successor, which reads from the start.
func (e *Exchange) Next(ctx context.Context, job task.JobID) *api.StdinRequest {
	for {
		request, asked := e.lowest(job)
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

func (e *Exchange) lowest(job task.JobID) (request *api.StdinRequest, asked <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, a := range e.waiting {
		if a.job == job && (request == nil || a.offset < request.Offset) {
			request = &api.StdinRequest{Offset: a.offset}
		}
	}
	if e.asked == nil {
		e.asked = make(chan struct{})
	}
	return request, e.asked
}
