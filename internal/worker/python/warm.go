package python

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// warmRunner is a runner that runs one call after another, with the pipes of its output.
type warmRunner struct {
	*runner.Runner
	key      runnerKey
	watch    *process.Watch
	pipes    [2]int
	records  *logrecords.Queue
	answered int  // calls so far
	maxCalls int  // or 0 for no limit
	spent    bool // it takes no more calls, as when it has lost files or will lose its directory

	// The runner's setup and its latest function stay pinned, because the runner may read them at any time.
	setup, function *valuestore.File

	file resultFile
	kept *valueInRunner // nil unless it has kept the value of its last call
}

// runnerKey is all that a call must have in common with the calls before it on a runner.
type runnerKey struct {
	step, env, cwd, devices string
	exclusive, timed        bool
	// remakes is set for a call that runs again for its value. Its runner must see all its reading, so it is a new one.
	remakes bool
}

func (c *Calls) keyOf(l *launch.Launch) runnerKey {
	a := l.Attempt
	var devices []byte
	for _, number := range slices.Concat([]int{len(a.Share.Cores)}, a.Share.Cores, a.Share.GPUs) {
		devices = binary.AppendVarint(devices, int64(number))
	}
	env := strings.Join(l.Command.Env, "\x00")
	return runnerKey{c.key, env, l.Cwd, string(devices), a.Exclusive, a.Time > 0, a.FirstBegan != 0}
}

// runnerFor takes an idle runner that has a key, or starts a new runner. Input may be nil.
func (c *Calls) runnerFor(l *launch.Launch, key runnerKey, input *valueInRunner) (r *warmRunner, err error) {
	if idle := c.pool.idle.take(key, input); idle != nil {
		return idle, nil
	}
	job := l.Step.Job
	r = &warmRunner{key: key, records: c.pool.Records, maxCalls: job.Python.MaxCalls, spent: key.remakes}
	r.watch, err = process.NewWatch()
	if err != nil {
		return nil, err
	}
	var theirs [2]int
	for i := range theirs {
		var failure error
		r.pipes[i], theirs[i], failure = process.Pipe()
		defer process.Close(theirs[i])
		err = errors.Join(err, failure, r.watch.Add(r.pipes[i]))
	}
	if err == nil {
		spec := &runner.Spec{
			Env: l.Env(0), CPUs: l.CPUs(launch.WholeShare), Stdout: theirs[0], Stderr: theirs[1], Others: r.pipes[:],
		}
		r.Runner, err = c.startRunner(l, spec)
		r.setup = l.Pins.Share(spec.Setup)
	}
	if err == nil {
		r.Process.Notify(r.watch.Wake)
		err = errors.Join(r.watch.Add(r.Results), r.records.Listen(r.Runner))
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// mayTake reports whether the runner may be given another call, beyond some that it has not answered yet.
func (r *warmRunner) mayTake(unanswered int) bool {
	return !r.spent && (r.maxCalls == 0 || r.answered+unanswered < r.maxCalls)
}

func (r *warmRunner) pinFunction(file *valuestore.File) {
	r.function.Release()
	r.function = file
}

func (r *warmRunner) close() {
	r.kept.markIdle()
	_ = r.settle(context.Background()) // this context cannot end
	r.file.discard()
	if r.Runner != nil {
		process.Release(false, r.Process)
		r.records.Forget(r.Runner)
		r.Close()
	}
	r.watch.Close()
	process.Close(r.pipes[:]...)
	r.setup.Release()
	r.function.Release()
}
