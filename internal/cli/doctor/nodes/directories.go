package nodes

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
)

// marker is a file that shows whether a node sees a directory itself, and not just another of the same name.
type marker struct {
	role, dir string
	path      string // of the file, or of the directory itself if nothing can be written there
}

const (
	currentRole = "the current directory"
	homeRole    = "the home directory"
	clusterRole = "the cluster's directory"
)

// placeMarkers creates the markers, and returns the paths for the nodes to look for.
func (c *Checker) placeMarkers() (paths []string) {
	if !c.Pool.Shared() {
		return nil
	}
	home, _ := os.UserHomeDir()
	for _, m := range []marker{
		{role: currentRole, dir: c.Runner.Cwd}, {role: homeRole, dir: home}, {role: clusterRole, dir: string(c.Dir)},
	} {
		if _, err := os.Stat(m.dir); err != nil {
			continue
		}
		m.path = filepath.Join(m.dir, ".sortie-doctor-"+rand.Text())
		if err := os.WriteFile(m.path, nil, 0o600); err != nil {
			m.path = m.dir
		}
		c.markers = append(c.markers, m)
		paths = append(paths, m.path)
	}
	return paths
}

func (c *Checker) removeMarkers() {
	for _, m := range c.markers {
		if m.path != m.dir {
			_ = os.Remove(m.path)
		}
	}
}

// CheckDirectories says which of this host's directories the nodes see.
func (c *Checker) CheckDirectories(context.Context) report.Finding {
	if !c.Pool.Shared() {
		return report.Skip("a pool of %s shares none; tasks start in the worker's own", c.Pool.Provider)
	}
	var seen []string
	var unseen report.ByHost
	for _, m := range c.markers {
		blind := slices.DeleteFunc(slices.Clone(c.Facts.Nodes), func(n survey.Node) bool { return n.Paths[m.path] })
		if len(blind) == 0 {
			seen = append(seen, m.role)
		} else if m.role == currentRole || c.image() == "" { // a container is not meant to show the other two
			for _, node := range blind {
				unseen.Add(node.Host, "%s is not this host's (%s)", m.role, m.dir)
			}
		}
	}
	if slices.Contains(seen, clusterRole) {
		c.Facts.SharedDir = string(c.Dir)
	}
	switch {
	case !slices.Contains(seen, currentRole):
		return report.Fail("%s", &unseen).
			Advise("tasks start where they are submitted, so work on a shared file system, or give them --cwd")
	case !unseen.Empty():
		return report.Warn("%s", &unseen).Advise("keep programs, Python environments and --dir on a shared file system")
	}
	return report.Pass("every node sees %s", strings.Join(seen, ", "))
}
