// Package runner starts and feeds the Python processes that run calls. A [Parent] is a warm
// interpreter that forks each [Runner]; in a container, [Solo] starts them.
// python/sortie/_node/runner.py is the other end.
package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	// startTimeout covers a Python that loads from a shared file system on which every node does the same.
	startTimeout = 5 * time.Minute
	forkTimeout  = 30 * time.Second
	// `python -c` puts the task's directory first on the path, where a file could hide a standard module.
	// What follows a NUL in the program is data, which would be slow to parse as a literal.
	boot = `import sys; sys.path[:] = filter(None, sys.path); ` +
		`_source, _, _attached = open(sys.argv.pop(), 'rb').read().partition(b'\0'); ` +
		`exec(compile(_source, '<sortie>', 'exec'))`
)

// Parent forks the runners of one executor, environment and directory.
type Parent struct {
	reaper  *process.Reaper
	process *process.Process
	scratch Folder

	mu      sync.Mutex // one request at a time
	control *net.UnixConn
}

// Folder is where runners have their files. A cleaner of /tmp may remove it, so it is made before each use.
type Folder interface {
	Dir() string
	MakeDir() error
}

// StartParent starts the interpreter and waits until it can fork. Its runners write their own
// files into scratch, where it keeps nothing of its own once it has started.
func StartParent(
	ctx context.Context, reaper *process.Reaper, start Starter, python *task.Python, scratch Folder,
) (*Parent, error) {
	if err := scratch.MakeDir(); err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp(scratch.Dir(), "parent")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder) //nolint:errcheck // scratch goes with the job
	source, logPath := filepath.Join(folder, "runner.py"), filepath.Join(folder, "log")
	if err := os.WriteFile(source, python.Source, 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	control, theirs, err := controlPair()
	if err != nil {
		return nil, err
	}
	p := &Parent{reaper: reaper, scratch: scratch, control: control}
	p.process, err = start(&process.Spec{
		Path: python.Executable, Argv: []string{python.Executable, "-c", boot, source},
		Files: []uintptr{process.Null(), log.Fd(), log.Fd(), uintptr(theirs)},
	})
	process.Close(theirs)
	if err != nil {
		_ = control.Close()
		return nil, fmt.Errorf("cannot run %s: %w", python.Executable, err)
	}
	if err := awaitReady(ctx, control, p.process, log); err != nil {
		p.Close()
		return nil, fmt.Errorf("%s did not start: %w", python.Executable, err)
	}
	return p, nil
}

// awaitReady waits until an interpreter is ready, and otherwise returns its output as the error. It does not rely on
// the socket closing, because a process that is stuck on a file system keeps its descriptors even after it is killed.
func awaitReady(ctx context.Context, control *net.UnixConn, p *process.Process, log *os.File) error {
	if p.Unstarted() {
		return errors.New("its start was given up")
	}
	keep := context.AfterFunc(ctx, func() { _ = control.Close() })
	_, err := answer(control, p, startTimeout)
	if !keep() {
		return ctx.Err()
	}
	if err == nil {
		return nil
	}
	message, _ := io.ReadAll(io.NewSectionReader(log, 0, math.MaxInt64))
	return errors.New(cmp.Or(strings.TrimSpace(string(message)), err.Error()))
}

// WithHashSeed adds the job's seed to an interpreter's environment, unless that has one.
func WithHashSeed(env []string, python *task.Python) []string {
	const variable = "PYTHONHASHSEED"
	if python.HashSeed == 0 || environ.Get(env, variable) != "" {
		return env
	}
	return environ.Overlay(env, fmt.Sprint(variable, "=", python.HashSeed))
}

func controlPair() (ours *net.UnixConn, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	file := os.NewFile(uintptr(pair[0]), "control")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, 0, errors.Join(err, unix.Close(pair[1]))
	}
	return conn.(*net.UnixConn), pair[1], nil
}

func answer(control *net.UnixConn, from *process.Process, timeout time.Duration) (string, error) {
	_ = control.SetReadDeadline(time.Now().Add(timeout))
	answer := make([]byte, 1024)
	n, err := control.Read(answer)
	if err != nil {
		from.Kill() // a late answer would be taken for that of the next request
		return "", err
	}
	return string(answer[:n]), nil
}

// Alive is false once the parent can fork no more.
func (p *Parent) Alive() bool { return p.process.Exit() == nil }

// Close ends the parent. Its runners go on.
func (p *Parent) Close() {
	process.Release(false, p.process)
	_ = p.control.Close()
}

// Spec describes a runner.
type Spec struct {
	Env   []string
	CPUs  []int
	Setup string // the file of the step's Setup
	// A Rank runs one call and exits. Others are its further descriptors, such as its PMI socket, and Variables names
	// the variable that gives each one's number. For any other runner, Others are the reading ends of its output pipes,
	// so that it can wait until they are empty before it reports.
	Rank           bool
	Stdout, Stderr int
	Others         []int
	Variables      []string
}

func (s *Spec) descriptors(r *Runner, results int) []int {
	return slices.Concat([]int{s.Stdout, s.Stderr, r.theirCalls, results}, s.Others, []int{int(r.theirFiles.Fd())})
}

func (s *Spec) request(scratch string) map[string]any {
	return map[string]any{"setup": s.Setup, "rank": s.Rank, "scratch": scratch, "variables": s.Variables}
}

// Fork starts a runner.
func (p *Parent) Fork(spec *Spec) (*Runner, error) {
	if err := p.scratch.MakeDir(); err != nil {
		return nil, err
	}
	// The lock comes first, so that the runners which wait for it hold no descriptors yet.
	p.mu.Lock()
	defer p.mu.Unlock()
	r, results, err := newRunner(p.scratch.Dir())
	if err != nil {
		return nil, err
	}
	defer process.Close(results)
	defer r.theirFiles.Close()
	descriptors := spec.descriptors(r, results)
	r.Process, err = p.reaper.Adopt(func(mark string) (int, error) {
		env := [][]byte{[]byte(mark)} // bytes, as a variable need not be UTF-8
		for _, variable := range spec.Env {
			env = append(env, []byte(variable))
		}
		request := spec.request(p.scratch.Dir())
		request["env"], request["cpus"] = env, spec.CPUs
		encoded, _ := json.Marshal(request)
		path := filepath.Join(p.scratch.Dir(), fmt.Sprint("request-", p.process.PID))
		defer os.Remove(path) //nolint:errcheck // scratch goes with the job
		if err := os.WriteFile(path, encoded, 0o600); err != nil {
			return 0, err
		}
		if _, _, err := p.control.WriteMsgUnix([]byte(path), unix.UnixRights(descriptors...), nil); err != nil {
			return 0, err
		}
		answer, err := answer(p.control, p.process, forkTimeout)
		switch pid, notNumber := strconv.Atoi(answer); {
		case notNumber != nil:
			return 0, cmp.Or(err, errors.New(answer))
		case pid < 0:
			return 0, unix.Errno(-pid)
		default:
			return pid, nil
		}
	})
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("cannot fork a Python runner: %w; see `ulimit -u` and the free memory on that node", err)
	}
	return r, nil
}
