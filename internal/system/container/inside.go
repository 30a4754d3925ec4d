package container

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/inherit"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
)

// Inside runs in a container. It fetches an [Order] from the worker's socket, starts that program, and returns the exit
// code. Under a runtime that needs no supervisor, it replaces itself with the program.
func Inside(socket string) (code int, err error) {
	signals := make(chan os.Signal, 16)
	order, files, link, err := fetch(socket)
	if err != nil {
		return program.CodeCannotRun, err
	}
	if order.Supervise {
		_ = unix.Dup3(int(files[2]), 2, 0) // an engine may relay the container's own stderr late, or never
	}
	if err := os.Chdir(order.Dir); err != nil {
		return program.CodeOtherFault, fmt.Errorf("there is no directory %s, on the node or in the image %s", order.Dir,
			order.Image)
	}
	spec := &process.Spec{Env: order.Env.Apply(os.Environ()), Files: files, CPUs: order.CPUs}
	spec.Change = inherit.Resolve(order.Settings, nil).Change
	var name string
	for _, name = range order.Programs {
		spec.Path = program.Search(name, cmp.Or(environ.Get(spec.Env, "PATH"), program.DefaultPath), order.Dir)
		if _, err := os.Stat(spec.Path); err == nil {
			break
		}
	}
	if _, err := os.Stat(spec.Path); err != nil && order.ShArgs != nil {
		name, spec.Path, order.Args = "/bin/sh", "/bin/sh", order.ShArgs
	}
	if spec.Path == "" {
		return program.CodeNotFound, fmt.Errorf("there is no program %s on the PATH of the image %s",
			strings.Join(order.Programs, " or "), order.Image)
	}
	spec.Argv = append([]string{name}, order.Args...)

	start := become
	if order.Supervise {
		reaper, err := process.NewReaper()
		if err != nil {
			return program.CodeOtherFault, err
		}
		signal.Notify(signals)
		start = reaper.Start
	}
	p, failure := program.Start(spec, order.Dir, start)
	if failure != nil {
		return failure.Code, fmt.Errorf("%w (in the image %s)", failure, order.Image)
	}
	for _, file := range files {
		process.Close(int(file))
	}
	return supervise(p, signals, link), nil
}

// become replaces this process, whose descriptors are already the program's.
func become(spec *process.Spec) (*process.Process, error) {
	runtime.LockOSThread()
	_ = process.BindThread(spec.CPUs) // they are inherited too, unless the runtime made a cgroup
	if spec.Change != nil {
		return nil, spec.Change.Become(spec.Path, spec.Argv, spec.Env)
	}
	return nil, syscall.Exec(spec.Path, spec.Argv, spec.Env)
}

// supervise passes signals on, kills the program's tree when the link closes, and returns its exit code.
func supervise(p *process.Process, signals <-chan os.Signal, link io.Reader) int {
	exited, dropped := make(chan struct{}, 1), make(chan struct{})
	p.Notify(func() { exited <- struct{}{} })
	go func() {
		_, _ = io.Copy(io.Discard, link)
		close(dropped)
	}()
	for p.Exit() == nil {
		select {
		case <-exited:
		case <-dropped:
			p.Kill()
			dropped = nil
		case received := <-signals:
			switch received {
			case syscall.SIGCHLD, syscall.SIGURG, syscall.SIGPIPE: // these are about this process
			case syscall.SIGTERM:
				process.Terminate(p)
			default:
				p.Signal(received.(syscall.Signal))
			}
		}
	}
	defer process.Release(true, p)
	if p.Exit().Code != 0 || dropped == nil {
		return p.Exit().Code
	}
	return awaitBackground(p, dropped)
}

// awaitBackground keeps the container alive while processes that the program left in the background still work. The
// worker cannot see those processes.
func awaitBackground(p *process.Process, dropped <-chan struct{}) (code int) {
	left := process.FindBackground(p)
	if left == nil {
		return 0
	}
	for {
		next, message := left.Check(time.Now())
		if next.IsZero() {
			fmt.Fprint(os.Stderr, message)
			return 0
		}
		select {
		case <-time.After(time.Until(next)):
		case <-dropped:
			return program.CodeOtherFault
		}
	}
}
