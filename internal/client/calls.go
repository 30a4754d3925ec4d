package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func get[T any](ctx context.Context, c *Client, path string) (reply T, err error) {
	err = c.call(ctx, http.MethodGet, path, nil, &reply)
	return reply, err
}

func post[T any](ctx context.Context, c *Client, path string, request any) (reply T, err error) {
	err = c.call(ctx, http.MethodPost, path, request, &reply)
	return reply, err
}

func jobPath(job task.JobID, rest string) string { return fmt.Sprintf("/v1/jobs/%d%s", job, rest) }

// Server says which server answers.
func (c *Client) Server(ctx context.Context) (api.Server, error) {
	return get[api.Server](ctx, c, "/v1/server")
}

// Status describes the cluster.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return get[api.Status](ctx, c, "/v1/status")
}

// Overview gives the cluster's totals, and only the jobs that matter most.
func (c *Client) Overview(ctx context.Context) (api.Overview, error) {
	return get[api.Overview](ctx, c, "/v1/overview")
}

// Workers lists the workers.
func (c *Client) Workers(ctx context.Context) ([]api.Worker, error) {
	return get[[]api.Worker](ctx, c, "/v1/workers")
}

// SampledWorkers is like Workers, but gives them a moment to measure their load.
func (c *Client) SampledWorkers(ctx context.Context) ([]api.Worker, error) {
	return get[[]api.Worker](ctx, c, "/v1/workers?wait=1")
}

// Blocks lists the blocks.
func (c *Client) Blocks(ctx context.Context) ([]api.Block, error) {
	return get[[]api.Block](ctx, c, "/v1/blocks")
}

// Usage sums up the node-hours.
func (c *Client) Usage(ctx context.Context) (api.Usage, error) {
	return get[api.Usage](ctx, c, "/v1/usage")
}

// Resume lets a paused pool, or with "" every pool, ask for blocks again.
func (c *Client) Resume(ctx context.Context, pool string) error {
	return c.call(ctx, http.MethodPost, "/v1/resume?pool="+url.QueryEscape(pool), nil, nil)
}

// Reload makes the server read its site file again.
func (c *Client) Reload(ctx context.Context) error {
	return c.call(ctx, http.MethodPost, "/v1/reload", nil, nil)
}

// Down stops the server, and returns when its workers have left.
func (c *Client) Down(ctx context.Context) error {
	var stopped api.Stopped
	err := c.call(ctx, http.MethodPost, "/v1/down", nil, &stopped)
	if stopped.Notice != "" {
		fmt.Fprintln(c.Notices, "sortie:", stopped.Notice)
	}
	return err
}

// Submit returns once the submission is safe. The caller must not change what it points to afterwards.
func (c *Client) Submit(ctx context.Context, submission task.Submission) (task.JobID, error) {
	if c.Direct != nil {
		if job, err := c.Direct.Submit(ctx, &submission); err == nil {
			return job, nil
		}
	}
	job, err := post[api.Submitted](ctx, c, "/v1/jobs", &submission)
	if err == nil && c.waiter.changed() {
		// The poll that is under way names an earlier call, and the next may be most of a second away.
		_ = c.call(waiting(ctx), http.MethodGet, jobPath(job.ID, ""), nil, nil)
	}
	return job.ID, err
}

// Job finds a job by its id or name.
func (c *Client) Job(ctx context.Context, idOrName string) (api.Job, error) {
	// An escaped dot keeps a name such as ".." from being read as part of the path.
	return get[api.Job](ctx, c, "/v1/jobs/"+strings.ReplaceAll(url.PathEscape(idOrName), ".", "%2E"))
}

// Await returns the job when it has ended, or as it is after a second.
func (c *Client) Await(ctx context.Context, job task.JobID) (api.Job, error) {
	return get[api.Job](waiting(ctx), c, jobPath(job, "?wait=1"))
}

// Attach keeps an attached job alive until ctx ends.
func (c *Client) Attach(ctx context.Context, job task.JobID) error {
	for {
		// The answer never ends. Each one that breaks off starts a new outage, with patience of its own.
		err := c.exchange(ctx, http.MethodGet, jobPath(job, "/attach"), nil, func(answer *http.Response) error {
			_, _ = io.Copy(io.Discard, answer.Body)
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// Results returns the outcomes after a cursor, and waits up to a second for one.
func (c *Client) Results(ctx context.Context, job task.JobID, cursor int) (api.Results, error) {
	if c.Direct != nil {
		if page, err := c.Direct.Results(ctx, job, cursor); err == nil {
			return page, nil
		}
	}
	return get[api.Results](waiting(ctx), c, jobPath(job, fmt.Sprint("/results?cursor=", cursor)))
}

// EachTask visits a job's tasks in order, or those in some states, until visit returns false.
func (c *Client) EachTask(ctx context.Context, job task.JobID, states []string, visit func(*api.Task) bool) error {
	return c.eachTask(ctx, job, url.Values{"state": states}, visit)
}

// EachTaskWithOutput also brings short output, which saves a round trip for each task.
func (c *Client) EachTaskWithOutput(ctx context.Context, job task.JobID, states []string, visit func(*api.Task) bool) error {
	return c.eachTask(ctx, job, url.Values{"state": states, "output": {"true"}}, visit)
}

func (c *Client) eachTask(ctx context.Context, job task.JobID, query url.Values, visit func(*api.Task) bool) error {
	for from := new(task.Ordinal); from != nil; {
		query.Set("from", fmt.Sprint(*from))
		page, err := get[api.Tasks](ctx, c, jobPath(job, "/tasks?"+query.Encode()))
		if err != nil {
			return err
		}
		for i := range page.Tasks {
			if !visit(&page.Tasks[i]) {
				return nil
			}
		}
		from = page.Next
	}
	return nil
}

// Task finds a task by its index, or by STEP:INDEX.
func (c *Client) Task(ctx context.Context, job task.JobID, name string) (api.TaskDetail, error) {
	return get[api.TaskDetail](ctx, c, jobPath(job, "/task?name="+url.QueryEscape(name)))
}

// Work gives what decides a job's results beside its commands.
func (c *Client) Work(ctx context.Context, job task.JobID) (api.Work, error) {
	return get[api.Work](ctx, c, jobPath(job, "/work"))
}

// Cancel cancels a job or some of its tasks.
func (c *Client) Cancel(ctx context.Context, job task.JobID, request api.Cancel) (api.Canceled, error) {
	return post[api.Canceled](ctx, c, jobPath(job, "/cancel"), request)
}

// Inputs describes the files that a job was made from.
func (c *Client) Inputs(ctx context.Context, job task.JobID) (api.Inputs, error) {
	return get[api.Inputs](ctx, c, jobPath(job, "/inputs"))
}

// Retry reopens tasks.
func (c *Client) Retry(ctx context.Context, job task.JobID, request api.Retry) (api.Retried, error) {
	return post[api.Retried](ctx, c, jobPath(job, "/retry"), request)
}

// Update changes a job.
func (c *Client) Update(ctx context.Context, job task.JobID, request api.Update) error {
	return c.call(ctx, http.MethodPatch, jobPath(job, ""), request, nil)
}

// Forget drops a job that has ended, with its output.
func (c *Client) Forget(ctx context.Context, job task.JobID) error {
	return c.call(ctx, http.MethodDelete, jobPath(job, ""), nil, nil)
}

func blobPath(job task.JobID, name string) string {
	return jobPath(job, "/blobs/"+url.PathEscape(name))
}

// PutBlob stores a large value.
func (c *Client) PutBlob(ctx context.Context, job task.JobID, name string, data []byte) error {
	return c.exchange(ctx, http.MethodPut, blobPath(job, name), data, func(*http.Response) error { return nil })
}

// GetBlob fetches a large value.
func (c *Client) GetBlob(ctx context.Context, job task.JobID, name string) (data []byte, err error) {
	err = c.exchange(ctx, http.MethodGet, blobPath(job, name), nil, func(answer *http.Response) error {
		data, err = readBody(answer)
		return err
	})
	return data, err
}

// SaveBlob fetches a large value into a file.
func (c *Client) SaveBlob(ctx context.Context, job task.JobID, name, path string) error {
	return c.exchange(ctx, http.MethodGet, blobPath(job, name), nil, func(answer *http.Response) error {
		file, err := os.Create(path)
		if err == nil {
			_, err = io.Copy(file, answer.Body)
			err = errors.Join(err, file.Close())
		}
		if _, local := errors.AsType[*fs.PathError](err); local {
			return &api.Error{Message: err.Error()} // asking again would not mend this node's disk
		}
		return err
	})
}

// DeleteBlob drops a large value.
func (c *Client) DeleteBlob(ctx context.Context, job task.JobID, name string) error {
	return c.call(ctx, http.MethodDelete, blobPath(job, name), nil, nil)
}
