package cluster

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/sortie-hpc/sortie/internal/server"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitefile"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// defaultSite takes the site file from SORTIE_SITE, unless the user gave a site file or asked for local workers.
func (f *Flags) defaultSite() {
	if path := os.Getenv("SORTIE_SITE"); f.Site == "" && path != "" && !f.wantsLocal() {
		f.Site, _ = filepath.Abs(path)
	}
}

func (f Flags) readSite() (*site.Site, error) {
	file, err := sitefile.Load(f.Site, f.Set)
	if err != nil {
		return nil, &UsageError{err.Error()}
	}
	return file.Site, nil
}

// applySite reads the site file, if there is one, into a server's config.
func (f Flags) applySite(config *server.Config) (err error) {
	if f.Site == "" {
		if f.Set != nil {
			return &UsageError{"--set fills in a site file's template; name one with --site"}
		}
		return nil
	}
	config.Site, err = f.readSite()
	if err != nil {
		return err
	}
	config.ReadSite = f.readSite
	f.reachSite(config)
	return nil
}

// reachSite lets the nodes of a config's site reach its server.
func (f Flags) reachSite(config *server.Config) {
	config.Reach.Interface, config.Reach.Address = cmp.Or(f.Interface, config.Site.Interface), config.Site.Address
	config.Reach.Outside = config.Reach.Outside || config.Site.HasRemoteNodes()
}

// explainInterface adds where the network interface was named, if a missing interface kept the server from starting.
func (f Flags) explainInterface(err error) error {
	switch {
	case !errors.Is(err, wire.ErrNoInterface):
		return err
	case f.Interface == "" && f.Site != "":
		return &UsageError{"the interface in " + f.Site + ": " + err.Error()}
	default:
		return &UsageError{"--interface: " + err.Error()}
	}
}

// PreparesNodes reports whether the work may go to nodes that have programs or directories which this machine lacks.
// That is so for a pool with a setup or an image, and for nodes that share no files with this machine.
func PreparesNodes(options Options) bool { return remoteOrSite(options, (*site.Site).PreparesNodes) }

// HasOtherFiles reports whether the work may go to nodes that share no files with this machine.
func HasOtherFiles(options Options) bool { return remoteOrSite(options, (*site.Site).HasOtherFiles) }

// BehindSSH reports whether the cluster's server is on a host that is reached with ssh.
func BehindSSH(options Options) bool {
	address, _ := remoteAddress(options.Dir)
	return address != nil
}

// remoteOrSite reports whether the cluster is behind ssh, or has a site of which something is true.
func remoteOrSite(options Options, holds func(*site.Site) bool) bool {
	if BehindSSH(options) {
		return true
	}
	options.defaultSite()
	if dir, _, err := Locate(options.Dir); err == nil && options.Site == "" {
		defer explainDiskWait(string(dir), cmp.Or(options.Notices, io.Discard)).Stop()
		options.Flags, _ = lastFlags(dir)
	}
	if options.Site == "" {
		return false
	}
	read, err := options.readSite()
	return err == nil && holds(read)
}
