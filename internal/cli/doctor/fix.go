package doctor

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/system/posix"
)

// engineKey marks a Globus Compute config, which has no key env. The file may be a template, and so not yet YAML.
var engineKey = lazy.Regexp(`(?m)^engine\s*:`)

// Fix returns the settings that made MPI work, as lines to paste, and says where they go.
// It is empty if no setting was needed, or none helped.
func (d *Doctor) Fix() string {
	if len(d.fix) == 0 {
		return ""
	}
	variables := &yamlfile.Node{Kind: yamlfile.Mapping}
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(d.fix)) {
		value := &yamlfile.Node{Kind: yamlfile.Scalar, Text: d.fix[name]}
		variables.Entries = append(variables.Entries, yamlfile.Entry{Key: name, Value: value})
		fmt.Fprintf(&lines, "    export %s=%s\n", name, posix.Quote(value.Text))
	}
	exports := lines.String()
	entries := report.Indent(variables.Format(), 6)
	env := "    env:\n" + entries
	pool, path := d.testbed.Pool, d.testbed.SiteFile()
	text, _ := os.ReadFile(path)
	switch {
	case !d.testbed.HasPool():
		return "Put this in your shell or job script:\n\n" + exports +
			"\nor add this to a pool of a site file:\n\n" + env
	case engineKey().Match(text):
		return "Add this to the worker_init of " + path + ":\n\n" + exports
	case pool.Env != nil:
		return "Set this in the env of pool " + pool.Name + ", in " + path + ":\n\n" + entries
	default:
		return "Add this to pool " + pool.Name + " in " + path + ":\n\n" + env
	}
}
