package worker

import (
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task/shell"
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
	name, cwd := spec.Argv[0], l.cwd
	spec.GiveUp = w.giveUpOn(l.attempt, "its program or its directory")
	if l.image != "" && text != nil {
		return w.startInContainer(l, spec, text.args(shell.Sh), name, "/bin/bash")
	} else if l.image != "" {
		return w.startInContainer(l, spec, nil, name)
	}
	key := [3]string{name, path, l.cwd}
	known, remembered := l.step.programs.Load(key)
	var err error
	switch {
	case remembered:
		spec.Path = known.(string)
	case strings.Contains(name, "/"):
		spec.Path = name
	default:
		spec.Path, err = unlessHung(w, l.attempt, "a folder on its PATH", func() (string, error) { return program.Search(name, path, cwd), nil })
	}
	if err != nil {
		return nil, err
	} else if spec.Path == "" && text != nil {
		spec.Path, spec.Argv = "/bin/sh", append([]string{"sh"}, text.args(shell.Sh)...) // small images have no bash
	} else if spec.Path == "" {
		return nil, program.StartError{Err: fmt.Errorf("there is no program %s on the PATH of this node; give its full path, or load it in the pool's setup", name), Code: program.CodeNotFound}
	} else if !remembered && l.command.Cwd == l.step.Cwd && spec.Path != name {
		l.step.programs.Store(key, spec.Path)
	}

	p, err := w.reaper.Start(spec)
	if err == nil {
		return p, nil
	}
	l.step.programs.Delete(key)
	path = program.Within(cwd, spec.Path)
	failure, hung := unlessHung(w, l.attempt, path, func() (*program.StartError, error) { return program.Diagnose(err, name, path, cwd), nil })
	if hung != nil {
		return nil, hung
	} else if failure != nil {
		return nil, *failure
	}
	program.AsShellScript(spec)
	return w.reaper.Start(spec)
}
