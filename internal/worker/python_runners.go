package worker

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuecache"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// callRunner is a warm Python runner with its output pipes.
type callRunner struct {
	*runner.Runner
	key     runnerKey
	watch   *process.Watch
	pipes   [2]int
	records *logrecords.Queue
	calls   int  // that it has answered
	spent   bool // it has lost files, and takes no more calls

	// It pins its setup and its latest function, as it reads them when it likes.
	values          *valuecache.Cache
	setup, function string
}

// runnerKey is all that a call must have in common with those before it on a runner.
type runnerKey struct {
	step, env, cwd, devices string
	exclusive, timed        bool
}

func keyOf(l *launch) runnerKey {
	var devices []byte
	for _, number := range slices.Concat([]int{len(l.Share.Cores)}, l.Share.Cores, l.Share.GPUs) {
		devices = binary.AppendVarint(devices, int64(number))
	}
	return runnerKey{l.step.runnerKey, strings.Join(l.command.Env, "\x00"), l.cwd, string(devices), l.Exclusive, l.Time > 0}
}

func (w *worker) runnerFor(l *launch) (r *callRunner, err error) {
	key := keyOf(l)
	if r = l.job.reuse(key); r != nil {
		return r, nil
	}
	r = &callRunner{key: key, pipes: [2]int{-1, -1}, values: l.job.values, records: l.job.records}
	if r.watch, err = process.NewWatch(); err != nil {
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
		ctx, cancel := w.context(l.attempt)
		defer cancel()
		spec := &runner.Spec{
			Env: w.env(l, 0), CPUs: w.node.Bind(l.Share.Cores), Stdout: theirs[0], Stderr: theirs[1], Others: r.pipes[:],
		}
		r.Runner, err = w.fork(ctx, l, spec)
		r.setup = r.values.Share(spec.Setup)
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

func (r *callRunner) close() {
	if r.Runner != nil {
		process.Release(false, r.Process)
		r.records.Forget(r.Runner)
		r.Close()
	}
	r.watch.Close()
	process.Close(r.pipes[:]...)
	r.values.Unpin(r.setup, r.function)
}

// mayTake reports whether a runner may be given another call, beyond some that it has not answered yet.
func (j *job) mayTake(r *callRunner, unanswered int) bool {
	limit := j.Python.MaxCalls
	return !r.spent && (limit == 0 || r.calls+unanswered < limit)
}

func (r *callRunner) pinFunction(path string) {
	r.values.Unpin(r.function)
	r.function = r.values.Share(path)
}

// reuse takes an idle runner that has the key, if one is alive.
func (j *job) reuse(key runnerKey) *callRunner {
	var r *callRunner
	j.mu.Lock()
	if i := slices.IndexFunc(j.idle, func(r *callRunner) bool { return r.key == key }); i >= 0 {
		r = j.idle[i]
		j.idle = slices.Delete(j.idle, i, i+1)
	}
	j.mu.Unlock()
	if r != nil && r.Process.Exit() != nil {
		r.close()
		return nil
	}
	return r
}

// shelve keeps a runner warm, and ends the longest unused beyond a limit.
func (j *job) shelve(r *callRunner, limit int) {
	j.mu.Lock()
	if j.closed {
		limit = 0
	}
	j.idle = append(j.idle, r)
	surplus := slices.Clone(j.idle[:max(len(j.idle)-limit, 0)])
	j.idle = j.idle[len(surplus):]
	j.mu.Unlock()
	for _, r := range surplus {
		r.close()
	}
}
