package doctor

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
)

// marker is a file that shows whether a node sees a directory itself, and not only one of the same name.
type marker struct {
	role, dir string
	path      string // the directory itself, if nothing can be written there
}

type markers []marker

const (
	currentRole = "the current directory"
	homeRole    = "the home directory"
	clusterRole = "the cluster's directory"
)

// placeMarkers returns the paths for the nodes to look for.
func (e *Exam) placeMarkers() (paths []string) {
	if !e.shared() {
		return nil
	}
	home, _ := os.UserHomeDir()
	for _, m := range []marker{{role: currentRole, dir: e.cwd}, {role: homeRole, dir: home}, {role: clusterRole, dir: string(e.session.Dir)}} {
		if _, err := os.Stat(m.dir); err != nil {
			continue
		}
		if m.path = filepath.Join(m.dir, ".sortie-doctor-"+rand.Text()); os.WriteFile(m.path, nil, 0o600) != nil {
			m.path = m.dir
		}
		e.markers, paths = append(e.markers, m), append(paths, m.path)
	}
	return paths
}

func (all markers) remove() {
	for _, m := range all {
		if m.path != m.dir {
			_ = os.Remove(m.path)
		}
	}
}

// nodesSee reports whether every node sees the directory with a role.
func (e *Exam) nodesSee(role string) bool {
	i := slices.IndexFunc(e.markers, func(m marker) bool { return m.role == role })
	return i >= 0 && !slices.ContainsFunc(e.nodes, func(n survey.Node) bool { return !n.Paths[e.markers[i].path] })
}

func (e *Exam) checkDirectories(context.Context) Finding {
	defer e.markers.remove()
	if !e.shared() {
		return found(Skipped, "a pool of %s shares none; tasks start in the worker's own", e.pool.Provider)
	}
	var seen []string
	var unseen groups
	for _, m := range e.markers {
		if e.nodesSee(m.role) {
			seen = append(seen, m.role)
		} else if m.role == currentRole || e.image() == "" { // a container is not meant to show the rest
			for _, node := range e.nodes {
				if !node.Paths[m.path] {
					unseen.add(node.Host, "%s is not this host's (%s)", m.role, m.dir)
				}
			}
		}
	}
	switch {
	case !e.nodesSee(currentRole):
		return found(Fault, "%s", &unseen).next("tasks start where they are submitted, so work on a shared file system, or give them --cwd")
	case !unseen.empty():
		return found(Warning, "%s", &unseen).next("keep programs, Python environments and --dir on a shared file system")
	}
	return found(OK, "every node sees %s", strings.Join(seen, ", "))
}
