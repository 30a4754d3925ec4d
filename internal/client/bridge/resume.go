package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/client/cluster"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/task"
)

// resumeGrace is how long the job of a resumable executor goes on after its bridge has been killed too, as it is when a
// login node restarts. It covers a long weekend.
const resumeGrace = 7 * 24 * time.Hour

// resumeFolder returns where Python keeps the results of resumable executors. That is in the directory that the user
// named, unless the directory is on another host, or ends with an outer run.
func resumeFolder(session *cluster.Session, given string) (string, error) {
	if session.Remote == nil && (session.Embedded || session.Kept) {
		dir, _, err := cluster.Locate(given)
		return dir.Resume(), err
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w, so there is no place for the results that resume=True saves; set HOME", err)
	}
	return clusterdir.Dir(filepath.Join(home, ".sortie")).Resume(), nil
}

func (b *bridge) answerResume(m *message) {
	folder, err := resumeFolder(b.session, b.dir)
	place := reply{Folder: folder}
	if b.session.Remote != nil {
		place.Address = b.session.String()
	}
	b.answer(m, place, err)
}

// earlierJobs are the jobs of a script's earlier runs, whose tasks this run takes up. The bridge's loop owns them.
type earlierJobs struct {
	client *client.Client
	// embedded says that the cluster has started with this run, so that no earlier task can still be running.
	embedded bool
	jobs     map[task.JobID]*earlierJob
}

type earlierJob struct {
	wanted     map[task.Ordinal]bool // Python waits for the outcomes of these tasks
	endAtClose bool
}

// claim finds an earlier job, and cancels those of the named tasks that have not started, since this run submits them
// with its own resources. The reply lists the others. It names no job if the cluster does not have that job.
func (e *earlierJobs) claim(ctx context.Context, m *message) (reply, error) {
	job, err := e.client.Job(ctx, fmt.Sprint(m.Earlier))
	refusal, refused := errors.AsType[*api.Error](err)
	if (refused && refusal.Status == http.StatusNotFound) || (err == nil && job.Fingerprint != m.Fingerprint) {
		return reply{}, nil
	}
	if err != nil {
		return reply{}, err
	}
	submitted := slices.DeleteFunc(m.Ordinals, func(o task.Ordinal) bool { return int(o) >= job.Counts.Total() })
	stopped, err := e.stop(ctx, job.ID, submitted)
	if err != nil {
		return reply{}, err
	}
	earlier := &earlierJob{wanted: map[task.Ordinal]bool{}}
	claimed := reply{Job: job.ID}
	for _, o := range submitted {
		if !stopped[o] {
			earlier.wanted[o] = true
			claimed.Ordinals = append(claimed.Ordinals, o)
		}
	}
	e.jobs[job.ID] = earlier
	return claimed, nil
}

// stop cancels the tasks that this run cannot take up, and returns them.
func (e *earlierJobs) stop(ctx context.Context, job task.JobID, tasks []task.Ordinal) (map[task.Ordinal]bool, error) {
	stopped := map[task.Ordinal]bool{}
	if e.embedded {
		e.end(ctx, job, nil)
		return stopped, e.client.EachTask(ctx, job, nil, func(t *api.Task) bool {
			stopped[t.Ordinal] = t.State != task.Done
			return true
		})
	}
	if len(tasks) == 0 {
		return stopped, nil
	}
	cancel := api.Cancel{Tasks: tasks, Unstarted: true, Reason: "a later run of its script has taken over"}
	canceled, err := e.client.Cancel(ctx, job, cancel)
	for _, o := range canceled.Tasks {
		stopped[o] = true
	}
	return stopped, err
}

// end cancels some tasks, or with none the whole job. It fails only if the job has gone, or the cluster has.
func (e *earlierJobs) end(ctx context.Context, job task.JobID, tasks []task.Ordinal) {
	_, _ = e.client.Cancel(ctx, job, api.Cancel{Tasks: tasks, Reason: "a later run of its script does not need it"})
}

// leave ends the jobs that Python has finished with, or all of them after an abort.
func (e *earlierJobs) leave(ctx context.Context, aborted bool) {
	for id, job := range e.jobs {
		if aborted || job.endAtClose {
			e.end(ctx, id, nil)
		}
	}
}

// handleEarlier handles the messages about an earlier job.
func (b *bridge) handleEarlier(ctx context.Context, m *message) error {
	job := b.earlier.jobs[m.Earlier]
	switch {
	case m.Type == "claim":
		claimed, err := b.earlier.claim(ctx, m)
		b.answer(m, claimed, err)
	case job == nil:
		return fmt.Errorf("a %q message names job %d, which has not been claimed", m.Type, m.Earlier)
	case m.Type == "follow":
		b.background.Go(func() { b.forwardEarlier(ctx, m.Earlier, job.wanted) })
		b.answer(m, reply{}, nil)
	case m.Type == "end":
		b.earlier.end(ctx, m.Earlier, m.Ordinals)
	case m.Type == "end_at_close":
		job.endAtClose = true
	default:
		return fmt.Errorf("a %q message cannot name an earlier job", m.Type)
	}
	return nil
}

// forwardEarlier sends Python the outcomes of some tasks of an earlier job. After an error, as when that job has been
// forgotten, Python submits the remaining calls again.
func (b *bridge) forwardEarlier(ctx context.Context, job task.JobID, wanted map[task.Ordinal]bool) {
	if len(wanted) > 0 {
		f := b.newForwarder(job, io.Discard)
		f.wanted = wanted
		_ = f.run(ctx, false)
	}
	if ctx.Err() == nil {
		b.results.write(results{Type: "results", Earlier: job, IsLast: true})
	}
}

// leaveRunning lets the job go on without its script, so that the next run can take up its tasks. If this fails, the
// job goes on all the same, for [resumeGrace].
func (b *bridge) leaveRunning(ctx context.Context) {
	if _, err := b.client.Submit(ctx, b.composer.take(false)); err == nil {
		_ = b.client.Update(ctx, b.job, api.Update{Attached: new(false)})
	}
}
