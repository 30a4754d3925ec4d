// Package allocation runs sortie inside the job of a batch scheduler, whether Slurm, PBS or Torque.
//
// [Current] finds the job. [Allocation.Workers] starts a worker on each of its nodes, as does a
// block's script, by [Allocation.Plan] and [Allocation.Launcher]. A worker learns its share from
// [Granted], and passes only [HostVariables] on to its tasks.
package allocation

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/pbs"
	"github.com/sortie-hpc/sortie/internal/provider/slurm"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Allocation is the batch job that this process runs under.
type Allocation struct {
	Name  string // as in "Slurm job 12"
	Nodes int

	// One of these is set.
	slurm *slurm.Allocation
	pbs   *pbs.Allocation
}

// Current looks for Slurm first, as it can be made to set PBS's variables too.
func Current(getenv func(string) string) (Allocation, bool, error) {
	if job, found, err := slurm.Current(getenv); found || err != nil {
		return Allocation{Name: "Slurm job " + job.JobID, Nodes: job.Nodes, slurm: &job}, found, err
	}
	job, found, err := pbs.Current(getenv)
	return Allocation{Name: "PBS job " + job.JobID, Nodes: len(job.Hosts), pbs: &job}, found, err
}

// Provider names the kind of pool whose blocks are such jobs.
func (a Allocation) Provider() string {
	if a.slurm != nil {
		return site.Slurm
	}
	return site.PBS
}

// Granted returns the share of the node that this process runs on.
func Granted(getenv func(string) string) (provider.Grant, bool) {
	if grant, found := slurm.Granted(getenv); found {
		return grant, true
	}
	return pbs.Granted(getenv)
}

// HostVariables picks from a worker's environment the scheduler's variables that its tasks keep.
func HostVariables(environ []string) []string {
	network := slices.DeleteFunc(slices.Clone(environ), func(variable string) bool { return !GrantsNetwork(variable) })
	return slices.Concat(slurm.HostVariables(environ), pbs.HostVariables(environ), network)
}

// GrantsNetwork reports whether a K=V is one by which srun or PALS lets a process
// use HPE's Slingshot network. Those hold for one launch, on one node.
func GrantsNetwork(variable string) bool { return strings.HasPrefix(variable, "SLINGSHOT_") }

// NodeName returns what the scheduler calls the node that this worker runs on, or "".
func NodeName(getenv func(string) string) string {
	return cmp.Or(getenv("SLURMD_NODENAME"), getenv(pbs.NodeVariable))
}

// launcherEnv is this process's environment, less what a launcher must not copy to other nodes.
func launcherEnv() []string { return slices.DeleteFunc(os.Environ(), GrantsNetwork) }

// OnLoginNode reports whether a batch scheduler can be called from here. Outside an allocation,
// that marks a machine shared with other users.
func OnLoginNode() bool {
	for _, program := range []string{"sbatch", "qsub"} {
		if _, err := exec.LookPath(program); err == nil {
			return true
		}
	}
	return false
}

// Hosts lists the nodes.
func (a Allocation) Hosts(ctx context.Context) ([]string, error) {
	if a.slurm != nil {
		return slurm.Hosts(ctx)
	}
	return a.pbs.Hosts, nil
}

// Workers returns the command that joins each node to a server.
func (a Allocation) Workers(ctx context.Context, access *wire.Access) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if a.pbs != nil {
		// No launcher of PBS passes input on, so the key stays in the cluster's directory.
		dir := clusterdir.Dir(access.Dir)
		request := Request{Path: filepath.Join(string(dir), "nodes.plan"), Log: dir.Log(), Args: []string{"worker", "--dir", string(dir)}}
		plan, err := a.Plan(ctx, request)
		if err != nil {
			return nil, err
		}
		return a.Launcher(plan, self, "launch", "node", plan.Path)
	}
	// The key travels on standard input, which no other user can read, and needs no shared directory.
	secret, err := json.Marshal(access)
	if err != nil {
		return nil, err
	}
	end, _ := a.slurm.End(ctx)
	command := a.slurm.Command(launcherEnv(), withEnd([]string{self, "worker", "--join", "-"}, end)...)
	command.Stdin = bytes.NewReader(secret)
	return command, nil
}

func withEnd(args []string, end time.Time) []string {
	if end.IsZero() {
		return args
	}
	return append(args, fmt.Sprint("--until=", end.Unix()))
}
