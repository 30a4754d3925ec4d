package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/clusterdir"
	"github.com/sortie-hpc/sortie/internal/server"
	"github.com/sortie-hpc/sortie/internal/wire"
)

// commandPatience lets a short command ride through a restart.
const commandPatience = 30 * time.Second

// UsageError is a request that cannot be met as it was put.
type UsageError struct{ Message string }

func (e *UsageError) Error() string { return e.Message }

var errNotUp = errors.New("none was started, or it was stopped")

// reach checks that a directory's server answers.
func reach(ctx context.Context, dir clusterdir.Dir) (*wire.Access, error) {
	access, err := dir.Access()
	if errors.Is(err, fs.ErrNotExist) || dir == "" || (err == nil && (access.Stopped || !dir.Describes(access))) {
		return nil, errNotUp
	} else if err != nil {
		return nil, err
	}
	conn, err := wire.Dial(ctx, access, wire.HTTP)
	if err != nil && access.Embedded {
		return nil, errNotUp
	} else if err != nil {
		return nil, err
	}
	wire.Drop(conn)
	return access, nil
}

func noServer(dir clusterdir.Dir, cause error) error { return noServerFor(dir, "", cause) }

// noServerFor takes the --dir value by which a user on another machine knows the directory.
func noServerFor(dir clusterdir.Dir, remoteName string, cause error) error {
	detail := ""
	if words := dir.LastWords(); words != "" {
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
	c := client.New(dir.Access)
	c.Patience, c.Notices = client.Forever, notices
	c.SetTask(ownTask(dir))
	return c
}

// Connect returns a client of the directory's server, which must be up.
func Connect(ctx context.Context, dir clusterdir.Dir, notices io.Writer) (*client.Client, error) {
	if _, err := reach(ctx, dir); err != nil {
		return nil, noServer(dir, err)
	}
	c := Patient(dir, notices)
	c.Patience = commandPatience
	return c, nil
}

// Inspect is like Connect, but with no server it reads the directory as it stands.
// Absent then says why there is none.
func Inspect(ctx context.Context, dir clusterdir.Dir, notices io.Writer) (c *client.Client, absent, err error) {
	if c, absent = Connect(ctx, dir, notices); absent == nil {
		return c, nil, nil
	}
	dial, err := server.Read(dir)
	if !dir.Exists() || errors.Is(err, fs.ErrPermission) {
		return nil, nil, absent
	} else if err != nil {
		return nil, nil, err
	}
	return client.Over(dial), absent, nil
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
