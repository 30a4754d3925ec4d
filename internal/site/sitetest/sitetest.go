// Package sitetest gives the tests of pure packages some providers to name in their pools.
// It defines only their traits, so that those tests need not import any scheduler.
package sitetest

import "github.com/sortie-hpc/sortie/internal/site"

// The names of the providers.
const (
	Slurm      = "slurm"
	Kubernetes = "kubernetes"
	SSH        = "ssh"
)

// Traits holds a copy of each provider's traits. A test of the registry compares them with the real ones.
var Traits = map[string]site.Traits{
	Slurm:      {JobNoun: "Slurm job", Queued: true, ExcludesHosts: true},
	Kubernetes: {Isolated: true},
	SSH:        {Isolated: true},
}

func init() {
	for name, traits := range Traits {
		site.DefineTraits(name, traits)
	}
}
