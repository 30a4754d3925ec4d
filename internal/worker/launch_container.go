package worker

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/container"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
)

// startInContainer starts the first of some programs that the launch's image has, with the arguments in spec.Argv[1:].
// If it has none, and there are shArgs, it starts /bin/sh with those.
func (w *worker) startInContainer(l *launch, spec *process.Spec, shArgs []string, programs ...string) (*process.Process, error) {
	own := environ.Overlay(l.step.env, slices.DeleteFunc(slices.Clone(l.command.Env), func(v string) bool { return !strings.HasPrefix(v, "SORTIE_CONTAINER_") })...)
	dir, cwd, jobCwd := cmp.Or(spec.Dir, l.cwd), l.cwd, l.step.jobCwd
	mounts := []string{dir, jobCwd, environ.Get(own, "HOME"), "/tmp", environ.Get(own, "TMPDIR"), w.dir}
	wish := container.Request{
		Image: l.image, Pool: container.Choice{Kind: w.Placing.ContainerRuntime, Args: w.Placing.ContainerArgs}, Dirs: []string{cwd, jobCwd},
		Getenv: func(name string) string { return environ.Get(own, name) },
		LookPath: func(name string) string {
			return cmp.Or(program.Search(name, environ.Get(own, "PATH"), jobCwd), program.Search(name, os.Getenv("PATH"), "/"))
		},
	}
	runtime, err := unlessHung(w, l.attempt, "its image or a folder that it mounts", func() (*container.Runtime, error) {
		for _, mount := range mounts { // the start looks at them too, and cannot be abandoned
			_ = program.CheckDirectory(mount)
		}
		return container.Find(wish)
	})
	if err = cmp.Or(err, w.Scratch.Make("")); err != nil {
		return nil, program.StartError{Err: err, Code: program.CodeCannotRun}
	}
	return runtime.Start(w.reaper, &container.Spec{
		Order: container.Order{
			Image: l.image, Programs: programs, Args: spec.Argv[1:], ShArgs: shArgs, Dir: dir, CPUs: spec.CPUs,
			Env: w.containerEnv(l, spec.Env), Settings: inherit.ForContainer(spec.Change),
		},
		Files: spec.Files, HostEnv: l.step.env, Scratch: string(w.Scratch), GiveUp: w.giveUpOn(l.attempt, dir), GPUs: w.containerGPUs(l),
		Mounts: append(mounts, launcher.Folders(spec.Env)...),
	})
}

// hostPaths name the host's software, which an image does not have.
var hostPaths = []string{"PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME"}

// containerEnv lets what was set for this task win over the image's variables, and those over what it only inherits.
func (w *worker) containerEnv(l *launch, env []string) (inside container.Environment) {
	inside.Rank = l.MPI != nil
	inside.OneNode = inside.Rank && len(l.MPI.Hosts) == 1
	inherited := map[string]bool{}
	for _, variable := range l.step.env {
		inherited[variable] = true
	}
	stated := strings.Fields(os.Getenv(SetupVariable))
	stated = append(stated, threadsVariable, "HOSTNAME", "TMPDIR")
	for _, variable := range env {
		switch name := environ.Name(variable); {
		case !inherited[variable] || slices.Contains(l.command.Env, variable):
			inside.Over = append(inside.Over, variable)
		case name == "PATH" && slices.Contains(stated, name):
			inside.PathBefore, inside.PathAfter = w.splitSetupPath(l, environ.Get(env, name))
		case slices.Contains(stated, name):
			inside.Over = append(inside.Over, variable)
		case !slices.Contains(hostPaths, name):
			inside.Under = append(inside.Under, variable)
		}
		delete(inherited, variable)
	}
	for variable := range inherited {
		inside.Drop = append(inside.Drop, variable)
	}
	return inside
}

// splitSetupPath tells the directories that a pool added from those that were there. A setup that
// only loads the runtime's module must not hide the image's programs.
func (w *worker) splitSetupPath(l *launch, path string) (added, rest []string) {
	usual := filepath.SplitList(program.DefaultPath + ":/usr/local/sbin:/usr/sbin:/sbin")
	if !w.OwnEnv {
		submitters := environ.Change(l.job.Env, l.step.JobEnv)
		usual = append(usual, filepath.SplitList(environ.Get(submitters, "PATH"))...)
	}
	for _, dir := range filepath.SplitList(path) {
		if slices.Contains(usual, dir) {
			rest = append(rest, dir)
		} else {
			added = append(added, dir)
		}
	}
	return added, rest
}

// containerGPUs are all of the launch's on this node, as its ranks may reach into each other's.
func (w *worker) containerGPUs(l *launch) container.GPUs {
	ids := w.node.GPUs(slices.Compact(slices.Sorted(slices.Values(l.Share.GPUs))), l.Exclusive)
	if len(ids) == 0 {
		return container.GPUs{}
	}
	return container.GPUsIn(w.node.GPUEnv(ids))
}
