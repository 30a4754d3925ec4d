package launch

import (
	"fmt"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task/shell"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
)

// Start starts the launch's command as execvp would, but with the task's PATH and directory, and inside the task's
// image if it has one. If the command is shell text, Start also returns a [Shell], which the caller must close.
func (l *Launch) Start(spec *process.Spec) (*process.Process, *Shell, error) {
	var text *Shell
	if l.Command.Argv == nil {
		text = &Shell{text: l.Command.Shell, source: &l.Attempt.Host.ShellReports, inContainer: l.Image != ""}
	}
	p, err := l.start(spec, text)
	if err != nil {
		text.Close()
		return nil, nil, err
	}
	return p, text, nil
}

func (l *Launch) start(spec *process.Spec, text *Shell) (*process.Process, error) {
	a := l.Attempt
	path := environ.Get(spec.Env, "PATH")
	spec.Argv, spec.Dir = l.Command.Argv, l.Cwd
	if text != nil {
		spec.Argv = append([]string{"bash"}, text.args(shell.Bash)...)
		path += ":" + program.DefaultPath
	}
	name, cwd := spec.Argv[0], l.Cwd
	spec.GiveUp = a.GiveUpOn("its program or its directory")
	switch {
	case l.Image != "" && text != nil:
		return l.StartInContainer(spec, text.args(shell.Sh), name, "/bin/bash")
	case l.Image != "":
		return l.StartInContainer(spec, nil, name)
	}
	key := programKey{name, path, cwd}
	found, err := l.findProgram(key)
	switch {
	case err != nil:
		return nil, err
	case found != "":
		spec.Path = found
	case text != nil: // small images have no bash
		spec.Path, spec.Argv = "/bin/sh", append([]string{"sh"}, text.args(shell.Sh)...)
	default:
		err = fmt.Errorf("there is no program %s on the PATH of this node; "+
			"give its full path, or load it in the pool's setup", name)
		return nil, program.StartError{Err: err, Code: program.CodeNotFound}
	}

	p, err := a.Host.Reaper.Start(spec)
	if err == nil {
		return p, nil
	}
	l.Step.programs.Delete(key)
	file := program.Within(cwd, spec.Path)
	diagnose := func() (*program.StartError, error) { return program.Diagnose(err, name, file, cwd), nil }
	failure, hung := attempt.UnlessHung(a, file, diagnose)
	if hung != nil {
		return nil, hung
	}
	if failure != nil {
		return nil, *failure
	}
	program.AsShellScript(spec)
	return a.Host.Reaper.Start(spec)
}

type programKey struct{ name, path, cwd string }

// findProgram returns "" for a program that is not on the PATH. The step remembers what was found, unless each task
// has a directory of its own, which would make the memory grow without end.
func (l *Launch) findProgram(key programKey) (string, error) {
	if strings.Contains(key.name, "/") {
		return key.name, nil
	}
	if known, ok := l.Step.programs.Load(key); ok {
		return known.(string), nil
	}
	search := func() (string, error) { return program.Search(key.name, key.path, key.cwd), nil }
	found, err := attempt.UnlessHung(l.Attempt, "a folder on its PATH", search)
	if found != "" && found != key.name && l.Command.Cwd == l.Step.Cwd {
		l.Step.programs.Store(key, found)
	}
	return found, err
}
