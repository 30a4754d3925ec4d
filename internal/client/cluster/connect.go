package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/server"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// commandPatience lets a short command ride through a restart.
const commandPatience = 30 * time.Second

// UsageError is a request that cannot be met as it was put.
type UsageError struct{ Message string }

func (e *UsageError) Error() string { return e.Message }

func noServer(dir clusterdir.Dir, cause error) error { return noServerFor(dir, "", cause) }

// noServerFor takes the --dir value by which a user on another machine knows the directory.
func noServerFor(dir clusterdir.Dir, remoteName string, cause error) error {
	detail := ""
	if words := dir.LastFailure(); words != "" {
		detail = " (it stopped because " + words + ")"
	} else if cause != nil && !errors.Is(cause, errNotUp) {
		detail = " (" + cause.Error() + ")"
	}
	if errors.Is(cause, fs.ErrPermission) {
		return fmt.Errorf("the cluster in %s is not yours%s; name your own with --dir", dir, detail)
	}
	if remoteName != "" {
		return fmt.Errorf("no server is running for %s%s; start one with `%s`, and add --site FILE for nodes from a scheduler", remoteName, detail, upCommand(remoteName))
	}
	if run := (&Options{Resume: true}).earlierRun(dir); run != "" {
		return fmt.Errorf("no server is running for %s%s; start one with `sortie up`, or for the last `sortie run` that kept its state add --dir %s", dir, detail, run)
	}
	return fmt.Errorf("no server is running for %s%s; start one with `sortie up`", dir, detail)
}

// Patient returns a client that waits for the directory's server as long as it takes, and says so.
func Patient(dir clusterdir.Dir, notices io.Writer) *client.Client {
	return newFinder(dir, notices).client(client.Forever, notices)
}

// Inspect is [Target.Inspect] for a directory of this machine.
func Inspect(ctx context.Context, dir clusterdir.Dir, notices io.Writer) (c *client.Client, absent, err error) {
	return nearby{newFinder(dir, notices)}.Inspect(ctx, notices)
}

// readRecords returns a client of a directory that has no server, for the reason in absent.
func readRecords(dir clusterdir.Dir, absent error) (*client.Client, error) {
	dial, err := server.Read(dir)
	if !dir.Exists() || errors.Is(err, fs.ErrPermission) {
		return nil, absent
	} else if err != nil {
		return nil, err
	}
	return client.Over(dial), nil
}

// AwaitServer returns when a server of a later epoch than the directory's present one has come,
// or the present one answers.
func AwaitServer(ctx context.Context, dir clusterdir.Dir) error {
	before, _ := dir.Access()
	for {
		now, _ := dir.Access()
		if _, err := reach(ctx, dir); err == nil || (now != nil && (before == nil || now.Epoch != before.Epoch)) {
			return nil
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
