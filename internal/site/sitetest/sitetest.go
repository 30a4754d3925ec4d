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

func init() {
	site.DefineTraits(Slurm, site.Traits{JobNoun: "Slurm job", Queued: true, ExcludesHosts: true})
	site.DefineTraits(Kubernetes, site.Traits{Isolated: true})
	site.DefineTraits(SSH, site.Traits{Isolated: true})
}
