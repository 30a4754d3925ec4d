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

// pipePatience is how long output is awaited after a command has ended. Sites wrap the scheduler's
// commands in scripts, whose children can keep the pipes open for ever.
const pipePatience = 250 * time.Millisecond

// Command is a call of one of a scheduler's programs.
type Command struct {
	Argv []string
	Env  []string // nil is this process's own
	Dir  string
}

// Reply is what a command printed, and its exit code.
type Reply struct {
	Program        string
	Stdout, Stderr string
	Code           int
}

// Run returns an error only if the command did not exit by itself. The error is a [Refusal] if it
// never started, and so did nothing. When ctx ends, the command and its children are killed.
func (c Command) Run(ctx context.Context) (Reply, error) {
	var stdout, stderr strings.Builder
	reply := Reply{Program: c.Argv[0]}
	command := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	command.Env, command.Dir, command.Stdout, command.Stderr = c.Env, c.Dir, &stdout, &stderr
	// In a session of its own it cannot prompt, and is spared a Ctrl-C that is meant for us.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = pipePatience
	switch err := command.Start(); {
	case errors.Is(err, exec.ErrNotFound):
		return reply, &Refusal{Words: reply.Program + " is not on PATH; start sortie on a login node, with the scheduler's module loaded"}
	case err != nil:
		passing := ctx.Err() != nil || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM)
		return reply, &Refusal{Words: fmt.Sprintf("cannot start %s: %v", reply.Program, err), Passing: passing}
	}
	err := command.Wait()
	reply.Stdout, reply.Stderr, reply.Code = stdout.String(), stderr.String(), command.ProcessState.ExitCode()
	switch {
	case reply.Code >= 0:
		return reply, nil
	case ctx.Err() != nil:
		return reply, fmt.Errorf("%s did not answer in time: %w", reply.Program, ctx.Err())
	default:
		return reply, fmt.Errorf("%s was cut short: %w", reply.Program, err)
	}
}

// Words is why the command failed, as it put it.
func (r Reply) Words() string {
	return cmp.Or(lastLines(r.Stderr), lastLines(r.Stdout), fmt.Sprintf("%s exited with code %d, and printed nothing", r.Program, r.Code))
}

// Err is nil after exit code 0.
func (r Reply) Err() error {
	if r.Code == 0 {
		return nil
	}
	return errors.New(r.Words())
}

// Unexplained reports an exit code that says nothing of what was done: that of a wrapper whose
// command was killed or timed out.
func (r Reply) Unexplained() bool {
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
