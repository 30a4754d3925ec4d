package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	// probeTimeout is how long a directory may take to answer before this host's copy of the access file is tried.
	probeTimeout = time.Second
	// quietDisk is how long a file system may take to answer before the user is told of the wait.
	quietDisk = 3 * time.Second
)

var errNotUp = errors.New("none was started, or it was stopped")

// finder finds a directory's server, even while the directory does not answer.
type finder struct {
	dir     clusterdir.Dir
	notices io.Writer // hears of a wait for the directory
	last    atomic.Pointer[wire.Access]
	hung    atomic.Bool  // the last probe got no answer
	path    atomic.Value // the directory's path, with the symbolic links that the last probe could follow resolved
}

func newFinder(dir clusterdir.Dir, notices io.Writer) *finder {
	return &finder{dir: dir, notices: notices}
}

// find is like [reach], for a directory that may hang. Absent says why no server answers, and the directory is then
// safe to read. Err says that ctx ended before the directory or the server answered.
func (f *finder) find(ctx context.Context) (access *wire.Access, absent, err error) {
	access, err = f.probe(ctx)
	f.hung.Store(access != nil)
	if access == nil && err == nil {
		access, absent = reach(ctx, f.dir)
	}
	f.last.Store(access)
	return access, absent, err
}

// probe returns nil once the directory has answered. If the server answers first, at the address in this host's copy of
// the access file, probe returns that copy.
func (f *finder) probe(ctx context.Context) (*wire.Access, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer explainDiskWait(string(f.dir), f.notices).Stop()
	var path string
	var overdue <-chan time.Time
	for paths := f.dir.Probe(ctx); ; {
		select {
		case next, more := <-paths:
			if !more && ctx.Err() == nil {
				f.path.Store(path)
				return nil, nil
			}
			path, overdue = next, time.After(probeTimeout)
		case <-overdue:
			if saved := clusterdir.ReadAccessCopy(path); saved != nil && answers(ctx, &saved.Access) == nil {
				f.path.Store(path)
				return &saved.Access, nil
			}
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("%s has not answered: %w", f.dir, context.Cause(ctx))
		}
	}
}

// dial connects to the server. It reads the directory only when the server is no longer at its last address.
func (f *finder) dial(ctx context.Context) (conn net.Conn, err error) {
	last := f.last.Load()
	if last != nil {
		conn, err = wire.Dial(ctx, last, wire.HTTP)
		if err == nil {
			return conn, nil
		}
	}
	explanation := explainDiskWait(string(f.dir), f.notices)
	access, readErr := ownAccess(f.dir)
	explanation.Stop()
	if readErr != nil {
		return nil, readErr
	}
	if last != nil && access.Epoch == last.Epoch && access.Key == last.Key {
		return nil, err
	}
	conn, err = wire.Dial(ctx, access, wire.HTTP)
	if err == nil {
		f.last.Store(access)
	}
	return conn, err
}

// removeCopy deletes this host's copy of the access file, without touching the directory.
func (f *finder) removeCopy() {
	path, _ := f.path.Load().(string)
	clusterdir.ReadAccessCopy(cmp.Or(path, string(f.dir))).Remove()
}

func (f *finder) client(retryTimeout time.Duration, notices io.Writer) *client.Client {
	c := client.Over(f.dial)
	c.Conn.RetryTimeout, c.Conn.Notices = retryTimeout, notices
	c.Conn.Waiter.SetTask(ownTask(f.dir))
	return c
}

// explainDiskWait tells the user which path is being waited for, unless the returned timer is stopped in time.
func explainDiskWait(path string, notices io.Writer) *time.Timer {
	return time.AfterFunc(quietDisk, func() {
		fmt.Fprintf(notices, "sortie: waiting for %s, whose file system has not answered for %s\n", path, quietDisk)
	})
}

// ownAccess reads the access file. If a purge of the file system has deleted the file, it reads this host's copy.
func ownAccess(dir clusterdir.Dir) (*wire.Access, error) {
	access, err := dir.Access()
	if errors.Is(err, fs.ErrNotExist) {
		if saved := dir.AccessCopy(); saved.IsOf(dir) {
			return &saved.Access, nil
		}
	}
	return access, err
}

// reach checks that a directory's server answers, and brings this host's copy of the access file up to date.
func reach(ctx context.Context, dir clusterdir.Dir) (*wire.Access, error) {
	if dir == "" {
		return nil, errNotUp
	}
	access, err := ownAccess(dir)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && (access.Stopped || !dir.Describes(access))) {
		dir.AccessCopy().Remove()
		return nil, errNotUp
	}
	if err != nil {
		return nil, err
	}
	err = answers(ctx, access)
	if err != nil && access.Embedded {
		return nil, errNotUp
	}
	if err != nil {
		return nil, err
	}
	// No copy is made where nothing would remove it: on a compute node, or for a run that deletes its directory.
	if !InTask() && !access.Embedded {
		dir.CopyAccess(access)
	}
	return access, nil
}

func answers(ctx context.Context, access *wire.Access) error {
	conn, err := wire.Dial(ctx, access, wire.HTTP)
	if err == nil {
		wire.Drop(conn)
	}
	return err
}
