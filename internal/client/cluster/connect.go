package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// commandTimeout is how long a short command waits for a server, so that the command survives a restart.
const commandTimeout = 30 * time.Second

// UsageError is a mistake in what the user asked for.
type UsageError struct{ Message string }

func (e *UsageError) Error() string { return e.Message }

func usagef(format string, values ...any) error { return &UsageError{fmt.Sprintf(format, values...)} }

// noServer says that a directory has no server, and what to do. RemoteName is the --dir value by which a user on
// another machine knows the directory, or "".
func noServer(dir clusterdir.Dir, remoteName string, cause error) error {
	detail := ""
	if failure := dir.LastFailure(); failure != "" {
		detail = " (it stopped because " + failure + ")"
	} else if cause != nil && !errors.Is(cause, errNotUp) {
		detail = " (" + cause.Error() + ")"
	}
	if errors.Is(cause, fs.ErrPermission) {
		return fmt.Errorf("the cluster in %s is not yours%s; name your own with --dir", dir, detail)
	}
	advice := "`sortie up`"
	if remoteName != "" {
		advice = "`" + upCommand(remoteName) + "`, and add --site FILE for nodes from a scheduler"
	} else if runs := runsIn(dir, ""); runs != nil {
		advice += ", or for the last `sortie run` that kept its state add --dir " + string(runs[0])
	}
	return fmt.Errorf("no server is running for %s%s; start one with %s",
		cmp.Or(remoteName, string(dir)), detail, advice)
}

// WaitingClient returns a client that waits for the directory's server as long as it takes. Notices hears of the wait.
func WaitingClient(dir clusterdir.Dir, notices io.Writer) *client.Client {
	return newFinder(dir, notices).client(client.Forever, notices)
}

// Inspect is [Target.Inspect] for a directory of this machine.
func Inspect(ctx context.Context, dir clusterdir.Dir, notices io.Writer) (c *client.Client, absent, err error) {
	return localTarget{newFinder(dir, notices)}.Inspect(ctx, notices)
}

// AwaitServer returns when the directory's server answers, or when a new server has taken the directory over.
func AwaitServer(ctx context.Context, dir clusterdir.Dir) error {
	before, _ := dir.Access()
	for {
		now, _ := dir.Access()
		replaced := now != nil && (before == nil || now.Epoch != before.Epoch)
		if _, err := reach(ctx, dir); err == nil || replaced {
			return nil
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
