package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/store/blobs"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// details puts what a call needs into files, which stay until the launch is closed.
func (w *worker) details(ctx context.Context, l *launch) (details runner.Details, err error) {
	cache := l.job.values
	pin := func(value task.Value) (path string) {
		if err == nil {
			path, err = cache.Pin(ctx, value)
			l.pinned = append(l.pinned, path)
		}
		return path
	}
	if details.Time = l.Time.Seconds(); !w.End.IsZero() {
		details.End = w.End.Unix()
	}
	details.Function = pin(l.step.Function)
	if l.Args.Blob != "" {
		details.Args = pin(*l.Args)
	}
	for _, part := range l.Args.Parts {
		details.Parts = append(details.Parts, pin(task.Value{Blob: part}))
	}
	if l.Inputs == nil {
		return details, err
	}
	inputs := make([][]task.Value, len(l.Inputs))
	for i, values := range l.Inputs {
		for _, value := range values {
			if value.Blob != "" {
				value.Blob = pin(value)
			}
			inputs[i] = append(inputs[i], value)
		}
	}
	listing, _ := json.Marshal(inputs) // bytes and strings cannot fail
	details.Inputs = filepath.Join(cache.Dir(), fmt.Sprint("inputs-", l.Attempt))
	l.litter = append(l.litter, details.Inputs)
	return details, errors.Join(err, cache.MakeDir(), os.WriteFile(details.Inputs, listing, 0o600))
}

func (a *attempt) call(details []byte) *runner.Call {
	return &runner.Call{Attempt: a.Attempt, Index: a.Index, Number: a.Number, Details: details, Args: a.Args.Data}
}

func (w *worker) fetchBlob(ctx context.Context, job task.JobID, name, path string) error {
	_ = os.Remove(path) // it may be a blob's second name, through which a fetch must not write
	if w.blobs.Fetch(job, name, path) {
		return nil
	}
	return w.client.Blobs(job).Save(ctx, name, path)
}

// lostFiles reports whether a call failed because one of the worker's files was removed before the runner could use it.
func (w *worker) lostFiles(result *runner.Result) bool {
	return result.Raised && w.Scratch.Lost(result.Summary)
}

// purged is the ending of such a call, which runs again at no cost.
func (w *worker) purged() task.Ending {
	return task.Ending{Cause: task.Interrupted, Reason: fmt.Sprintf("something removed its files from %s on %s", w.Scratch, w.identity.Host)}
}

// keep adds what a call or a rank gave to the attempt's values.
func (w *worker) keep(a *attempt, result *runner.Result, rank int) {
	value := task.Value{Data: result.Value}
	if result.File != "" {
		value.Blob = fmt.Sprintf("result-%d-%d", a.Attempt, rank)
		if !w.blobs.Temporary() {
			value.Blob = blobs.WithChecksum(value.Blob, result.File)
		}
		if !w.blobs.Store(a.Task.Job, value.Blob, result.File) {
			a.files = append(a.files, valueFile{value.Blob, result.File})
		}
		a.litter = append(a.litter, result.File)
	}
	a.values = append(a.values, value)
}

// valueFile is a large value on its way to become a blob.
type valueFile struct{ blob, path string }
