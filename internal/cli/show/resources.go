package show

import (
	"fmt"
	"io"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
)

// Resources prints a line on the use of a cluster's counted resources, if it has any.
func Resources(to io.Writer, resources []api.Resource) {
	if len(resources) > 0 {
		fmt.Fprintf(to, "Tasks hold %s.\n", listResources(resources, " on the workers"))
	}
}

// listResources adds some words to each resource that is counted for each node.
func listResources(resources []api.Resource, perNode string) string {
	parts := make([]string, len(resources))
	for i, r := range resources {
		parts[i] = fmt.Sprintf("%d of %d %s", r.Used, r.Count, r.Name)
		if r.PerNode {
			parts[i] += perNode
		}
	}
	return strings.Join(parts, ", ")
}
