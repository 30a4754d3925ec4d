package worker

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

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
)

// foreignPrefixes start the variables that describe the submitter's own launch. In a task they
// would make an MPI join the wrong job, or take the whole allocation for its own.
var foreignPrefixes = []string{
	"SLURM_", "SLURMD_", "SRUN_", "SORTIE_SLURM_", "SORTIE_WORKER_", SetupVariable, "PMI_", "PMIX_", "PMI2_", "I_MPI_PMI_LIBRARY=",
	"PBS_", "SORTIE_PBS_", "PALS_", "NCPUS=",
	"MPI_LOCALNRANKS=", "MPI_LOCALRANKID=", "OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_",
	"OMPI_UNIVERSE_SIZE=", "OMPI_APP_CTX_NUM_PROCS=", "OMPI_NUM_APP_CTX=", "OMPI_FIRST_RANKS=", "OMPI_COMMAND=", "OMPI_ARGV=",
	"OMPI_FILE_LOCATION=", "OMPI_MCA_pmix=^", "OMPI_MCA_initial_wdir=", "OMPI_MCA_mpi_oversubscribe=", "PRTE_LAUNCHED=",
	"OMPI_MCA_schizo=ompi", "OMPI_MCA_plm", "PRTE_MCA_plm", shim.VariablePrefix, protocol.ServiceVariable,
}

// workVariables are those of the scheduler that say which work a batch script is to do, and where. No MPI reads them.
var workVariables = []string{"SLURM_ARRAY_", "SLURM_SUBMIT_DIR=", "PBS_ARRAY_INDEX=", "PBS_ARRAYID=", "PBS_O_WORKDIR="}

// ownVariables are set by the worker, or are absent.
var ownVariables = []string{
	"SORTIE_JOB", "SORTIE_INDEX", "SORTIE_ITEM", "SORTIE_ATTEMPT", "SORTIE_CPUS", "SORTIE_DEADLINE", "SORTIE_DIR",
	"SORTIE_RANK", "SORTIE_RANKS", "SORTIE_LOCAL_RANK", "SORTIE_HOSTS", "SORTIE_PORT", pagesVariable, pythonVariable, mpiexecVariable, process.MarkVariable, "PWD",
	task.OrdinalVariable, task.OwnDirVariable,
}

const (
	threadsVariable = "OMP_NUM_THREADS"
	pythonVariable  = "SORTIE_PYTHON"
)

// setSince returns the variables that a descendant has beyond those that it started from, but for a shell's and the worker's own.
func setSince(before, after []string) []string {
	return slices.DeleteFunc(environ.Without(after, append(ownVariables, "_", "OLDPWD", "SHLVL")), func(variable string) bool {
		return slices.Contains(before, variable) || strings.HasPrefix(variable, shim.VariablePrefix)
	})
}

// inheritedEnv is the submitter's environment under this host's variables.
func inheritedEnv(job *task.Job, step *task.Step) []string {
	env := environ.Change(job.Env, step.JobEnv)
	if step.CleanEnv || len(env) == 0 {
		env = append(environ.Own("HOME", "USER", "LOGNAME"), "PATH="+program.DefaultPath)
	}
	env = slices.DeleteFunc(env, func(variable string) bool {
		name := environ.Name(variable)
		foreign := environ.HasAnyPrefix(variable, foreignPrefixes) && !launcher.IsSetting(variable)
		foreign = foreign && !environ.HasAnyPrefix(variable, workVariables)
		return foreign || slices.Contains(ownVariables, name) || slices.Contains(hardware.GPUVariables, name) ||
			allocation.GrantsNetwork(variable) || slices.Contains(launcher.GuardVariables, variable)
	})
	host := slices.Concat(environ.Own("TMPDIR", "SLURM_TMPDIR"), allocation.HostVariables(os.Environ()))
	if name, err := os.Hostname(); err == nil {
		host = append(host, "HOSTNAME="+name)
	}
	return withSetup(environ.Overlay(env, host...))
}

// sharedEnv is what all of a launch's processes have in common.
func (l *launch) sharedEnv() []string { return environ.Overlay(l.step.env, l.command.Env...) }

// env is the whole environment of one of a launch's processes.
func (w *worker) env(l *launch, local int) []string {
	cores, gpus := l.shareOf(local)
	cpus := strconv.Itoa(len(cores))
	// The thread count is only a default: a task that forks workers of its own asks for 1 with --env.
	over := slices.Concat([]string{threadsVariable + "=" + cpus}, w.node.ThreadVariables(cores), l.command.Env)
	over = append(over,
		fmt.Sprint("SORTIE_JOB=", l.Task.Job),
		fmt.Sprint("SORTIE_INDEX=", l.Index),
		fmt.Sprint("SORTIE_ATTEMPT=", l.Number),
		"SORTIE_ITEM="+template.ItemText(l.step.Step, task.Item{Index: l.Index, Values: l.Values}),
		"SORTIE_CPUS="+cpus,
		"SORTIE_DIR="+w.dir,
		task.OwnDirVariable+"="+w.dir,
		"PWD="+l.cwd,
	)
	if l.job.Python == nil {
		over = append(over, fmt.Sprint(task.OrdinalVariable, "=", l.Task.Ordinal))
	}
	if deadline := w.deadline(l.attempt); !deadline.IsZero() {
		over = append(over, fmt.Sprint("SORTIE_DEADLINE=", deadline.Unix()))
	}
	if python := w.pythonHere(l.image); python != "" {
		over = append(over, pythonVariable+"="+python)
	}
	over = append(over, w.node.GPUEnv(w.node.GPUs(gpus, l.Exclusive), l.step.env, l.command.Env)...)
	return environ.Overlay(l.step.env, over...)
}

// deadline is when the attempt will be ended, by its own limit or with the block.
func (w *worker) deadline(a *attempt) time.Time {
	if own := a.began.Add(a.Time); a.Time > 0 && (w.End.IsZero() || own.Before(w.End)) {
		return own
	}
	return w.End
}
