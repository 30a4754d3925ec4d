package mpi

import (
	"context"
	"strings"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

// launcherPrograms names the program of each launcher.
var launcherPrograms = map[task.Launcher]string{
	task.Srun: "srun", task.PALS: "mpiexec", task.OpenMPI: "mpirun", task.Hydra: "mpiexec.hydra",
}

// CheckLauncher starts ranks that use no MPI. So it needs no compiler, and a fault can only be the launcher's.
func (c *Checker) CheckLauncher(ctx context.Context) report.Finding {
	if stated := task.Launcher(c.Pool.MPI); stated.External() {
		finding, _ := c.tryLauncher(ctx, stated)
		return finding
	}
	if !c.Kind.Traits.Queued {
		return report.Finding{}
	}
	for _, kind := range []task.Launcher{task.Srun, task.PALS} {
		finding, present := c.tryLauncher(ctx, kind)
		if present && finding.Failed() {
			return finding.As(report.Warning).With("Only some MPIs need it, such as Cray MPICH.")
		} else if present {
			return finding
		}
	}
	return report.Finding{}
}

// tryLauncher gives one node a rank more than the others, because an uneven layout needs other launcher options.
func (c *Checker) tryLauncher(ctx context.Context, kind task.Launcher) (_ report.Finding, present bool) {
	needs := c.Runner.EveryNode()
	if c.Runner.MostCores() > 1 {
		needs.Ranks++
	}
	r := c.Runner.Run(ctx, tasks.Task{Argv: []string{"/bin/sh", "-c", "true"}, Needs: needs, Launcher: kind})
	if r.Cause == task.NotStarted {
		return r.Fault(string(kind) + " cannot be tried").Advise("correct that, or change the pool's mpi key"), false
	}
	name := string(kind)
	version := c.Runner.Run(ctx, tasks.Task{Argv: []string{launcherPrograms[kind], "--version"}})
	if first, _, _ := strings.Cut(strings.TrimSpace(version.Stdout), "\n"); version.Passed() && first != "" {
		name += " (" + first + ")"
	}
	if !r.Passed() {
		return r.Fault(name + " starts no ranks").Advise(launchAdvice(c.Pool, r.Stderr)), true
	}
	ranks := task.Plural(needs.Ranks, "rank")
	return report.Pass("%s started %s on %s", name, ranks, task.Plural(needs.Nodes, "node")), true
}

var refusedOption = lazy.Regexp(
	`(?i)(unrecognized|unknown|invalid|illegal) (option|argument|parameter)|incompat[ia]ble|usage:`)

// launchAdvice chooses advice from what a launcher printed when it started no ranks.
func launchAdvice(pool *site.Pool, stderr string) string {
	switch {
	case pool.MPIArgs != "":
		return "try it without the pool's mpi_args"
	case refusedOption().MatchString(stderr):
		return "it refuses the options that sortie gives it, which is a fault of sortie; " +
			"please report it, with the file that the doctor writes"
	default:
		return "load this MPI's launcher in the pool's setup, " +
			"or say how its ranks start with the pool's mpi key, as in `mpi: srun`"
	}
}
