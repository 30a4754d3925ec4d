package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/environ"
	"github.com/sortie-hpc/sortie/internal/process"
	"github.com/sortie-hpc/sortie/internal/program"
	"github.com/sortie-hpc/sortie/internal/runner"
	"github.com/sortie-hpc/sortie/internal/task"
)

// maxParents bounds the warm interpreters of one executor, which may give each call its own directory.
const maxParents = 8

// failureMemory spares the calls behind a failed start of Python the same wait, and still lets a repair be noticed.
const failureMemory = 5 * time.Second

// startFailure is why a parent could not start.
type startFailure struct {
	err error
	at  time.Time
}

// fork starts a runner from the warm parent that has the launch's environment and directory.
func (w *worker) fork(ctx context.Context, l *launch, spec *runner.Spec) (_ *runner.Runner, err error) {
	j := l.job
	spec.Setup, err = j.values.Pin(ctx, l.step.Setup)
	if l.pinned = append(l.pinned, spec.Setup); err != nil {
		return nil, err
	}
	env := l.sharedEnv()
	if l.image != "" {
		return w.startSolo(ctx, l, spec, parentKey(env, l.cwd, l.image))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if spec.Rank && l.step.preloads.Load() && !l.step.cannotPreload.Load() && environ.Get(spec.Env, threadsVariable) == "1" {
		if parent, err := w.parentFor(ctx, j, environ.Overlay(env, runner.Preload...), l.cwd); err == nil {
			return parent.Fork(spec)
		} else if ctx.Err() != nil {
			return nil, err
		}
		l.step.cannotPreload.Store(true)
	}
	parent, err := w.parentFor(ctx, j, env, l.cwd)
	if err != nil {
		return nil, err
	}
	return parent.Fork(spec)
}

// parentKey has the variables, as libraries are found by those that the interpreter started with.
func parentKey(env []string, cwd, image string) string {
	return strings.Join(append(env, cwd, image), "\x00")
}

// parentFor starts a parent unless the job has one that fits. The caller holds the job's lock.
func (w *worker) parentFor(ctx context.Context, j *job, env []string, cwd string) (*runner.Parent, error) {
	key := parentKey(env, cwd, "")
	if parent := j.parents[key]; parent != nil && parent.Alive() {
		return parent, nil
	}
	if err := j.recentFailure(key); err != nil {
		return nil, err
	}
	for other, parent := range j.parents {
		if other == key || len(j.parents) >= maxParents {
			parent.Close()
			delete(j.parents, other)
		}
	}
	if err := errors.Join(os.MkdirAll(j.values.Dir(), 0o700), program.CheckDirectory(cwd)); err != nil {
		return nil, err
	}
	python := findPython(j.Python, env, cwd)
	parent, err := runner.StartParent(ctx, w.reaper, python, env, cwd, j.values.Dir(), j.settings.Change)
	if err == nil {
		j.parents[key] = parent
	} else if ctx.Err() == nil { // or else it was killed for this attempt's sake
		j.failures[key] = startFailure{err, time.Now()}
	}
	return parent, err
}

func (j *job) recentFailure(key string) error {
	maps.DeleteFunc(j.failures, func(_ string, f startFailure) bool { return time.Since(f.at) > failureMemory })
	return j.failures[key].err
}

// startSolo starts a runner in a container of its own, which has the right GPUs and ends with it.
func (w *worker) startSolo(ctx context.Context, l *launch, spec *runner.Spec, key string) (*runner.Runner, error) {
	j := l.job
	j.mu.Lock()
	err := j.recentFailure(key)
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
	if j.proven[l.image] = err == nil; err != nil && ctx.Err() == nil {
		j.failures[key] = startFailure{err, time.Now()}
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
