package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

// unattendedOptions override the user's config where it would prompt, hang, or hide why ssh fails.
var unattendedOptions = []string{
	"-x", "-a", "-o", "BatchMode=yes", "-o", "LogLevel=INFO",
	"-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=3",
}

// UnreachableError says that a host did not let ssh in, or stopped answering.
type UnreachableError struct{ error }

// Unattended logs in to a host without any prompt, calls use with a shell there, and logs out.
// If the shell ends early, the error gives the reason in the words of ssh or of the host.
func Unattended(ctx context.Context, host string, use func(*Shell) error) error {
	var stderr strings.Builder
	ssh := command(ctx, unattendedOptions, host, "/bin/sh")
	ssh.Stderr = &stderr
	ssh.Env = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never") // BatchMode does not reach the ssh of a jump host
	ssh.Cancel = func() error { return syscall.Kill(-ssh.Process.Pid, syscall.SIGKILL) }
	ssh.WaitDelay = time.Second // a ControlPersist master may hold the pipes open
	shell, err := startShell(ssh)
	if err != nil {
		return fmt.Errorf("%s: ssh: %w", host, err)
	}
	defer context.AfterFunc(ctx, func() { _ = shell.Close() })()
	err = use(shell)
	_ = shell.WriteCloser.Close()
	exit := ssh.Wait()
	switch {
	case !errors.Is(err, errEnded):
		return err
	case ctx.Err() != nil:
		return UnreachableError{fmt.Errorf("%s did not answer ssh in time", host)}
	case ssh.ProcessState.Success():
		return fmt.Errorf("%s ran something other than /bin/sh; see that `ssh %[1]s true` works", host)
	}
	words := cmp.Or(lastLines(stderr.String(), 3), fmt.Sprint("ssh: ", exit))
	if !strings.Contains(words, host) {
		words = host + ": " + words
	}
	if ssh.ProcessState.ExitCode() == ownFailure {
		return UnreachableError{errors.New(words)}
	}
	return errors.New(words)
}
