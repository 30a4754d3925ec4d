// Package allocation runs sortie inside the job of any batch scheduler in the registry.
//
// [Current] finds the job, and [Allocation.Workers] starts a worker on each of its nodes. A block's script does
// the same in three commands, which call [Allocation.Plan], [Allocation.Launcher] and [BecomeWorker].
// A worker learns its share of the node from [Granted], and passes only [HostVariables] on to its tasks.
package allocation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

// Allocation is the batch job that this process runs in.
type Allocation struct {
	Name  string // as in "Slurm job 12"
	Nodes int
	Kind  *provider.Kind

	job provider.Allocation
}

// Current finds the job that this process runs in, and reports whether there is one.
func Current(getenv func(string) string) (Allocation, bool, error) {
	for kind, env := range environments {
		job, err := env.Current(getenv)
		if err != nil {
			return Allocation{}, false, err
		}
		if job != nil {
			return Allocation{kind.Traits.JobNoun + " " + job.Job().ID, job.Job().Nodes, kind, job}, true, nil
		}
	}
	return Allocation{}, false, nil
}

// OnLoginNode reports whether a batch scheduler can be called from here. Outside an allocation,
// that is the sign of a machine that other users share.
func OnLoginNode() bool {
	for kind := range environments {
		if _, err := exec.LookPath(kind.Programs[0]); err == nil {
			return true
		}
	}
	return false
}

// Hosts lists the job's nodes.
func (a Allocation) Hosts(ctx context.Context) ([]string, error) { return a.job.Hosts(ctx) }

// Workers returns the command that starts a worker of a server on each node.
func (a Allocation) Workers(ctx context.Context, access *wire.Access) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if !a.job.Job().PassesInput { // so the workers must read the key in the cluster's directory
		plan, err := a.Plan(ctx, Request{
			Path: filepath.Join(access.Dir, "nodes.plan"),
			Log:  clusterdir.Dir(access.Dir).Log(),
			Args: []string{"worker", "--dir", access.Dir},
		})
		if err != nil {
			return nil, err
		}
		return a.Launcher(plan, self, "launch", "node", plan.Path)
	}
	// The key travels on standard input, which no other user can read, and needs no shared directory.
	secret, _ := json.Marshal(access) // strings and numbers cannot fail
	argv := withEnd([]string{self, "worker", "--join", "-"}, a.job.End(ctx))
	command, err := a.job.Launcher(launcherEnv(), nil, nil, argv)
	if err == nil {
		command.Stdin = bytes.NewReader(secret)
	}
	return command, err
}

func withEnd(args []string, end time.Time) []string {
	if end.IsZero() {
		return args
	}
	return append(args, fmt.Sprint("--until=", end.Unix()))
}
