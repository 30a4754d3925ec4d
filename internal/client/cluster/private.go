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

// Ground is where the workers of a private cluster come from. With neither field, it is this machine.
type Ground struct {
	Site       *site.Site
	Allocation *allocation.Allocation
}

// FindGround follows the rules of [Open], but heeds no standing cluster, and lets a site file that
// was asked for win over an allocation. It fills in the flags' Site from SORTIE_SITE.
func FindGround(flags *Flags, wantsSite bool) (Ground, error) {
	job, allocated, err := allocation.Current(os.Getenv)
	if err != nil {
		return Ground{}, err
	}
	if allocated && flags.Site == "" && !wantsSite && !flags.wantsLocal() {
		return Ground{Allocation: &job}, nil
	}
	flags.defaultSite()
	var config server.Config
	err = flags.applySite(&config)
	return Ground{Site: config.Site}, err
}

// OpenPrivate starts an embedded cluster that no other command finds, and that leaves nothing to resume.
// Unless it stays on this machine, its directory is inside the usual one, so that nodes see the same file system.
func OpenPrivate(ctx context.Context, options Options, ground Ground) (_ *Session, err error) {
	e := &embedded{ctx: ctx, options: options, allocation: ground.Allocation, disposable: true}
	e.config = server.Config{Embedded: true, Reach: wire.Reach{Outside: ground.Allocation != nil, Interface: options.Interface}}
	base, _, err := Locate(options.Dir)
	switch {
	case ground.Site != nil:
		e.config.Site = ground.Site
		e.config.ReadSite = func() (*site.Site, error) { return ground.Site, nil }
		options.reachSite(&e.config)
	case ground.Allocation == nil:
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
		return nil, errors.Join(err, e.clearUp())
	}
	return e.session()
}
