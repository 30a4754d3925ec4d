package launch

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/container"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
)

// StartInContainer starts the first of some programs that the launch's image has, with the arguments in spec.Argv[1:].
// If the image has none of them and there are shArgs, it starts /bin/sh with those.
func (l *Launch) StartInContainer(spec *process.Spec, shArgs []string, programs ...string) (*process.Process, error) {
	a, host := l.Attempt, l.Attempt.Host
	// The runtime is found with the inherited variables. Of the task's own, only those about containers count.
	own := slices.DeleteFunc(slices.Clone(l.Command.Env), func(variable string) bool {
		return !strings.HasPrefix(variable, "SORTIE_CONTAINER_")
	})
	env := environ.Overlay(l.Step.env, own...)
	getenv := func(name string) string { return environ.Get(env, name) }
	dir, jobDir := cmp.Or(spec.Dir, l.Cwd), l.Step.Dir
	mounts := []string{dir, jobDir, getenv("HOME"), "/tmp", getenv("TMPDIR"), host.Link.Cluster().Dir}
	request := container.Request{
		Image:  l.Image,
		Pool:   container.Choice{Kind: host.Placing.ContainerRuntime, Args: host.Placing.ContainerArgs},
		Dirs:   []string{l.Cwd, jobDir},
		Getenv: getenv,
		LookPath: func(name string) string {
			return cmp.Or(program.Search(name, getenv("PATH"), jobDir), program.Search(name, os.Getenv("PATH"), "/"))
		},
	}
	runtime, err := attempt.UnlessHung(a, "its image or a folder that it mounts", func() (*container.Runtime, error) {
		for _, mount := range mounts { // the start looks at the mounts too, and the start cannot be given up
			_ = program.CheckDirectory(mount)
		}
		return container.Find(request)
	})
	if err := cmp.Or(err, host.Scratch.Make("")); err != nil {
		return nil, program.StartError{Err: err, Code: program.CodeCannotRun}
	}
	return runtime.Start(host.Reaper, &container.Spec{
		Order: container.Order{
			Image: l.Image, Programs: programs, Args: spec.Argv[1:], ShArgs: shArgs, Dir: dir, CPUs: spec.CPUs,
			Env: l.containerEnv(spec.Env), Settings: inherit.ForContainer(spec.Change),
		},
		Files: spec.Files, HostEnv: l.Step.env, Scratch: string(host.Scratch), GiveUp: a.GiveUpOn(dir),
		GPUs: l.containerGPUs(), Mounts: append(mounts, launcher.Folders(spec.Env)...),
	})
}

// hostPaths lead to the host's software, which an image does not have.
var hostPaths = []string{"PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME"}

// containerEnv sorts a process's variables into layers. Those that were set for this task or by the pool win over the
// image's variables, and the image's win over those that the task only inherits.
func (l *Launch) containerEnv(env []string) (inside container.Environment) {
	inside.Rank = l.Attempt.MPI != nil
	inside.OneNode = inside.Rank && l.Attempt.Parts() == 1
	inherited := map[string]bool{}
	for _, variable := range l.Step.env {
		inherited[variable] = true
	}
	explicit := append(setupNames(), ThreadsVariable, "HOSTNAME", "TMPDIR")
	for _, variable := range env {
		switch name := environ.Name(variable); {
		case !inherited[variable] || slices.Contains(l.Command.Env, variable):
			inside.Over = append(inside.Over, variable)
		case name == "PATH" && slices.Contains(explicit, name):
			inside.PathBefore, inside.PathAfter = l.splitSetupPath(environ.Get(env, name))
		case slices.Contains(explicit, name):
			inside.Over = append(inside.Over, variable)
		case !slices.Contains(hostPaths, name):
			inside.Under = append(inside.Under, variable)
		}
		delete(inherited, variable)
	}
	inside.Drop = slices.Collect(maps.Keys(inherited))
	return inside
}

// splitSetupPath tells the directories that a pool's setup added to PATH from those that were there before.
// A setup that only loads the runtime's module must not hide the image's programs.
func (l *Launch) splitSetupPath(path string) (added, rest []string) {
	usual := filepath.SplitList(program.DefaultPath + ":/usr/local/sbin:/usr/sbin:/sbin")
	if !l.Attempt.Host.OwnEnv {
		submitters := environ.Change(l.Step.Job.Env, l.Step.JobEnv)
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

// containerGPUs are all that the attempt has on this node, because its ranks may use each other's GPUs.
func (l *Launch) containerGPUs() container.GPUs {
	a, node := l.Attempt, l.Attempt.Host.Node
	ids := node.GPUs(slices.Compact(slices.Sorted(slices.Values(a.Share.GPUs))), a.Exclusive)
	if len(ids) == 0 {
		return container.GPUs{}
	}
	return container.GPUsIn(node.GPUEnv(ids))
}
