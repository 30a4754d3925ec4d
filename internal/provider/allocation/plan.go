package allocation

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/pbs"
	"github.com/sortie-hpc/sortie/internal/provider/slurm"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// nodePrefixes start the variables that each node gets from its scheduler or launcher.
var nodePrefixes = []string{
	"SLURM", "SRUN_", "SORTIE_SLURM_", "PBS_", "PALS_", "PMI", "NCPUS=", "OMP_NUM_THREADS=", "TMPDIR=", "HOSTNAME=", "HOST=",
}

// Request is what is to run on each node.
type Request struct {
	Path string   // for the plan
	Args []string // of a worker
	Log  string
	// Until is the job's end. When it is given, the scheduler is asked nothing.
	Until time.Time
	// Whole gives each worker all of its node's cores, whatever PBS has counted.
	Whole bool
	// Once lets only the first of the copies on a node become a worker.
	Once bool
}

// Plan saves a request with this process's environment, for [BecomeWorker] to read on each node.
func (a Allocation) Plan(ctx context.Context, request Request) (*provider.Plan, error) {
	plan := &provider.Plan{Path: request.Path, Log: request.Log, Env: sharedEnv(launcherEnv(), os.Getenv("SORTIE_SETUP_VARIABLES"))}
	end := request.Until
	if end.IsZero() && a.slurm != nil {
		end, _ = a.slurm.End(ctx)
	} else if end.IsZero() {
		a.pbs.Refine(ctx)
		end = a.pbs.End
	}
	if a.pbs != nil {
		a.pbs.Describe(plan)
	}
	if request.Once || a.pbs != nil && a.pbs.Repeats() {
		plan.Claim = "sortie-" + rand.Text()
	}
	if request.Whole {
		clear(plan.CPUs)
	}
	plan.Args = withEnd(request.Args, end)
	return plan, plan.Write()
}

// sharedEnv leaves out what holds only on this node, unless the pool's setup asked for it.
func sharedEnv(environ []string, setupVariables string) []string {
	asked := strings.Fields(setupVariables)
	return slices.DeleteFunc(environ, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(asked, name) && (slices.Contains(hardware.GPUVariables, name) ||
			slices.ContainsFunc(nodePrefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) }))
	})
}

// Launcher returns the command that runs words on every node of a plan. They are options for the
// scheduler's launcher, if any, and then the plan's own command. A single node needs no launcher
// unless there are options, or the worker needs a step of its own.
func (a Allocation) Launcher(plan *provider.Plan, words ...string) (*exec.Cmd, error) {
	// Shell text with a semicolon in it leaves words that end otherwise, and these pass as they are.
	options, argv := words, []string(nil)
	if own := []string{"launch", "node", plan.Path}; len(words) > len(own) && slices.Equal(words[len(words)-len(own):], own) {
		program := len(words) - len(own) - 1
		options, argv = words[:program], words[program:]
	}
	switch {
	case a.Nodes == 1 && len(options) == 0 && len(argv) > 0 && !slurm.KillsStepOnOOM(os.Getenv):
		return exec.Command(argv[0], argv[1:]...), nil
	case a.slurm != nil:
		return a.slurm.CommandWith(launcherEnv(), options, argv...), nil
	default:
		return a.pbs.Command(launcherEnv(), plan, options, argv...)
	}
}

// BecomeWorker replaces this process with the worker of a plan. It returns nil if this node has one already.
func BecomeWorker(plan *provider.Plan) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if plan.Claim != "" {
		host, _ := os.Hostname()
		if err := os.Mkdir(filepath.Join(os.TempDir(), plan.Claim+"-"+host), 0o700); errors.Is(err, fs.ErrExist) {
			return nil
		}
	}
	if plan.Log != "" {
		log, err := unix.Open(plan.Log, unix.O_WRONLY|unix.O_APPEND|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
		if err == nil { // or else the output stays with the scheduler
			_, _ = unix.Dup3(log, 1, 0), unix.Dup3(log, 2, 0)
		}
	}
	command := exec.Command(self, plan.Args...)
	command.Env = slices.Concat(os.Environ(), plan.Env)
	if len(plan.CPUs) > 0 {
		command.Env = append(command.Env, pbs.NodeVariables(plan)...)
	}
	return Become(command)
}

// Become replaces this process with a command.
func Become(command *exec.Cmd) error {
	if command.Err != nil {
		return command.Err
	}
	return unix.Exec(command.Path, command.Args, command.Environ())
}
