package python

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// detailsOf puts the values that a call needs into files, which stay until its launch is closed.
func detailsOf(l *launch.Launch) (details runner.Details, err error) {
	a, ctx := l.Attempt, l.Attempt.Context()
	pin := func(value task.Value) (path string) {
		if err == nil {
			path, err = l.Pins.Pin(ctx, value)
		}
		return path
	}
	details.Time = a.Time.Seconds()
	if !a.Host.End.IsZero() {
		details.End = a.Host.End.Unix()
	}
	details.Function = pin(l.Step.Function)
	if a.Args.Blob != "" {
		details.Args = pin(*a.Args)
	}
	for _, part := range a.Args.Parts {
		details.Parts = append(details.Parts, pin(task.Value{Blob: part}))
	}
	if a.Inputs == nil {
		return details, err
	}
	inputs := make([][]task.Value, len(a.Inputs))
	for i, values := range a.Inputs {
		for _, value := range values {
			if value.Blob != "" {
				value.Blob = pin(value)
			}
			inputs[i] = append(inputs[i], value)
		}
	}
	listing, _ := json.Marshal(inputs) // bytes and strings cannot fail
	cache := l.Step.Job.Values
	details.Inputs = filepath.Join(cache.Dir(), fmt.Sprint("inputs-", a.Attempt))
	a.Leftovers = append(a.Leftovers, details.Inputs)
	return details, errors.Join(err, cache.MakeDir(), os.WriteFile(details.Inputs, listing, 0o600))
}

func callOf(a *attempt.Attempt, details []byte) *runner.Call {
	return &runner.Call{Attempt: a.Attempt, Index: a.Index, Number: a.Number, Details: details, Args: a.Args.Data}
}

// purged returns an ending if a call failed only because one of the worker's files was removed before the runner could
// use it. Such a call runs again, and that costs it no retry.
func purged(host *attempt.Host, result *runner.Result) *task.Ending {
	if !result.Raised || !host.Scratch.Lost(result.Summary) {
		return nil
	}
	reason := fmt.Sprintf("something removed its files from %s on %s", host.Scratch, host.Name)
	return &task.Ending{Cause: task.Interrupted, Reason: reason}
}
