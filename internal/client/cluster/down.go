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

// exitPatience is how long `down` waits for the processes of this host to exit.
const exitPatience = 15 * time.Second

// Down stops a directory's cluster, and reports whether there was anything to stop. For a server
// that has died it stands in, just long enough to let the workers go. If the directory does not
// allow that, it ends the blocks and workers itself, and tells notices of each.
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
		} else if errors.Is(absent, fs.ErrPermission) {
			return false, noServer(dir, absent)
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
		fmt.Fprintf(f.notices, "sortie: %s does not answer, so this may take a minute, and processes with files there stay until it does\n", f.dir)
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

// stopWithoutServer takes the last server's access file, or nil if that is damaged.
func stopWithoutServer(ctx context.Context, dir clusterdir.Dir, last *wire.Access, notices io.Writer) error {
	s, err := startStandIn(ctx, dir)
	if _, owned := errors.AsType[*clusterdir.OwnedError](err); owned || ctx.Err() != nil {
		return err
	}
	if err == nil {
		err = runStandIn(ctx, s, nil)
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

// StandIn serves a directory that has no server, just long enough for an errand, if there is one,
// and to let the workers go. It starts no task.
func StandIn(ctx context.Context, dir clusterdir.Dir, errand func(*client.Client) error) error {
	s, err := startStandIn(ctx, dir)
	if err != nil {
		return err
	}
	return runStandIn(ctx, s, errand)
}

func startStandIn(ctx context.Context, dir clusterdir.Dir) (*server.Server, error) {
	flags, _ := lastFlags(dir)
	return server.Start(ctx, server.Config{Dir: dir, Draining: true, Reach: wire.Reach{Outside: true, Interface: flags.Interface}})
}

func runStandIn(ctx context.Context, s *server.Server, errand func(*client.Client) error) (err error) {
	c := client.New(func() (*wire.Access, error) { return s.Access(), nil })
	workers, _ := c.Workers(ctx)
	if errand != nil {
		err = errand(c)
	}
	err = errors.Join(err, s.Close())
	if err == nil {
		awaitExits(workers)
	}
	return err
}

// awaitExits returns when those of the processes that are on this host have gone.
func awaitExits(workers []api.Worker) {
	host, _ := os.Hostname()
	deadline := time.Now().Add(exitPatience)
	for _, w := range workers {
		for w.Host == host && time.Now().Before(deadline) {
			if _, alive := process.Birth(w.PID); !alive {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}
