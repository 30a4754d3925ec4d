package doctor

import (
	"context"
	"strings"

	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
)

// versionCommands print the version of each launcher.
var versionCommands = map[task.Launcher]string{
	task.Srun: "srun", task.PALS: "mpiexec", task.OpenMPI: "mpirun", task.Hydra: "mpiexec.hydra",
}

// checkLauncher starts ranks that use no MPI, so it needs no compiler, and a fault can only be the launcher's.
func (e *Exam) checkLauncher(ctx context.Context) Finding {
	if e.pool != nil && task.Launcher(e.pool.MPI).External() {
		finding, _ := e.tryLauncher(ctx, task.Launcher(e.pool.MPI))
		return finding
	}
	inBatchJob := e.ground.Allocation != nil || (e.pool != nil && e.pool.Queued())
	if !inBatchJob {
		return Finding{}
	}
	for _, kind := range []task.Launcher{task.Srun, task.PALS} {
		finding, present := e.tryLauncher(ctx, kind)
		if !present {
			continue
		}
		if finding.Verdict == Fault {
			finding.Verdict = Warning
			finding = finding.with("Only some MPIs need it, such as Cray MPICH.")
		}
		return finding
	}
	return Finding{}
}

// tryLauncher gives one node a rank more than the others, as launchers take other options for an uneven layout.
func (e *Exam) tryLauncher(ctx context.Context, kind task.Launcher) (_ Finding, present bool) {
	needs := e.everyNode()
	if e.mostCores() > 1 {
		needs.Ranks++
	}
	r := e.run(ctx, errand{argv: []string{"/bin/sh", "-c", "true"}, needs: needs, launcher: kind})
	if r.Cause == task.NotStarted {
		return r.fault(string(kind) + " cannot be tried").next("correct that, or change the pool's mpi key"), false
	}
	name := string(kind) + e.launcherVersion(ctx, kind)
	if !r.passed() {
		return r.fault(name+" starts no ranks").next("%s", e.launchAdvice(r.stderr)), true
	}
	return found(OK, "%s started %s on %s", name, task.Plural(needs.Ranks, "rank"), task.Plural(needs.Nodes, "node")), true
}

// launcherVersion returns words to put after the launcher's name, or "".
func (e *Exam) launcherVersion(ctx context.Context, kind task.Launcher) string {
	r := e.run(ctx, errand{argv: []string{versionCommands[kind], "--version"}, needs: task.Needs{CPUs: 1}})
	first, _, _ := strings.Cut(strings.TrimSpace(r.stdout), "\n")
	if !r.passed() || first == "" {
		return ""
	}
	return " (" + first + ")"
}

var refusedOption = lazy.Regexp(
	`(?i)(unrecognized|unknown|invalid|illegal) (option|argument|parameter)|incompat[ia]ble|usage:`)

// launchAdvice goes by what a launcher printed when it started no ranks.
func (e *Exam) launchAdvice(stderr string) string {
	switch {
	case e.pool != nil && e.pool.MPIArgs != "":
		return "try it without the pool's mpi_args"
	case refusedOption().MatchString(stderr):
		return "it refuses the options that sortie gives it, which is a fault of sortie; " +
			"please report it, with the file that the doctor writes"
	default:
		return launcherAdvice
	}
}

const launcherAdvice = "load this MPI's launcher in the pool's setup, " +
	"or say how its ranks start with the pool's mpi key, as in `mpi: srun`"
