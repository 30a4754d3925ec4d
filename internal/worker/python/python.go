// Package python runs a job's Python calls. A job has one [Pool] of warm interpreters, and each of its steps has
// [Calls]. [Calls.Run] feeds a slot's calls to a warm runner, and [Calls.InGroup] forks a runner for each rank of
// an MPI call. The conversation with the runners is in [runner], and their log records are kept in [logrecords].
package python

import (
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/logrecords"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// Pool holds one job's Python processes: the parents that fork runners, and the runners that are idle.
// Any goroutine may use it.
type Pool struct {
	Records *logrecords.Queue

	// python is the job's Python, with the path that its name has on this node. It can block, on a hung mount.
	python     func() *task.Python
	parents    runner.Parents // by environment and directory
	containers containers
	idle       *idleRunners

	mu sync.Mutex
	// kept has the values that runners keep for their next call, by name.
	kept map[string]*valueInRunner
}

// NewPool returns a pool with no processes, which must be closed.
func NewPool(host *attempt.Host, id task.JobID, job *launch.Job) *Pool {
	maxIdle := 2 * host.Node.Size.CPUs
	if limit := host.Node.Size.MaxProcesses; limit > 0 {
		maxIdle = (limit + 1) / 2
	}
	p := &Pool{
		Records: host.Link.Records.NewQueue(id), idle: newIdleRunners(maxIdle), kept: map[string]*valueInRunner{},
	}
	// A Python that the pool names is looked up on the worker's own PATH. If it is not there, its plain name stays,
	// and appears in the error of the first call.
	p.python = sync.OnceValue(func() *task.Python {
		found := *job.Python
		if path, err := exec.LookPath(launch.LocalPython(host, "")); err == nil {
			found.Executable = path
		}
		return &found
	})
	return p
}

// Close ends the pool's processes. None of the job's attempts may be running.
func (p *Pool) Close() {
	p.idle.close()
	p.parents.Close()
	p.Records.Close()
}

// Calls runs the calls of one step. Any goroutine may use it.
type Calls struct {
	pool *Pool
	step *launch.Step
	// key is equal for steps whose calls may share a runner.
	key string
	// queueable says that the step's calls need no preparing or watching of their own, and so can wait at a runner.
	queueable bool
	// preloads is set once a rank could have come from a parent that had imported NumPy. CannotPreload is set
	// once a rank could not have, or once such a parent has failed to start.
	preloads, cannotPreload atomic.Bool
}

// ForStep returns what runs the calls of one of the job's steps.
func (p *Pool) ForStep(s *launch.Step) *Calls {
	key := fmt.Sprintf("%q %q %q %q %t %q %q %t",
		valuestore.Name(s.Setup), s.Dir, s.Cwd, s.Container, s.CleanEnv, s.JobEnv, s.Env, s.Resumes())
	hasFiles := s.Stdout != "" || s.Stderr != "" || len(s.Creates)+len(s.Reads) > 0 || s.Scratch
	return &Calls{pool: p, step: s, key: key, queueable: !hasFiles && s.Checkpoint.Signal == 0 && s.Silence == 0}
}
