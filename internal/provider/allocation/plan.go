package allocation

import (
	"context"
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
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
)

// nodePrefixes start the variables that each node gets from its launcher or its login, whatever the scheduler.
var nodePrefixes = []string{"PALS_", "PMI", "OMP_NUM_THREADS=", "TMPDIR=", "HOSTNAME=", "HOST="}

// Request describes the worker that is to run on each node.
type Request struct {
	Path string   // where the plan is saved
	Args []string // the worker's arguments
	Log  string
	// Until is the job's end. If it is given, the scheduler is not asked anything.
	Until time.Time
	// Whole gives each worker all of its node's cores, however many the scheduler has counted.
	Whole bool
	// Once lets only one process on each node become a worker, however many the launcher starts there.
	Once bool
}

// Plan saves a request with this process's environment, for [BecomeWorker] to read on each node.
func (a Allocation) Plan(ctx context.Context, request Request) (*provider.Plan, error) {
	if request.Until.IsZero() {
		request.Until = a.job.End(ctx)
	}
	plan := &provider.Plan{
		Path: request.Path, Log: request.Log, Provider: a.Kind.Name,
		Args: withEnd(request.Args, request.Until),
		Env:  sharedEnv(launcherEnv(), os.Getenv("SORTIE_SETUP_VARIABLES")),
	}
	a.job.Describe(plan)
	if request.Once {
		plan.OncePerNode()
	}
	if request.Whole {
		clear(plan.CPUs)
	}
	return plan, plan.Write()
}

// sharedEnv leaves out the variables that are valid only on this node, unless the pool's setup has set them.
func sharedEnv(all []string, setupVariables string) []string {
	fromSetup := strings.Fields(setupVariables)
	return slices.DeleteFunc(all, func(variable string) bool {
		name := environ.Name(variable)
		ofNode := DescribesJob(variable) || environ.HasAnyPrefix(variable, nodePrefixes)
		return !slices.Contains(fromSetup, name) && (ofNode || slices.Contains(hardware.GPUVariables, name))
	})
}

// Launcher returns the command that runs a plan on every node. The words are any options for the scheduler's
// launcher, followed by `sortie launch node PLAN`. A job of one node with no options usually needs no launcher.
func (a Allocation) Launcher(plan *provider.Plan, words ...string) (*exec.Cmd, error) {
	// If the pool's launcher_args holds a semicolon, the words end in some other way. They are then all options.
	options := words
	var argv []string
	ending := []string{"launch", "node", plan.Path}
	if program := len(words) - len(ending) - 1; program >= 0 && slices.Equal(words[program+1:], ending) {
		options, argv = words[:program], words[program:]
	}
	if a.Nodes == 1 && len(options) == 0 && len(argv) > 0 && !a.job.Job().NeedsLauncher {
		return exec.Command(argv[0], argv[1:]...), nil
	}
	return a.job.Launcher(launcherEnv(), plan, options, argv)
}

// BecomeWorker replaces this process with the worker of a plan. It returns nil if the node has a worker already.
func BecomeWorker(plan *provider.Plan) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if plan.Claim != "" {
		host, _ := os.Hostname()
		err := os.Mkdir(filepath.Join(os.TempDir(), plan.Claim+"-"+host), 0o700)
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
	}
	if plan.Log != "" {
		log, err := unix.Open(plan.Log, unix.O_WRONLY|unix.O_APPEND|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
		if err == nil { // otherwise the output still goes to the scheduler
			_ = unix.Dup3(log, 1, 0)
			_ = unix.Dup3(log, 2, 0)
		}
	}
	command := exec.Command(self, plan.Args...)
	command.Env = slices.Concat(os.Environ(), plan.Env)
	if kind := registry.Find(plan.Provider); kind != nil && kind.Environment.NodeVariables != nil {
		command.Env = append(command.Env, kind.Environment.NodeVariables(plan)...)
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
