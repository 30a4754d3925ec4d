package slurm

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/system/environ"
)

// stepOptions are spelled out even where they are Slurm's defaults, because a site can change its defaults.
var stepOptions = []string{
	"--job-name=sortie",
	"--whole", "--mem=0", // all that the job has on each node; --cpus-per-task would undo it
	// Share the cores with any Slurm job step that this process is in, and with those that tasks start.
	"--overlap",
	// The end of one node's worker must not end the others.
	"--no-kill", "--kill-on-bad-exit=0", "--wait=0",
	"--cpu-bind=none", "--mpi=none",
	"--export=ALL", "--input=all", "--quiet",
}

// Launcher returns the srun that runs argv once on every node, with all that the job has there. The options
// win over sortie's own. The srun outlives the death of a node if the job was given --no-kill.
//
// Launcher first asks the controller how the job's GPUs and memory are spread over the nodes, which can take
// seconds on a busy cluster. With no answer, the workers get Slurm's default share of the GPUs, and [Granted]
// may see no limit on memory.
func (a Allocation) Launcher(env []string, _ *provider.Plan, options, argv []string) (*exec.Cmd, error) {
	output := query(context.Background(), "scontrol", "--details", "show", "job", a.job.ID)
	d := parseDetail(output, a.job.ID)
	spread, shim := spread(a.job.Nodes, d.groups)
	cmd := exec.Command("srun", slices.Concat(stepOptions, spread, options, shim, argv)...)
	// The variables that describe the job, or an outer Slurm job step, would shape this srun too.
	env = withoutOptions(env, "SRUN_")
	env = environ.Without(env, []string{"SLURM_JWT"}) // unlike the other commands, srun cannot work with a token
	// An older srun would refuse the option --oom-kill-step, but it ignores the variable.
	cmd.Env = slices.Concat(env, d.memory, []string{"SLURM_JOB_ID=" + a.job.ID, oomKillVariable + "=0"})
	return cmd, nil
}

// spread returns the options that put one process on each node with all of that node's GPUs, and any shim
// that must go before the program. Without the options, srun would get one task's share of --gpus-per-task,
// only part of --gpus, and none of the GPUs that came with --exclusive.
func spread(nodes int, groups []nodeGroup) (options, shim []string) {
	oneEach := []string{fmt.Sprint("--nodes=", nodes), fmt.Sprint("--ntasks=", nodes), "--ntasks-per-node=1"}
	var counts []int
	var hosts []string
	for _, group := range groups {
		counts = append(counts, group.gpus)
		hosts = append(hosts, slices.Repeat([]string{group.hostlist}, group.gpus)...)
	}
	if len(counts) == 0 || slices.Min(counts) == 0 {
		return oneEach, nil
	}
	most := slices.Max(counts)
	if slices.Min(counts) == most {
		return append(oneEach, fmt.Sprint("--gres=gpu:", most)), nil
	}
	// No option gives the nodes different counts of GPUs, but nodes can have different counts of Slurm tasks.
	// So start a Slurm task for each GPU, bind each node's first to all its GPUs, and let the others exit at once.
	// Slurm refuses --nodes beside this distribution from 23.11.
	return []string{
		"--distribution=arbitrary", "--nodelist=" + strings.Join(hosts, ","), "--overcommit",
		"--gpus-per-task=1", fmt.Sprint("--gpu-bind=per_task:", most),
	}, []string{"/bin/sh", "-c", `[ "$SLURM_LOCALID" != 0 ] || exec "$@"`, "sh"}
}
