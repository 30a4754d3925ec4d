package worker

import (
	"fmt"

	"github.com/sortie-hpc/sortie/internal/environ"
	"github.com/sortie-hpc/sortie/internal/process"
	"github.com/sortie-hpc/sortie/internal/program"
	"github.com/sortie-hpc/sortie/internal/shell"
)

// startProgram starts a launch's command as execvp would, but on the task's PATH and in its directory,
// and inside its image if it has one. The text is nil unless the command is shell text.
func (w *worker) startProgram(l *launch, spec *process.Spec, text *shellRun) (*process.Process, error) {
	path := environ.Get(spec.Env, "PATH")
	spec.Argv = l.command.Argv
	if text != nil {
		spec.Argv = append([]string{"bash"}, text.args(shell.Bash)...)
		path += ":" + program.DefaultPath
	}
	name := spec.Argv[0]
	if l.image != "" && text != nil {
		return w.startInContainer(l, spec, text.args(shell.Sh), name, "/bin/bash")
	} else if l.image != "" {
		return w.startInContainer(l, spec, nil, name)
	}
	key := [3]string{name, path, l.cwd}
	if known, ok := l.step.programs.Load(key); ok {
		spec.Path = known.(string)
	} else if spec.Path = program.Search(name, path, l.cwd); spec.Path == "" && text != nil {
		spec.Path, spec.Argv = "/bin/sh", append([]string{"sh"}, text.args(shell.Sh)...) // small images have no bash
	} else if spec.Path == "" {
		return nil, program.StartError{Err: fmt.Errorf("there is no program %s on the PATH of this node; give its full path, or load it in the pool's setup", name), Code: program.CodeNotFound}
	} else if l.command.Cwd == l.step.Cwd && spec.Path != name {
		l.step.programs.Store(key, spec.Path)
	}

	p, failure := program.Start(spec, l.cwd, w.reaper.Start)
	if failure != nil {
		l.step.programs.Delete(key)
		return nil, *failure
	}
	return p, nil
}
