package python

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// startRunner forks a runner from the warm parent that has the launch's environment and directory.
// In a container it starts a new interpreter instead.
func (c *Calls) startRunner(l *launch.Launch, spec *runner.Spec) (*runner.Runner, error) {
	ctx := l.Attempt.Context()
	setup, err := l.Pins.Pin(l.Attempt, l.Step.Setup)
	if err != nil {
		return nil, err
	}
	spec.Setup = setup[0]
	env := l.SharedEnv()
	if l.Image != "" {
		return c.pool.containers.start(l, spec, parentKey(env, l))
	}
	preloads := spec.Rank && c.preloads.Load() && !c.cannotPreload.Load()
	if preloads && environ.Get(spec.Env, launch.ThreadsVariable) == "1" {
		rank, err := c.pool.fork(ctx, l, spec, environ.Overlay(env, runner.Preload...))
		if err == nil || ctx.Err() != nil {
			return rank, err
		}
		c.cannotPreload.Store(true)
	}
	return c.pool.fork(ctx, l, spec, env)
}

// parentKey includes the variables, because an interpreter finds libraries by the variables that it started with.
func parentKey(env []string, l *launch.Launch) string {
	return strings.Join(append(env, l.Step.Dir, l.Cwd, l.Image), "\x00")
}

func (p *Pool) fork(ctx context.Context, l *launch.Launch, spec *runner.Spec, env []string) (*runner.Runner, error) {
	return p.parents.Fork(ctx, parentKey(env, l), spec, func() (runner.Forker, error) {
		parent, err := p.startParent(ctx, l, env)
		if err != nil && isTransient(l.Attempt, err) {
			return nil, runner.TransientError{Err: err}
		}
		return parent, err
	})
}

// isTransient reports whether a failed start of Python says nothing about the next start.
func isTransient(a *attempt.Attempt, err error) bool {
	return a.HungEnding() != nil || a.Host.Scratch.Lost(err.Error())
}

func (p *Pool) startParent(ctx context.Context, l *launch.Launch, env []string) (runner.Forker, error) {
	a, cwd := l.Attempt, l.Cwd
	python, err := attempt.UnlessHung(a, cwd, func() (*task.Python, error) {
		return findPython(p.python(), env, cwd), program.CheckDirectory(cwd)
	})
	if err != nil {
		return nil, err
	}
	var started *process.Process
	start := func(spec *process.Spec, _ ...string) (_ *process.Process, err error) {
		spec.Env, spec.Dir = runner.WithHashSeed(env, python), cwd
		spec.Change = l.Step.Job.Local.Change
		spec.GiveUp = a.GiveUpOn(python.Executable)
		started, err = a.Host.Reaper.Start(spec)
		return started, err
	}
	parent, err := runner.StartParent(ctx, a.Host.Reaper, start, python, l.Step.Job.Folder)
	if err == nil {
		return parent, nil
	}
	if started != nil {
		a.AwaitKilled(time.Now().Add(attempt.KillTimeout), started)
	}
	return nil, err
}

// Interpreter returns the Python that would run a launch's call. It can block, on a hung mount.
func (c *Calls) Interpreter(l *launch.Launch) string {
	if l.Image != "" {
		return "python3"
	}
	return findPython(c.pool.python(), l.SharedEnv(), l.Cwd).Executable
}

// findPython looks up an interpreter that has only a name. If python3.N is missing, python3 stands in for it,
// because the runner checks its own version, and names both versions if they differ.
func findPython(python *task.Python, env []string, cwd string) *task.Python {
	name, path := python.Executable, environ.Get(env, "PATH")
	executable := program.Search(name, path, cwd)
	if executable == "" && strings.HasPrefix(name, "python3.") {
		executable = program.Search("python3", path, cwd)
	}
	found := *python
	found.Executable = cmp.Or(executable, name)
	return &found
}

// containers starts each of a job's runners in a container of its own, which has the right GPUs and ends with it.
type containers struct {
	failures runner.Failures
	solo     atomic.Pointer[runner.Solo]
	proven   sync.Map // by image, whether the latest start of Python succeeded
}

func (c *containers) start(l *launch.Launch, spec *runner.Spec, key string) (*runner.Runner, error) {
	ctx, job := l.Attempt.Context(), l.Step.Job
	if err := c.failures.Recent(key); err != nil {
		return nil, err
	}
	solo := c.solo.Load()
	err := job.Folder.MakeDir()
	if err == nil && (solo == nil || !solo.Intact()) {
		solo, err = runner.NewSolo(job.Python, job.Folder.Dir())
	}
	if err != nil {
		return nil, err
	}
	c.solo.Store(solo)
	start := func(spec *process.Spec, programs ...string) (*process.Process, error) {
		spec.Change = job.Local.Change
		return l.StartInContainer(spec, nil, programs...)
	}
	// Ranks start side by side, once one start has shown that there will be no failure to explain.
	proven, _ := c.proven.Load(l.Image)
	r, err := solo.Start(ctx, start, launch.PoolPython(l.Attempt.Host, l.Image), spec, !spec.Rank || proven != true)
	c.proven.Store(l.Image, err == nil)
	if err != nil && ctx.Err() == nil && !isTransient(l.Attempt, err) {
		c.failures.Note(key, err)
	}
	return r, err
}
