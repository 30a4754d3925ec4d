package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	table "github.com/sortie-hpc/sortie/internal/core/values"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/task"
)

const deletionTimeout = 2 * time.Second

// release gives the deletions of a client that leaves a moment, so that the space is free when its script goes on.
func (h values) release(r *http.Request, request *api.Release) (any, error) {
	job, err := onJob(h.loop, r, func(s *reactor.Reactor, id task.JobID) (task.JobID, error) {
		return id, s.Core.Values.Release(id, *request)
	})
	if err == nil && request.All {
		deleted := func(s *reactor.Reactor) bool { return !s.Core.Values.Table.Disk.Deleting(job) }
		err = h.loop.Await(r.Context(), deletionTimeout, deleted)
	}
	return none{}, err
}

// locate says where a call's values are, and waits for one poll if they are not to be had yet.
func (h values) locate(r *http.Request) (any, error) {
	ordinal, err := strconv.ParseUint(r.PathValue("ordinal"), 10, 32)
	if err != nil {
		return nil, fmt.Errorf("a value is named by the ordinal of its call, and not by %.80q", r.PathValue("ordinal"))
	}
	var at table.Location
	var view core.TaskView
	ctx, stored := r.Context(), r.FormValue("stored") != ""
	find := func(s *reactor.Reactor, job task.JobID) (_ bool, err error) {
		id := task.ID{Job: job, Ordinal: task.Ordinal(ordinal)}
		at, err = s.Core.Values.Locate(id, stored)
		if err == nil && at.Waiting == "" {
			view = s.Core.Status.Task(id)
		}
		return at.Waiting == "", err
	}
	err = awaitJob(ctx, h.loop, r.PathValue("job"), pollTimeout, find)
	if err != nil || at.Waiting != "" || at.Failure != "" {
		return api.Located{Waiting: at.Waiting, Failure: at.Failure}, err
	}
	// The answer waits for its record, or a later server might give other calls another value than the script has.
	if err := h.loop.Confirm(ctx); err != nil {
		return nil, err
	}
	result := readResult(h.files, &view)
	if result.State != task.Done || len(result.Values) == 0 {
		reason := cmp.Or(result.Ending.Reason, "its call is "+string(result.State))
		return api.Located{Failure: "its value is not to be had: " + reason}, nil
	}
	located := api.Located{Values: result.Values, Holders: make([][]api.Peer, len(result.Values))}
	for i, value := range result.Values {
		located.Holders[i] = at.Holders[value.Blob]
	}
	return located, nil
}
