package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

// Starter starts the first of the programs that exists, with the arguments in spec.Argv[1:].
type Starter func(spec *process.Spec, programs ...string) (*process.Process, error)

// Solo starts runners that are interpreters of their own, as each in a container is. They take
// their packages from that interpreter, and not from the caller's.
type Solo struct {
	scratch, source string
	programs        []string
}

var versioned = regexp.MustCompile(`^python3\.\d+t?$`)

// NewSolo puts an executor's program into scratch.
func NewSolo(python *task.Python, scratch string) (*Solo, error) {
	scratch, err := os.MkdirTemp(scratch, "solo")
	if err != nil {
		return nil, err
	}
	s := &Solo{scratch: scratch, source: filepath.Join(scratch, "runner.py"), programs: []string{"python3", "python"}}
	if name := filepath.Base(python.Executable); versioned.MatchString(name) {
		s.programs = append([]string{name}, s.programs...)
	}
	if err := os.WriteFile(s.source, python.Source, 0o600); err != nil {
		_ = os.RemoveAll(scratch)
		return nil, err
	}
	return s, nil
}

// Intact is false once a cleaner of /tmp has removed the program.
func (s *Solo) Intact() bool {
	_, err := os.Stat(s.source)
	return err == nil
}

// Start starts a runner. With wait, it returns when the interpreter is ready, or fails with the interpreter's output.
// Without wait, that output goes to the runner's stderr. A python that is not "" is used instead of the usual names.
func (s *Solo) Start(ctx context.Context, start Starter, python string, spec *Spec, wait bool) (_ *Runner, err error) {
	programs := s.programs
	if python != "" {
		programs = []string{python}
	}
	r, results, err := newRunner(s.scratch)
	if err != nil {
		return nil, err
	}
	defer process.Close(results)
	defer r.theirFiles.Close()
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	log, err := os.CreateTemp(s.scratch, "log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	defer os.Remove(log.Name()) //nolint:errcheck // the folder goes with the job
	control, theirs, err := controlPair()
	if err != nil {
		return nil, err
	}
	defer control.Close()

	files := []uintptr{process.Null(), log.Fd(), log.Fd(), uintptr(theirs)}
	if !wait {
		files[1], files[2] = uintptr(spec.Stdout), uintptr(spec.Stderr)
	}
	descriptors := spec.descriptors(r, results)
	for _, fd := range descriptors {
		files = append(files, uintptr(fd))
	}
	request := spec.request(s.scratch)
	request["descriptors"] = len(descriptors)
	encoded, _ := json.Marshal(request) // strings and numbers cannot fail
	r.Process, err = start(&process.Spec{
		Argv: []string{programs[0], "-c", boot, string(encoded), s.source}, Env: spec.Env, Files: files,
		CPUs: spec.CPUs,
	}, programs...)
	process.Close(theirs)
	if err != nil {
		return nil, err
	}
	if !wait {
		return r, nil
	}
	if err := awaitReady(ctx, control, r.Process, log); err != nil {
		process.Release(true, r.Process)
		return nil, fmt.Errorf("its Python did not start: %w", err)
	}
	return r, nil
}
