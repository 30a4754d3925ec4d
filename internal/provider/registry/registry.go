// Package registry lists the schedulers that sortie knows. It is the only package that imports them all.
//
// To add a scheduler, declare a [provider.Kind] in a new folder beside this one, and register it below.
package registry

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/kubernetes"
	"github.com/sortie-hpc/sortie/internal/provider/local"
	"github.com/sortie-hpc/sortie/internal/provider/pbs"
	"github.com/sortie-hpc/sortie/internal/provider/slurm"
	"github.com/sortie-hpc/sortie/internal/provider/ssh"
	"github.com/sortie-hpc/sortie/internal/site"
)

// Messages list the kinds in this order, and a process looks for its allocation in this order.
func init() {
	Register(
		slurm.Kind, // before PBS, because Slurm can be made to set PBS's variables too
		pbs.Kind,
		pbs.Torque,
		kubernetes.Kind,
		ssh.Kind,
		local.Kind,
	)
}

var kinds []*provider.Kind

// Register makes kinds known to all of sortie. Call it only while a program or a test starts.
func Register(more ...*provider.Kind) {
	kinds = append(kinds, more...)
	for _, kind := range more {
		site.DefineTraits(kind.Name, kind.Traits)
	}
}

// All returns every kind. The caller must not change the list.
func All() []*provider.Kind { return kinds }

// Find returns the kind with a name, or nil.
func Find(name string) *provider.Kind {
	if i := slices.IndexFunc(kinds, func(kind *provider.Kind) bool { return kind.Name == name }); i >= 0 {
		return kinds[i]
	}
	return nil
}

// NewProvider returns a provider of the named kind, which must be registered.
func NewProvider(name string) provider.Provider { return Find(name).New() }
