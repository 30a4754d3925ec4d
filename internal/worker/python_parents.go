package worker

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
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
		return w.startParent(ctx, l, env)
	})
}

func (w *worker) startParent(ctx context.Context, l *launch, env []string) (runner.Forker, error) {
	j, cwd := l.job, l.cwd
	python, err := unlessHung(w, l.attempt, cwd, func() (*task.Python, error) {
		return findPython(j.python(), env, cwd), program.CheckDirectory(cwd)
	})
	var parent *runner.Parent
	var started *process.Process
	if err == nil {
		parent, err = runner.StartParent(ctx, w.reaper, func(spec *process.Spec, _ ...string) (_ *process.Process, err error) {
			spec.Env, spec.Dir, spec.Change = runner.WithHashSeed(env, python), cwd, j.settings.Change
			spec.GiveUp = w.giveUpOn(l.attempt, python.Executable)
			started, err = w.reaper.Start(spec)
			return started, err
		}, python, j.values)
	}
	if err == nil {
		return parent, nil
	}
	if started != nil {
		w.awaitKilled(l.attempt, time.Now().Add(killTimeout), started)
	}
	if l.hungOn.Load() != nil || w.Scratch.Lost(err.Error()) {
		return nil, runner.TransientError{Err: err}
	}
	return nil, err
}

// parentKey has the variables, as libraries are found by those that the interpreter started with.
func parentKey(env []string, l *launch) string {
	return strings.Join(append(env, l.step.jobCwd, l.cwd, l.image), "\x00")
}

// startSolo starts a runner in a container of its own, which has the right GPUs and ends with it.
func (w *worker) startSolo(ctx context.Context, l *launch, spec *runner.Spec, key string) (*runner.Runner, error) {
	j := l.job
	if err := j.failures.Recent(key); err != nil {
		return nil, err
	}
	j.mu.Lock()
	// Ranks start side by side, once one has shown that there will be no failure to explain.
	solo, wait := j.solo, !spec.Rank || !j.proven[l.image]
	j.mu.Unlock()
	err := j.values.MakeDir()
	if err == nil && (solo == nil || !solo.Intact()) {
		solo, err = runner.NewSolo(j.Python, j.values.Dir())
	}
	if err != nil {
		return nil, err
	}
	r, err := solo.Start(ctx, func(spec *process.Spec, programs ...string) (*process.Process, error) {
		spec.Change = j.settings.Change
		return w.startInContainer(l, spec, nil, programs...)
	}, w.pythonIn(l.image), spec, wait)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.solo, j.proven[l.image] = solo, err == nil
	if err != nil && ctx.Err() == nil && l.hungOn.Load() == nil && !w.Scratch.Lost(err.Error()) {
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
