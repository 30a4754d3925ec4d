package slurm

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// queryTimeout is a little over Slurm's default MessageTimeout, after which its clients give up too.
const queryTimeout = 12 * time.Second

// Allocation is the Slurm job that this process runs under. The process need not be on one of the job's nodes.
type Allocation struct {
	job     provider.Job
	endTime string // SLURM_JOB_END_TIME, which Slurm sets from 23.02
}

// Current finds the allocation in the environment that sbatch, salloc or srun has set up.
// A job id without a node count is not an allocation. A sortie task has such an environment, and so has
// a login through pam_slurm_adopt, and neither was given the whole job.
func Current(getenv func(string) string) (provider.Allocation, error) {
	id, count := getenv("SLURM_JOB_ID"), getenv("SLURM_JOB_NUM_NODES")
	if id == "" || count == "" {
		return nil, nil
	}
	if number(id) == 0 || number(count) == 0 {
		return nil, fmt.Errorf("SLURM_JOB_ID=%q and SLURM_JOB_NUM_NODES=%q do not describe an allocation; "+
			"unset them to run without Slurm", id, count)
	}
	// At a site with OOMKillStep, Slurm ends the batch script when one process runs out of memory, and sbatch
	// cannot turn that off. Only a Slurm job step of the worker's own can.
	killsOnOOM := getenv(oomKillVariable) == "1"
	job := provider.Job{ID: id, Nodes: int(number(count)), PassesInput: true, NeedsLauncher: killsOnOOM}
	return Allocation{job, getenv("SLURM_JOB_END_TIME")}, nil
}

// Job implements [provider.Allocation].
func (a Allocation) Job() provider.Job { return a.job }

// Describe adds nothing, because srun tells each node its share.
func (Allocation) Describe(*provider.Plan) {}

// End implements [provider.Allocation]. For a job with no time limit, Slurm may give a time a year from now.
func (a Allocation) End(ctx context.Context) time.Time {
	if seconds := number(a.endTime); seconds > 0 {
		return time.Unix(seconds, 0)
	}
	// The id of an array's last task also names the whole array, so squeue may print many lines.
	listing := query(ctx, "squeue", "--noheader", "--jobs="+a.job.ID, "--format=%A %e")
	for line := range strings.Lines(listing) {
		id, end, _ := strings.Cut(strings.TrimSpace(line), " ")
		if seconds := number(end); id == a.job.ID && seconds > 0 {
			return time.Unix(seconds, 0)
		}
	}
	return time.Time{}
}

// Hosts implements [provider.Allocation].
func (Allocation) Hosts(ctx context.Context) ([]string, error) {
	list := os.Getenv("SLURM_JOB_NODELIST")
	hosts := strings.Fields(query(ctx, "scontrol", "show", "hostnames", list))
	if len(hosts) == 0 {
		return nil, fmt.Errorf(
			"scontrol did not expand SLURM_JOB_NODELIST=%q; let the pool's setup keep it on PATH", list)
	}
	return hosts, nil
}

// query returns the output of a Slurm command, with times in Unix seconds. It returns "" if the command fails.
func query(ctx context.Context, argv ...string) string {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := call(ctx, "", argv...)
	if err != nil || reply.Code != 0 {
		return ""
	}
	return reply.Stdout
}

// number returns 0 for text that is not a whole number.
func number(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0
	}
	return int64(n)
}
