package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/server"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// NodeSource is where the workers of a private cluster come from: a site, an allocation, or with neither, this machine.
type NodeSource struct {
	Site       *site.Site
	Allocation *allocation.Allocation
}

// FindNodeSource follows the rules of [Open], with two differences: it ignores a standing cluster, and a site file that
// the user asked for wins over an allocation. It fills in flags.Site from SORTIE_SITE.
func FindNodeSource(flags *Flags, wantsSite bool) (NodeSource, error) {
	job, allocated, err := allocation.Current(os.Getenv)
	if err != nil {
		return NodeSource{}, err
	}
	if allocated && flags.Site == "" && !wantsSite && !flags.wantsLocal() {
		return NodeSource{Allocation: &job}, nil
	}
	flags.defaultSite()
	var config server.Config
	err = flags.applySite(&config)
	return NodeSource{Site: config.Site}, err
}

// OpenPrivate starts an embedded cluster that no other command finds, and that leaves nothing to resume. A cluster that
// uses other nodes gets a directory inside the usual cluster directory, because the nodes must see that file system.
func OpenPrivate(ctx context.Context, options Options, source NodeSource) (_ *Session, err error) {
	e := &embedded{ctx: ctx, options: options, allocation: source.Allocation, disposable: true}
	reach := wire.Reach{Outside: source.Allocation != nil, Interface: options.Interface}
	e.config = server.Config{Embedded: true, Reach: reach}
	base, _, err := Locate(options.Dir)
	switch {
	case source.Site != nil:
		e.config.Site = source.Site
		e.config.ReadSite = func() (*site.Site, error) { return source.Site, nil }
		options.reachSite(&e.config)
	case source.Allocation == nil:
		base, e.config.Ephemeral = clusterdir.Dir(os.TempDir()), true
		e.config.Local, err = e.options.localWorkers()
	}
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Join(string(base), fmt.Sprintf("sortie-private-%.8s", rand.Text())))
	if err == nil {
		err = e.serve(clusterdir.Dir(dir))
	}
	if err != nil {
		return nil, errors.Join(err, e.cleanUp())
	}
	return e.session()
}
