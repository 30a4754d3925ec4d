package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/creates"
	"github.com/sortie-hpc/sortie/internal/creates/claims"
	"github.com/sortie-hpc/sortie/internal/creates/origin"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/server/userfiles"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/filetree"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// maxListings is how often a task's inputs are listed, if they keep changing.
const maxListings = 3

var errAttemptOver = errors.New("the server has given this attempt up")

// taskFiles is the submitter's side for the workers that share no files with the server.
type taskFiles struct {
	loop       Loop
	epoch      uint32
	cluster    string // its id
	clusterDir clusterdir.Dir
	index      userfiles.Index
	// busy has a channel for each task whose files a request is changing. It is closed when that request is done.
	busy sync.Map
}

func (h *taskFiles) inputs(_ *http.Request, t *api.FileTask) (any, error) {
	side, err := origin.Open(t)
	if err != nil {
		return nil, err
	}
	for listings := 1; ; listings++ {
		inputs, err := side.Inputs(string(h.clusterDir))
		if err == nil {
			err = h.index.Name(&inputs)
		}
		if !errors.Is(err, filetree.ErrChanged) || listings == maxListings {
			return inputs, err
		}
	}
}

// takeTurn lets one request at a time change a task's files, and only for an attempt that still counts. So a request
// that was held up cannot undo the work of a later one.
func (h *taskFiles) takeTurn(ctx context.Context, t *api.FileTask) (done func(), err error) {
	turn := make(chan struct{})
	for {
		other, taken := h.busy.LoadOrStore(t.ID, turn)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	done = func() {
		h.busy.Delete(t.ID)
		close(turn)
	}
	if err := h.checkRunning(ctx, protocol.AttemptID(t.Attempt)); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// checkRunning has the worker ask again about an attempt of an earlier server, which its hello may yet make known.
func (h *taskFiles) checkRunning(ctx context.Context, id protocol.AttemptID) error {
	running := false
	err := h.loop.Await(inbox.EvenIfStalled(ctx), pollTimeout, func(s *reactor.Reactor) bool {
		running = s.Core.Attempts.Running(id)
		return running || id.Epoch() == h.epoch
	})
	switch {
	case err != nil || running:
		return err
	case id.Epoch() == h.epoch:
		return errAttemptOver
	default:
		return errSendAgain
	}
}

// restore returns an attempt's claim as the last answer left it.
func (h *taskFiles) restore(side *origin.Side, state []byte) (*claims.Claim, error) {
	claim := side.Claim(h.cluster)
	if len(state) == 0 {
		return claim, nil
	}
	return claim, claim.Restore(state)
}

func (h *taskFiles) claim(r *http.Request, request *api.ClaimRequest) (any, error) {
	side, err := origin.Open(&request.Task)
	if err != nil {
		return nil, err
	}
	done, err := h.takeTurn(r.Context(), &request.Task)
	if err != nil {
		return nil, err
	}
	defer done()
	claim, err := h.restore(side, request.State)
	if err != nil {
		return nil, err
	}
	var answer api.ClaimAnswer
	var fault error
	switch {
	case request.Conclusion != nil:
		answer.Ending = new(claim.Conclude(*request.Conclusion))
	case request.Renew:
		fault = superseded(claim)
	default:
		var next creates.Next
		next, answer.Ending, fault = claim.Begin()
		answer.Wait, answer.Reason, answer.State = next.Wait, next.Reason, claim.Save()
	}
	if fault != nil {
		answer.Fault = fault.Error()
	}
	return answer, nil
}

// superseded renews a claim, and returns an error only if another attempt has taken it over.
func superseded(claim *claims.Claim) error {
	if err := claim.Renew(); errors.Is(err, creates.ErrSuperseded) {
		return err
	}
	return nil
}

// outputs takes a frame with an [api.TaskOutputs], and then the contents of the files.
func (h *taskFiles) outputs(r *http.Request) (any, error) {
	defer io.Copy(io.Discard, r.Body) //nolint:errcheck // a worker that is still sending would not hear the answer
	var outputs api.TaskOutputs
	if err := wire.ReadFrame(io.LimitReader(r.Body, task.MaxSubmission), &outputs); err != nil {
		return nil, fmt.Errorf("the list of files cannot be read: %w", err)
	}
	side, err := origin.Open(&outputs.Task)
	if err != nil {
		return nil, err
	}
	arrival, err := side.Receive(&outputs, r.Body)
	defer arrival.Discard()
	if err != nil {
		return nil, err
	}
	done, err := h.takeTurn(r.Context(), &outputs.Task)
	if err != nil {
		return nil, err
	}
	defer done()
	if len(outputs.Claim) > 0 {
		claim, err := h.restore(side, outputs.Claim)
		if err == nil {
			err = superseded(claim)
		}
		if err != nil {
			return nil, err
		}
	}
	return arrival.Install()
}
