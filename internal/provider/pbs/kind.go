// Package pbs gets blocks from PBS Pro, OpenPBS and Torque, and runs sortie inside their allocations.
// Start with [Kind].
//
// None of the three can keep a job off a host, so a block's Exclude has no effect here.
package pbs

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"unicode"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
)

// Kind describes PBS Pro and OpenPBS to the rest of sortie. Its Environment also covers the jobs of Torque.
var Kind = newKind("pbs", Provider{}, "-J", &provider.Environment{
	Current:       Current,
	Granted:       Granted,
	HostVariables: HostVariables,
	NodeVariables: nodeVariables,
	JobPrefixes:   []string{"PBS_", "SORTIE_PBS_", "NCPUS="},
	WorkPrefixes:  []string{"PBS_ARRAY_INDEX=", "PBS_ARRAYID=", "PBS_O_WORKDIR="},
	ArrayIndex:    []string{"PBS_ARRAY_INDEX", "PBS_ARRAYID"},
	NodeName:      nodeVariable,
	SubmitHost:    "PBS_O_HOST",
})

// Torque describes Torque to the rest of sortie.
var Torque = newKind("torque", Provider{torque: true}, "-t", nil)

const marker = "#PBS"

// generated names the directives and resources that [Provider.Script] writes.
var generated = []string{
	"shell", "name", "mail", "rerun", "join", "output", "queue", "account", "walltime", "select",
	"ncpus", "ngpus", "mem", "place", "exclusive", "nodes", "ppn", "gpus", "depend",
}

func newKind(name string, p Provider, arrayOption string, env *provider.Environment) *provider.Kind {
	return &provider.Kind{
		Name:   name,
		Traits: site.Traits{JobNoun: "PBS job", Queued: true},
		Keys: provider.BatchKeys(marker, generated, keys.Set{
			"select": func(p *site.Pool, v keys.Value) { p.Select = v.Word() },
		}),
		Check: func(d *keys.Draft) {
			own := ownSettings(d.Pool)
			provider.CheckBatch(d, provider.Overrides{
				Array:    d.Directive(arrayOption) != "",
				Nodes:    countNodes(cmp.Or(own["select"], own["nodes"])),
				Walltime: own["walltime"], TimeUnit: "s",
			})
		},
		New:         func() provider.Provider { return p },
		Programs:    []string{"qsub", "qstat", "qdel"},
		Environment: env,
		Doctor: provider.Doctor{
			Queried:   "qstat",
			Launchers: []string{"pbsdsh"},
			Describe:  func(ctx context.Context) []string { return provider.Lines(ctx, "qstat", "--version") },
		},
	}
}

// countNodes adds up the chunks of a request such as 1:ncpus=8+3:ncpus=64.
// If they give no count, it returns the request as it is.
func countNodes(request string) string {
	nodes := 0
	for chunk := range strings.SplitSeq(request, "+") {
		first, _, _ := strings.Cut(chunk, ":")
		if first != "" && unicode.IsLetter(rune(first[0])) {
			first = "1" // the chunk starts with a resource or a host
		}
		nodes += number(first)
	}
	if nodes == 0 {
		return request
	}
	return strconv.Itoa(nodes)
}
