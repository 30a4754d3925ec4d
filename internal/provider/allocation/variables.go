package allocation

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/system/environ"
)

// environments yields each kind whose jobs sortie can run in.
func environments(yield func(*provider.Kind, *provider.Environment) bool) {
	for _, kind := range registry.All() {
		if kind.Environment != nil && !yield(kind, kind.Environment) {
			return
		}
	}
}

// Granted returns the job's share of the node that this process runs on.
func Granted(getenv func(string) string) (provider.Grant, bool) {
	for _, env := range environments {
		if grant, found := env.Granted(getenv); found {
			return grant, true
		}
	}
	return provider.Grant{}, false
}

// HostVariables picks, from a worker's environment, the schedulers' variables that its tasks keep.
func HostVariables(all []string) (kept []string) {
	for _, env := range environments {
		kept = append(kept, env.HostVariables(all)...)
	}
	return append(kept, slices.DeleteFunc(slices.Clone(all), func(v string) bool { return !GrantsNetwork(v) })...)
}

// DescribesJob reports whether a K=V is one by which some scheduler describes a job or a node.
func DescribesJob(variable string) bool {
	return slices.ContainsFunc(registry.All(), func(kind *provider.Kind) bool {
		return kind.Environment != nil && environ.HasAnyPrefix(variable, kind.Environment.JobPrefixes)
	})
}

// NamesWork reports whether a K=V is one by which some scheduler tells a batch script which work to do, and
// where. The index in a job array is an example. No MPI reads these, so tasks may keep them.
func NamesWork(variable string) bool {
	return slices.ContainsFunc(registry.All(), func(kind *provider.Kind) bool {
		return kind.Environment != nil && environ.HasAnyPrefix(variable, kind.Environment.WorkPrefixes)
	})
}

// IsArrayIndex reports whether a variable's name is one by which some scheduler tells the jobs of an array apart.
func IsArrayIndex(name string) bool {
	return slices.ContainsFunc(registry.All(), func(kind *provider.Kind) bool {
		return kind.Environment != nil && slices.Contains(kind.Environment.ArrayIndex, name)
	})
}

// GrantsNetwork reports whether a K=V is one by which srun or PALS lets a process use HPE's Slingshot
// network. Such a variable is valid for only one launch, on one node.
func GrantsNetwork(variable string) bool { return strings.HasPrefix(variable, "SLINGSHOT_") }

// NodeName returns the scheduler's name for the node that this worker runs on, or "".
func NodeName(getenv func(string) string) (name string) {
	for _, env := range environments {
		name = cmp.Or(name, getenv(env.NodeName))
	}
	return name
}

// SubmitHost returns the host from which the current job was submitted, or "".
func SubmitHost(getenv func(string) string) (host string) {
	for _, env := range environments {
		host = cmp.Or(host, getenv(env.SubmitHost))
	}
	return host
}

// launcherEnv is this process's environment, without what a launcher must not copy to other nodes.
func launcherEnv() []string { return slices.DeleteFunc(os.Environ(), GrantsNetwork) }
