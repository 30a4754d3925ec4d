// Package program finds and starts a program as execvp would, but on a task's PATH and in its
// directory. Where that fails, it says why, with the exit code that a shell would give.
package program

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/taskfiles"
)

// Exit codes that the shell and timeout(1) give in the same cases.
const (
	CodeTimedOut   = 124
	CodeCannotRun  = 126
	CodeNotFound   = 127
	CodeOtherFault = 1
)

// DefaultPath is searched where an environment has no PATH.
const DefaultPath = "/usr/local/bin:/usr/bin:/bin"

// StartError is a program that could not be started, with the code that a shell would give.
type StartError struct {
	Err  error
	Code int
}

func (e StartError) Error() string { return e.Err.Error() }

// Search returns the file that a name stands for, or "". A name with a slash stands for itself.
func Search(name, path, cwd string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(path) {
		candidate := filepath.Join(Within(cwd, dir), name)
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() && unix.Access(candidate, unix.X_OK) == nil {
			return candidate
		}
	}
	return ""
}

// Start starts a program that has been found.
func Start(
	spec *process.Spec, cwd string, start func(*process.Spec) (*process.Process, error),
) (*process.Process, *StartError) {
	p, err := start(spec)
	if err == nil {
		return p, nil
	}
	name := spec.Argv[0]
	if failure := Diagnose(err, name, Within(cwd, spec.Path), cwd); failure != nil {
		return nil, failure
	}
	AsShellScript(spec)
	p, err = start(spec)
	if err != nil {
		return nil, new(explain(err, name, spec.Path, cwd))
	}
	return p, nil
}

// Diagnose says why a file could not be started. It returns nil for a script with no #! line, which needs
// [AsShellScript].
func Diagnose(err error, name, file, cwd string) *StartError {
	if errors.Is(err, syscall.ENOEXEC) && !isBinary(file) {
		return nil
	}
	return new(explain(err, name, file, cwd))
}

// AsShellScript has the shell run a program.
func AsShellScript(spec *process.Spec) {
	spec.Path, spec.Argv = "/bin/sh", append([]string{"sh", spec.Path}, spec.Argv[1:]...)
}

// explain tells apart the faults that the kernel reports with one number.
func explain(err error, name, file, cwd string) StartError {
	if missing := CheckDirectory(cwd); missing != nil {
		return StartError{missing, CodeOtherFault}
	}
	_, absent := os.Stat(file)
	switch {
	case absent != nil && !filepath.IsAbs(name):
		return StartError{
			fmt.Errorf("there is no program %s in %s; --cwd names another directory", name, cwd), CodeNotFound,
		}
	case absent != nil:
		return StartError{fmt.Errorf("there is no program %s", name), CodeNotFound}
	case errors.Is(err, syscall.ENOENT) && isBinary(file):
		return StartError{
			fmt.Errorf("%s was built for another system, whose dynamic loader is missing here", name), CodeNotFound,
		}
	case errors.Is(err, syscall.ENOENT):
		return StartError{
			fmt.Errorf("the interpreter of %s is missing; check its #! line, also for a Windows line end", name),
			CodeNotFound,
		}
	case errors.Is(err, syscall.ENOEXEC):
		return StartError{fmt.Errorf("%s was built for another kind of machine", name), CodeCannotRun}
	default:
		return StartError{fmt.Errorf("cannot run %s: %w", name, err), CodeCannotRun}
	}
}

func isBinary(path string) bool { return strings.Contains(taskfiles.ReadStart(path, 80), "\x00") }

// Within returns a path as it is seen from dir.
func Within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// CheckDirectory says so if there is no such directory.
func CheckDirectory(dir string) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no directory %s on this node; --cwd names another", dir)
	}
	return nil
}
