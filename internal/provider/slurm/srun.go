package slurm

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// stepOptions are spelled out even where they are the default, as a site can change that.
var stepOptions = []string{
	"--job-name=sortie",
	"--whole", "--mem=0", // all that the job has on each node; --cpus-per-task would undo it
	"--overlap",                                     // shared with the step that we may be in, and with those that tasks start
	"--no-kill", "--kill-on-bad-exit=0", "--wait=0", // one node's end is not the others'
	"--cpu-bind=none", "--mpi=none",
	"--export=ALL", "--input=all", "--quiet",
}

// Command returns the srun that runs argv once on every node, with all that the job has there,
// and with a copy of srun's standard input. It outlives a node's death if the job was given --no-kill.
//
// Command first asks the controller how the job's GPUs and memory are spread, which takes
// milliseconds, or seconds on a busy cluster. With no answer, the step gets Slurm's default share
// of the GPUs, and [Granted] may see no limit on memory.
func (a Allocation) Command(environ []string, argv ...string) *exec.Cmd {
	return a.CommandWith(environ, nil, argv...)
}

// CommandWith gives srun more options, which win over its own.
func (a Allocation) CommandWith(environ, options []string, argv ...string) *exec.Cmd {
	output := query(context.Background(), environ, "scontrol", "--details", "show", "job", a.JobID)
	d := parseDetail(output, a.JobID)
	spread, shim := a.spread(d.groups)
	cmd := exec.Command("srun", slices.Concat(stepOptions, spread, options, shim, argv)...)
	// The variables that describe the job, or an outer step, would shape this step too.
	env := withoutOptions(environ, "SRUN_")
	// Unlike the other clients, srun cannot work with a token.
	env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "SLURM_JWT=") })
	// An older srun would refuse the option --oom-kill-step, but passes over its variable.
	cmd.Env = slices.Concat(env, d.memory, []string{"SLURM_JOB_ID=" + a.JobID, oomKillVariable + "=0"})
	return cmd
}

// spread returns the options, and any shim before the program, that put one process on each node with all of its GPUs.
// Left alone, the step would get one task's share of --gpus-per-task, only part of --gpus,
// and none of those that came with --exclusive.
func (a Allocation) spread(groups []nodeGroup) (options, shim []string) {
	oneEach := []string{fmt.Sprint("--nodes=", a.Nodes), fmt.Sprint("--ntasks=", a.Nodes), "--ntasks-per-node=1"}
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
	// No option varies GPUs by node, but tasks can. So there is a task for each GPU, of which
	// each node's first is bound to them all, and the rest exit at once.
	// Slurm refuses --nodes beside this distribution from 23.11.
	return []string{
		"--distribution=arbitrary", "--nodelist=" + strings.Join(hosts, ","), "--overcommit",
		"--gpus-per-task=1", fmt.Sprint("--gpu-bind=per_task:", most),
	}, []string{"/bin/sh", "-c", `[ "$SLURM_LOCALID" != 0 ] || exec "$@"`, "sh"}
}
