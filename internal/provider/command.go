package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// pipeTimeout is how long output is awaited after a command has ended. Sites wrap the scheduler's
// commands in scripts, whose children can keep the pipes open forever.
const pipeTimeout = 250 * time.Millisecond

// Command is a call of one of a scheduler's programs.
type Command struct {
	Argv []string
	Env  []string // nil means this process's environment
	Dir  string
}

// Reply is what a command printed, and its exit code.
type Reply struct {
	Program        string
	Stdout, Stderr string
	Code           int
}

// Run returns an error only if the command did not exit by itself. The error is a [Refusal] if the command
// never started, and so did nothing. When ctx ends, the command and its children are killed.
func (c Command) Run(ctx context.Context) (Reply, error) {
	var stdout, stderr strings.Builder
	command := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	command.Env, command.Dir = c.Env, c.Dir
	command.Stdout, command.Stderr = &stdout, &stderr
	// In a session of its own, the command cannot prompt, and does not get a Ctrl-C that is meant for sortie.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = pipeTimeout
	err := command.Start()
	if errors.Is(err, exec.ErrNotFound) {
		const advice = "start sortie on a login node, with the scheduler's module loaded"
		return Reply{}, &Refusal{Words: c.Argv[0] + " is not on PATH; " + advice}
	} else if err != nil {
		passing := ctx.Err() != nil || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM)
		return Reply{}, &Refusal{Words: fmt.Sprintf("cannot start %s: %v", c.Argv[0], err), Passing: passing}
	}
	err = command.Wait()
	reply := Reply{c.Argv[0], stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
	switch {
	case reply.Code >= 0:
		return reply, nil
	case ctx.Err() != nil:
		return reply, fmt.Errorf("%s did not answer in time: %w", reply.Program, ctx.Err())
	default:
		return reply, fmt.Errorf("%s was cut short: %w", reply.Program, err)
	}
}

// Words says why the command failed, in the command's own words if it printed any.
func (r Reply) Words() string {
	silence := fmt.Sprintf("%s exited with code %d, and printed nothing", r.Program, r.Code)
	return cmp.Or(lastLines(r.Stderr), lastLines(r.Stdout), silence)
}

// Err returns nil if the exit code is 0, and otherwise an error with [Reply.Words].
func (r Reply) Err() error {
	if r.Code == 0 {
		return nil
	}
	return errors.New(r.Words())
}

// unexplained reports whether the exit code says nothing about what was done. A site's wrapper script
// exits with such a code when the real command was killed or timed out.
func (r Reply) unexplained() bool {
	const timedOut, killed, terminated = 124, 137, 143
	return r.Code == timedOut || strings.TrimSpace(r.Stderr) == "" && (r.Code == killed || r.Code == terminated)
}

// Lines returns the output lines of a command whose answer is useful but not needed. After a failure there are none.
func Lines(ctx context.Context, argv ...string) []string {
	ctx, cancel := Briefly(ctx)
	defer cancel()
	reply, _ := Command{Argv: argv}.Run(ctx)
	return strings.FieldsFunc(reply.Stdout, func(r rune) bool { return r == '\n' })
}

// Briefly limits the time of a call whose answer is useful but not needed, so that the caller still has time to return.
func Briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := 5 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, limit)
}
