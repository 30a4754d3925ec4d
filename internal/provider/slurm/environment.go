package slurm

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/environ"
)

// The job's memory, in MiB, is given for each node, CPU or GPU. Slurm leaves these variables out of a Slurm
// job step that takes all of the memory, so [Allocation.Launcher] passes them on under ownPrefix.
const (
	memPerNode = "SLURM_MEM_PER_NODE"
	memPerCPU  = "SLURM_MEM_PER_CPU"
	memPerGPU  = "SLURM_MEM_PER_GPU"
	ownPrefix  = "SORTIE_"
)

// controllerVariables tell Slurm's clients where the controller is.
var controllerVariables = []string{"SLURM_CONF", "SLURM_CONF_SERVER"}

// Granted returns the share of the node that this process runs on, when srun or sbatch started it.
// It is false in the shell that salloc leaves on a login node.
func Granted(getenv func(string) string) (provider.Grant, bool) {
	id, cpus := getenv("SLURM_JOB_ID"), number(getenv("SLURM_CPUS_ON_NODE"))
	if id == "" || cpus == 0 {
		return provider.Grant{}, false
	}
	grant := provider.Grant{JobID: id, CPUs: int(cpus)}
	// A job that was submitted from another job has the variables of both, so take the lowest limit.
	gpus := number(getenv("SLURM_GPUS_ON_NODE"))
	for name, count := range map[string]int64{memPerNode: 1, memPerCPU: cpus, memPerGPU: gpus} {
		for _, each := range []string{getenv(name), getenv(ownPrefix + name)} {
			if mem := (number(each) * count) << 20; mem > 0 && (grant.Mem == 0 || mem < grant.Mem) {
				grant.Mem = mem
			}
		}
	}
	return grant, true
}

// oomKillVariable is 1 if Slurm ends a Slurm job step on all its nodes when one process runs out of memory.
// Slurm has it from 24.11.
const oomKillVariable = "SLURM_OOM_KILL_STEP"

// HostVariables picks, from a worker's environment, the Slurm variables that its tasks keep. With them,
// a task's own srun joins the job, and does not wait for cores that another Slurm job step holds.
// With more of them, such as SLURM_JOBID or SLURM_NODELIST, an MPI would take the whole job for its own.
func HostVariables(env []string) (kept []string) {
	for _, entry := range env {
		switch name := environ.Name(entry); {
		case name == "SLURM_JOB_ID":
			kept = append(kept, entry, "SLURM_OVERLAP=1")
		case name == "SLURM_TMPDIR" || slices.Contains(controllerVariables, name):
			kept = append(kept, entry)
		}
	}
	return kept
}

// withoutOptions copies an environment without the variables that a Slurm command would read as options.
// Those are Slurm's general variables, and the variables with the command's own prefixes.
func withoutOptions(env []string, prefixes ...string) []string {
	prefixes = append(prefixes, "SLURM_", "SLURMD_", ownPrefix+"SLURM_")
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name := environ.Name(entry)
		// After `salloc --clusters`, these two lead to the cluster that holds the job.
		namesCluster := name == "SLURM_WORKING_CLUSTER" || name == "SLURM_CLUSTERS"
		needed := namesCluster || name == "SLURM_JWT" || slices.Contains(controllerVariables, name)
		return !needed && environ.HasAnyPrefix(name, prefixes)
	})
}
