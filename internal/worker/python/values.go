package python

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/system/disk"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// input is one value of one of a call's inputs, as the runner reads it in [runner.Details.Inputs].
type input struct {
	Data []byte `json:"data,omitempty"`
	Path string `json:"blob,omitempty"`
	Kept bool   `json:"kept,omitempty"` // the runner has it
}

// detailsOf puts the values that a call needs into files, which stay until its launch is closed. It leaves out the
// input with the name kept, which the runner has.
func detailsOf(l *launch.Launch, kept string) (details runner.Details, err error) {
	a := l.Attempt
	details.Time, details.FirstBegan = a.Time.Seconds(), a.FirstBegan.Since(0).Seconds()
	if !a.Host.End.IsZero() {
		details.End = a.Host.End.Unix()
	}
	values, places := []task.Value{l.Step.Function}, []*string{&details.Function}
	need := func(blob string, place *string) {
		if blob != "" {
			values, places = append(values, task.Value{Blob: blob}), append(places, place)
		}
	}
	need(a.Args.Blob, &details.Args)
	details.Parts = make([]string, len(a.Args.Parts))
	for i, part := range a.Args.Parts {
		need(part, &details.Parts[i])
	}
	inputs := make([][]input, len(a.Inputs))
	for i, ofRanks := range a.Inputs {
		inputs[i] = make([]input, len(ofRanks))
		for rank, value := range ofRanks {
			inputs[i][rank] = input{Data: value.Data, Kept: kept != "" && value.Blob == kept}
			if value.Blob != kept {
				need(value.Blob, &inputs[i][rank].Path)
			}
		}
	}
	paths, err := l.Pins.Pin(a, values...)
	for i, place := range places {
		*place = paths[i]
	}
	if a.Inputs == nil || err != nil {
		return details, err
	}
	listing, _ := json.Marshal(inputs) // bytes and strings cannot fail
	details.Inputs, err = writeListing(l, listing)
	return details, err
}

// writeListing puts the list of a call's inputs into a file. If values have filled the job's folder, the store finds
// room for it.
func writeListing(l *launch.Launch, listing []byte) (path string, err error) {
	a, folder := l.Attempt, l.Step.Job.Folder
	path = filepath.Join(folder.Dir(), fmt.Sprint("inputs-", a.Attempt))
	a.Leftovers = append(a.Leftovers, path)
	err = errors.Join(folder.MakeDir(), os.WriteFile(path, listing, 0o600))
	if !disk.IsFull(err) {
		return path, err
	}
	paths, err := l.Pins.Pin(a, task.Value{Data: listing})
	return paths[0], err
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
