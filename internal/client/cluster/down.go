package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/provider/teardown"
	"github.com/sortie-hpc/sortie/internal/server"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// exitTimeout is how long `down` waits for the processes of this host to exit.
const exitTimeout = 15 * time.Second

// Down stops a directory's cluster, and reports whether there was anything to stop. If the server has died, Down starts
// a temporary one, just long enough to release the workers. If no server can run in the directory, Down ends the blocks
// and workers itself, and tells notices of each.
func Down(ctx context.Context, dir clusterdir.Dir, notices io.Writer) (stopped bool, err error) {
	f := newFinder(dir, notices)
	access, absent, err := f.find(ctx)
	if err != nil {
		return false, err
	}
	if absent == nil {
		err = stopServer(ctx, f, access)
	} else {
		access, _ = ownAccess(dir)
		if errors.Is(absent, errNotUp) && (access == nil || access.Stopped || !dir.Describes(access)) {
			return false, nil
		}
		if errors.Is(absent, fs.ErrPermission) {
			return false, noServer(dir, "", absent)
		}
		err = stopWithoutServer(ctx, dir, access, notices)
	}
	if err == nil {
		f.removeCopy()
	}
	return err == nil, err
}

func stopServer(ctx context.Context, f *finder, access *wire.Access) error {
	if f.hung.Load() {
		fmt.Fprintf(f.notices, "sortie: %s does not answer, so this may take a minute, "+
			"and processes with files there stay until it does\n", f.dir)
	}
	c := f.client(0, f.notices)
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	if err := c.Down(ctx); err != nil || f.hung.Load() {
		return err
	}
	if !access.Embedded {
		workers = append(workers, api.Worker{Host: access.Host, PID: access.PID})
	}
	awaitExits(workers)
	return nil
}

// stopWithoutServer stops a cluster whose server has died. Last is that server's access file, or nil if the file is
// damaged.
func stopWithoutServer(ctx context.Context, dir clusterdir.Dir, last *wire.Access, notices io.Writer) error {
	s, err := startTemporaryServer(ctx, dir)
	if _, owned := errors.AsType[*clusterdir.OwnedError](err); owned || ctx.Err() != nil {
		return err
	}
	if err == nil {
		err = runTemporaryServer(ctx, s, nil)
		if _, disk := errors.AsType[*fs.PathError](err); !disk {
			return err
		}
	}
	fmt.Fprintf(notices, "sortie: stopping the cluster without a server, as none can run: %v\n", err)
	flags, _ := lastFlags(dir)
	cluster := teardown.Cluster{Dir: dir, Notices: notices}
	if last != nil {
		cluster.Key = last.Key
	}
	flags.defaultSite()
	if flags.Site != "" {
		cluster.ReadSite = flags.readSite
	}
	return cluster.Stop(ctx)
}

// ServeBriefly starts a temporary server in a directory that has none, runs an action, and releases the workers. The
// server starts no task.
func ServeBriefly(ctx context.Context, dir clusterdir.Dir, action func(*client.Client) error) error {
	s, err := startTemporaryServer(ctx, dir)
	if err != nil {
		return err
	}
	return runTemporaryServer(ctx, s, action)
}

func startTemporaryServer(ctx context.Context, dir clusterdir.Dir) (*server.Server, error) {
	flags, _ := lastFlags(dir)
	reach := wire.Reach{Outside: true, Interface: flags.Interface}
	return server.Start(ctx, server.Config{Dir: dir, Draining: true, Reach: reach})
}

func runTemporaryServer(ctx context.Context, s *server.Server, action func(*client.Client) error) (err error) {
	c := client.New(func() (*wire.Access, error) { return s.Access(), nil })
	workers, _ := c.Workers(ctx)
	if action != nil {
		err = action(c)
	}
	err = errors.Join(err, s.Close())
	if err == nil {
		awaitExits(workers)
	}
	return err
}

// awaitExits returns when those workers that are on this host have exited.
func awaitExits(workers []api.Worker) {
	host, _ := os.Hostname()
	deadline := time.Now().Add(exitTimeout)
	for _, w := range workers {
		for w.Host == host && time.Now().Before(deadline) {
			if _, alive := process.Birth(w.PID); !alive {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}
