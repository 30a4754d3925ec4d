package launch

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/peer/sockets"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/hardware"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/launcher"
	"github.com/sortie-hpc/sortie/internal/worker/mpi/shim"
	"github.com/sortie-hpc/sortie/internal/worker/service"
)

const (
	// ThreadsVariable tells a process how many threads to start.
	ThreadsVariable = "OMP_NUM_THREADS"
	// MPIExecVariable names the command by which the script of an MPI task starts its ranks.
	MPIExecVariable = "SORTIE_MPIEXEC"
	pythonVariable  = "SORTIE_PYTHON"
	// setupVariable lists the variables that a pool's setup and env have changed. A block's script sets it from
	// [environ.Changed], before any launcher adds variables of its own.
	setupVariable = "SORTIE_SETUP_VARIABLES"
)

// foreignPrefixes start the variables that describe how the submitter itself was started. In a task they would make
// MPI join the wrong job, or take the whole allocation for its own. Each scheduler adds its own variables.
var foreignPrefixes = []string{
	"SORTIE_WORKER_", setupVariable, "PMI_", "PMIX_", "PMI2_", "I_MPI_PMI_LIBRARY=", "PALS_",
	"MPI_LOCALNRANKS=", "MPI_LOCALRANKID=", "OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_",
	"OMPI_UNIVERSE_SIZE=", "OMPI_APP_CTX_NUM_PROCS=", "OMPI_NUM_APP_CTX=", "OMPI_FIRST_RANKS=", "OMPI_COMMAND=",
	"OMPI_ARGV=", "OMPI_FILE_LOCATION=", "OMPI_MCA_pmix=^", "OMPI_MCA_initial_wdir=", "OMPI_MCA_mpi_oversubscribe=",
	"PRTE_LAUNCHED=", "OMPI_MCA_schizo=ompi", "OMPI_MCA_plm", "PRTE_MCA_plm",
	shim.VariablePrefix, protocol.ServiceVariable, service.ActorVariable,
}

// ownVariables are never inherited. Either the worker sets them, or a task lacks them.
var ownVariables = []string{
	"SORTIE_JOB", "SORTIE_INDEX", "SORTIE_ITEM", "SORTIE_ATTEMPT", "SORTIE_CPUS", "SORTIE_DEADLINE", "SORTIE_DIR",
	"SORTIE_RANK", "SORTIE_RANKS", "SORTIE_LOCAL_RANK", "SORTIE_HOSTS", "SORTIE_PORT", "PWD",
	service.PagesVariable, pythonVariable, MPIExecVariable, process.MarkVariable,
	task.OrdinalVariable, task.OwnDirVariable, ownEnvVariable,
}

// ownEnvVariable tells a runner that its node does not see the script's files. See _node/travelled.py.
const ownEnvVariable = "SORTIE_OWN_ENV"

// SetSince returns the variables that a task's descendant has beyond those that the task started with.
// It leaves out those that a shell or the worker sets by itself.
func SetSince(before, after []string) []string {
	after = environ.Without(after, append(ownVariables, "_", "OLDPWD", "SHLVL"))
	return slices.DeleteFunc(after, func(variable string) bool {
		return slices.Contains(before, variable) || strings.HasPrefix(variable, shim.VariablePrefix)
	})
}

func setupNames() []string { return strings.Fields(os.Getenv(setupVariable)) }

// inheritedEnv is the submitter's environment, overlaid with what belongs to this host and to the pool's setup.
func inheritedEnv(job *task.Job, step *task.Step) []string {
	env := environ.Change(job.Env, step.JobEnv)
	if step.CleanEnv || len(env) == 0 {
		env = append(environ.Own("HOME", "USER", "LOGNAME"), "PATH="+program.DefaultPath)
	}
	env = slices.DeleteFunc(env, func(variable string) bool {
		name := environ.Name(variable)
		foreign := (environ.HasAnyPrefix(variable, foreignPrefixes) || allocation.DescribesJob(variable)) &&
			!launcher.IsSetting(variable) && !allocation.NamesWork(variable)
		return foreign || slices.Contains(ownVariables, name) || slices.Contains(hardware.GPUVariables, name) ||
			allocation.GrantsNetwork(variable) || slices.Contains(launcher.GuardVariables, variable)
	})
	host := slices.Concat(environ.Own("TMPDIR"), allocation.HostVariables(os.Environ()))
	if name, err := os.Hostname(); err == nil {
		host = append(host, "HOSTNAME="+name)
	}
	// The setup's GPU variables say which GPUs the worker has. In a task, AMD's would filter the devices a second time.
	setup := environ.Without(setupNames(), hardware.GPUVariables)
	return append(environ.Without(environ.Overlay(env, host...), setup), environ.Own(setup...)...)
}

// SharedEnv is the part of the environment that all of the launch's processes have in common.
func (l *Launch) SharedEnv() []string { return environ.Overlay(l.Step.env, l.Command.Env...) }

// Env is the whole environment of a local rank, or of a process that has the [WholeShare].
func (l *Launch) Env(local int) []string {
	a, node := l.Attempt, l.Attempt.Host.Node
	cores, gpus := l.shareOf(local)
	cpus := strconv.Itoa(len(cores))
	dir := a.Host.Link.Cluster().Dir
	// The count of threads is only a default. A task that forks processes of its own asks for 1 with --env.
	over := slices.Concat([]string{ThreadsVariable + "=" + cpus}, node.ThreadVariables(cores), l.Command.Env)
	item := task.Item{Index: a.Index, Values: a.Values}
	over = append(over,
		fmt.Sprint("SORTIE_JOB=", a.Task.Job),
		"SORTIE_INDEX="+template.IndexText(l.Step.Step, item),
		fmt.Sprint("SORTIE_ATTEMPT=", a.Number),
		"SORTIE_ITEM="+template.ItemText(l.Step.Step, item),
		"SORTIE_CPUS="+cpus,
		"SORTIE_DIR="+dir,
		task.OwnDirVariable+"="+dir,
		"PWD="+l.Cwd,
	)
	if l.Step.Job.Python == nil {
		over = append(over, fmt.Sprint(task.OrdinalVariable, "=", a.Task.Ordinal))
	} else {
		over = append(over, sockets.Variable+"="+sockets.PathIn(string(a.Host.Scratch)))
		if l.Step.Resumes() {
			over = append(over, service.CallerResumes)
		}
		if a.Host.OwnEnv {
			over = append(over, ownEnvVariable+"=1")
		}
	}
	if deadline := a.Deadline(); !deadline.IsZero() {
		over = append(over, fmt.Sprint("SORTIE_DEADLINE=", deadline.Unix()))
	}
	if python := LocalPython(a.Host, l.Image); python != "" {
		over = append(over, pythonVariable+"="+python)
	}
	over = append(over, node.GPUEnv(node.GPUs(gpus, a.Exclusive), l.Step.env, l.Command.Env)...)
	return environ.Overlay(l.Step.env, over...)
}
