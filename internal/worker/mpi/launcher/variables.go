package launcher

import (
	"path/filepath"
	"slices"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
)

// settings are the prefixes of the variables by which a user or a site configures a launcher. Other SLURM_ and PALS_
// variables describe one launch, and would change the layout of the next.
var settings = []string{
	"SLURM_MPI_TYPE=", "SLURM_NETWORK=",
	"SLURM_PMIX_DIRECT_", "SLURM_PMIX_FENCE=", "SLURM_PMIX_TIMEOUT=", "SLURM_PMIX_TMPDIR=",
	"PALS_PMI=", "PALS_FANOUT=", "PALS_LOCAL_LAUNCH=", "PALS_PING_PERIOD=", "PALS_RLIMITS=", "PALS_RPC_TIMEOUT=",
}

// IsSetting reports whether a NAME=VALUE is meant for every launch, and so passes from a submitter to its tasks.
func IsSetting(variable string) bool { return environ.HasAnyPrefix(variable, settings) }

// Defaults are variables for the launcher, over which the task's own win.
func (c *Choice) Defaults(ranksInContainers bool) []string {
	if c.Launcher != task.Srun {
		return nil
	}
	// Slurm's PMIx server runs a fence without data over a tree, which it never builds for fewer nodes
	// than its TreeWidth, so each node passes alone. A rank may then leave MPI_Init and send to one
	// that cannot receive yet, which crashes Open MPI. The ring waits for every node.
	defaults := []string{"SLURM_PMIX_FENCE=ring"}
	// Slurm would otherwise use the site's scratch folder, which no variable names and which is not mounted in
	// containers. Each node makes a folder of the same name, so /tmp would fail now and then where nodes share it.
	if ranksInContainers {
		defaults = append(defaults, "SLURM_PMIX_TMPDIR=/dev/shm")
	}
	return defaults
}

// Folders lists where a launcher keeps the files that a rank with an environment reads as it starts.
func Folders(env []string) []string {
	folders := []string{environ.Get(env, "PALS_SPOOL_DIR"), environ.Get(env, "PMIX_SERVER_TMPDIR")}
	if info := environ.Get(env, "PALS_APINFO"); info != "" {
		folders = append(folders, filepath.Dir(info))
	}
	return slices.DeleteFunc(folders, func(folder string) bool { return folder == "" })
}

// AnyNICVariables are for the ranks of a node on which one spans NUMA domains. Cray MPICH aborts such a rank
// under the policy NUMA, which Frontier sets. BLOCK, its own default, also spreads the ranks over the NICs.
func AnyNICVariables(env []string) []string {
	const policy = "MPICH_OFI_NIC_POLICY"
	if environ.Get(env, policy) != "NUMA" {
		return nil
	}
	return []string{policy + "=BLOCK"}
}
