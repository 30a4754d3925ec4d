package remote

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/yamux"

	"github.com/sortie-hpc/sortie/internal/system/posix"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/ssh"
)

// Subcommand is the hidden command that must call [Serve].
const Subcommand = "relay"

// findInstalled prints the path of a sortie that the user has installed on the host.
const findInstalled = `echo 'command -v sortie' | "$SHELL" -l 2>/dev/null | grep '^/.*/sortie$' | tail -n 1`

// connect logs in if that is needed, and starts the far end of a link. The session lasts no longer than ctx.
func connect(ctx context.Context, login *ssh.Login) (*yamux.Session, error) {
	shell, stop, err := login.Open(ctx, func(shell *ssh.Shell) error { return startRelay(shell, login) })
	if err != nil {
		return nil, err
	}
	session, err := yamux.Client(shell, streamConfig())
	if err != nil {
		stop()
		return nil, err
	}
	go func() {
		<-session.CloseChan()
		stop()
	}()
	return session, nil
}

// startRelay replaces the shell with a sortie. Where possible that is a copy of this very binary, so that
// the two ends agree and the user has nothing to install.
func startRelay(shell *ssh.Shell, login *ssh.Login) error {
	program, err := shell.Install(func(size int64) {
		login.Notice("copying sortie (%s) to %s:%s, once", task.FormatBytes(size), login.Host, ssh.CacheDir)
	})
	if missing, ok := errors.AsType[ssh.NoBinaryError](err); ok {
		program, err = shell.Run(findInstalled)
		if err == nil && program == "" {
			return fmt.Errorf("%s is %s, which this sortie does not run on; "+
				"install sortie there, on the PATH of your login shell", login.Host, missing.Machine)
		}
		program = posix.Quote(program)
	}
	if err != nil {
		return err
	}
	theirs, err := shell.Begin("exec " + program + " " + Subcommand)
	if err == nil && theirs != protocol {
		return fmt.Errorf("%s on %s is of another release than this sortie; install the same one on both",
			program, login.Host)
	}
	return err
}
