package launch

import (
	"cmp"
	"os"
	"sync"
	"sync/atomic"

	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
	"github.com/sortie-hpc/sortie/internal/worker/staging"
)

// Job is a job as this worker runs it. Any goroutine may use it.
type Job struct {
	task.Job
	Folder *scratch.Subfolder // for the files of its Python runners
	// Local is the submitter's umask and limits, except for those that the pool's setup has changed.
	Local *inherit.Local

	host    *attempt.Host
	given   *task.Job
	reached atomic.Pointer[string] // the last directory whose file system answered
	// wrongGroup fails every task, because its files would belong to another group than the submitter's.
	wrongGroup error
}

// NewJob adapts a job to the worker. Where the worker shares no files with the submitter, the submitter's environment,
// directory and Python would mean nothing, so the worker's own take their place. A pool may also name its Python.
func NewJob(host *attempt.Host, given *task.Job, folder *scratch.Subfolder) *Job {
	j := &Job{Job: *given, Folder: folder, Local: inherit.Resolve(given.Settings, setupNames()), host: host}
	j.given = given
	if host.OwnEnv {
		j.Env, j.Cwd = os.Environ(), host.Cwd
	} else {
		j.wrongGroup = inherit.CheckGroup(j.Settings)
	}
	if python := LocalPython(host, ""); j.Python != nil && python != "" {
		j.Python = new(*j.Python)
		j.Python.Executable = python
	}
	return j
}

// LocalPython returns the Python that takes the place of the submitter's, or "" if none does. Image may be "".
func LocalPython(host *attempt.Host, image string) string {
	switch {
	case image != "":
		return cmp.Or(PoolPython(host, image), "python3")
	case host.OwnEnv:
		return cmp.Or(host.Placing.Python, "python3")
	default:
		return host.Placing.Python
	}
}

// PoolPython returns the Python that the pool names. It is "" for a task's own image, which need not have that Python.
func PoolPython(host *attempt.Host, image string) string {
	if image != host.Placing.Container {
		return ""
	}
	return host.Placing.Python
}

// Step is a step of a job, made ready to run many times. Any goroutine may use it.
type Step struct {
	*task.Step
	Job *Job
	// Dir is the job's directory, or the directory that the step has in its place.
	Dir string

	submitted staging.Submitted
	prepare   func() error // sets the next two, once
	template  *template.Template
	env       []string // the part of the environment that is the same for every task
	programs  sync.Map // where each program was found, by its name, PATH and directory
}

// NewStep adapts one of the job's steps to the worker. It does no slow work, which is left to the first [Prepare].
func (j *Job) NewStep(given *task.Step) *Step {
	s := &Step{Step: new(*given), Job: j, submitted: staging.Submitted{Job: j.given, Step: given}}
	if j.host.OwnEnv { // a script's changes to its own environment and directory mean nothing here either
		s.JobCwd, s.JobEnv = "", nil
	}
	s.Dir = cmp.Or(s.JobCwd, j.Cwd)
	s.prepare = sync.OnceValue(func() (err error) {
		s.env = inheritedEnv(&j.Job, s.Step)
		// In a container the hash seed counts as inherited, so that a seed that the image sets still wins.
		if s.Source == task.Calls && cmp.Or(s.Container, j.host.Placing.Container) != "" {
			s.env = runner.WithHashSeed(s.env, j.Python)
		}
		s.template, err = template.Compile(s.Step)
		return cmp.Or(j.wrongGroup, err)
	})
	return s
}
