package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/server/inbox"
	"github.com/sortie-hpc/sortie/internal/server/reactor"
	"github.com/sortie-hpc/sortie/internal/task"
)

// place tells a process where a task runs, so that the process can connect to the task without the server.
func (h tasks) place(r *http.Request, question *api.PlaceQuestion) (any, error) {
	var timeout time.Duration
	if question.Wait {
		timeout = pollTimeout
	}
	var place api.Place
	var view *core.TaskView
	deadline := time.Now().Add(timeout)
	ask := func(s *reactor.Reactor, job task.JobID) (answered bool, _ error) {
		id := task.ID{Job: job, Ordinal: question.Ordinal}
		if question.Client != "" && question.Client != s.Core.View.ClientOf(job) {
			return true, fmt.Errorf("job %d of this cluster is not the job that made the task", job)
		}
		if int(id.Ordinal) >= s.Core.View.Size(job) {
			if _, open := s.Core.View.NextSubmission(job); !open {
				return true, fmt.Errorf("job %d has no task with ordinal %d", job, id.Ordinal)
			}
			place = api.Place{State: task.Waiting, Reason: "its script has yet to submit it"}
			return !time.Now().Before(deadline), nil
		}
		if question.Wait {
			s.Core.Jobs.NoteTaskWait(question.Waiter, id)
		}
		place = s.Core.View.Place(id)
		answered = place.Worker != nil || place.State.Final() || !time.Now().Before(deadline)
		if answered && place.Worker == nil { // a reason costs too much to be worked out in each turn of the loop
			view = new(s.Core.Status.Task(id))
		}
		return answered, nil
	}
	err := awaitJob(inbox.EvenIfStalled(r.Context()), h.loop, r.PathValue("job"), inbox.Forever, ask)
	if err == nil && view != nil {
		place.Reason = cmp.Or(describeTask(h.files, view).Reason, "it is "+string(place.State))
	}
	return place, err
}
