package worker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/sortie-hpc/sortie/internal/environ"
	"github.com/sortie-hpc/sortie/internal/process"
	"github.com/sortie-hpc/sortie/internal/program"
	"github.com/sortie-hpc/sortie/internal/runner"
	"github.com/sortie-hpc/sortie/internal/task"
)

// fork starts a runner from the warm parent that has the launch's environment and directory.
func (w *worker) fork(ctx context.Context, l *launch, spec *runner.Spec) (_ *runner.Runner, err error) {
	j := l.job
	spec.Setup, err = j.values.Pin(ctx, l.step.Setup)
	if l.pinned = append(l.pinned, spec.Setup); err != nil {
		return nil, err
	}
	env := l.sharedEnv()
	if l.image != "" {
		return w.startSolo(ctx, l, spec, parentKey(env, l))
	}
	if spec.Rank && l.step.preloads.Load() && !l.step.cannotPreload.Load() && environ.Get(spec.Env, threadsVariable) == "1" {
		rank, err := w.forkFrom(ctx, l, spec, environ.Overlay(env, runner.Preload...))
		if err == nil || ctx.Err() != nil {
			return rank, err
		}
		l.step.cannotPreload.Store(true)
	}
	return w.forkFrom(ctx, l, spec, env)
}

// forkFrom starts the parent that has an environment, unless it is running.
func (w *worker) forkFrom(ctx context.Context, l *launch, spec *runner.Spec, env []string) (*runner.Runner, error) {
	j := l.job
	return j.parents.Fork(ctx, parentKey(env, l), spec, func() (runner.Forker, error) {
		if err := errors.Join(os.MkdirAll(j.values.Dir(), 0o700), program.CheckDirectory(l.cwd)); err != nil {
			return nil, err
		}
		return runner.StartParent(ctx, w.reaper, findPython(j.Python, env, l.cwd), env, l.cwd, j.values.Dir(), j.settings.Change)
	})
}

// parentKey has the variables, as libraries are found by those that the interpreter started with.
func parentKey(env []string, l *launch) string {
	return strings.Join(append(env, l.step.jobCwd, l.cwd, l.image), "\x00")
}

// startSolo starts a runner in a container of its own, which has the right GPUs and ends with it.
func (w *worker) startSolo(ctx context.Context, l *launch, spec *runner.Spec, key string) (*runner.Runner, error) {
	j := l.job
	j.mu.Lock()
	err := j.failures.Recent(key)
	if err == nil && j.solo == nil {
		if err = os.MkdirAll(j.values.Dir(), 0o700); err == nil {
			j.solo, err = runner.NewSolo(j.Python, j.values.Dir())
		}
	}
	// Ranks start side by side, once one has shown that there will be no failure to explain.
	solo, wait := j.solo, !spec.Rank || !j.proven[l.image]
	j.mu.Unlock()
	if err != nil {
		return nil, err
	}
	r, err := solo.Start(ctx, func(spec *process.Spec, programs ...string) (*process.Process, error) {
		spec.Change = j.settings.Change
		return w.startInContainer(l, spec, nil, programs...)
	}, w.pythonIn(l.image), spec, wait)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.proven[l.image] = err == nil
	if err != nil && ctx.Err() == nil {
		j.failures.Note(key, err)
	}
	return r, err
}

// findPython looks up an interpreter that has only a name. Python3 stands in for a missing
// python3.N, as the runner checks its own version and names both.
func findPython(python *task.Python, env []string, cwd string) *task.Python {
	found, name, path := *python, python.Executable, environ.Get(env, "PATH")
	if found.Executable = program.Search(name, path, cwd); found.Executable == "" && strings.HasPrefix(name, "python3.") {
		found.Executable = program.Search("python3", path, cwd)
	}
	found.Executable = cmp.Or(found.Executable, name)
	return &found
}

// pythonHere returns the Python that takes the place of the submitter's, in an image or with none, or "".
func (w *worker) pythonHere(image string) string {
	switch {
	case image != "":
		return cmp.Or(w.pythonIn(image), "python3")
	case w.OwnEnv:
		return cmp.Or(w.Placing.Python, "python3")
	default:
		return w.Placing.Python
	}
}

// pythonIn returns the Python that the pool names, which a task's own image is not taken to have.
func (w *worker) pythonIn(image string) string {
	if image != w.Placing.Container {
		return ""
	}
	return w.Placing.Python
}
