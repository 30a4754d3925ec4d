package doctor

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/version"
)

// No filter can tell a secret in a setup's or a program's output from other words. So the bug report
// holds only what is listed here, and even that passes through a [redactor].

// reportedVariables decide how ranks start and which network and GPUs they use.
var reportedVariables = []string{
	"CRAY_MPICH_VERSION", "FI_PROVIDER", "I_MPI_FABRICS", "LOADEDMODULES", "MPICH_GPU_SUPPORT_ENABLED",
	"MPICH_OFI_NIC_POLICY", "OMPI_MCA_btl", "OMPI_MCA_pml", "PALS_PMI", "SLURM_MPI_TYPE", "SLURM_NETWORK",
	"UCX_NET_DEVICES", "UCX_TLS", "ZE_FLAT_DEVICE_HIERARCHY",
}

// quotableSteps quote only a launcher, a container runtime, a compiler or the doctor's own probes.
var quotableSteps = []string{"container", "tasks", "launcher", "mpi-probes", oneNodeStep, acrossStep}

const bugReportHeading = `This is a report of sortie doctor, to attach to a bug report.
It names hosts, addresses, paths, jobs and partitions. It leaves out the pool's setup and what that printed, your own
command and its output, and the values of options and of variables, but for those under "Nodes".
`

// BugReport describes the machine and how each step went, with no secret in it. Call it after [Exam.Run].
func (e *Exam) BugReport(ctx context.Context) string {
	var text strings.Builder
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&text, "\n%s\n%s", title, indent(strings.Join(lines, "\n")+"\n", 2))
		}
	}
	section("Versions", describeSystem())
	section("Scheduler", e.describeScheduler(ctx))
	section("Pool", describePool(e.pool))
	section("Nodes", e.describeNodes())
	section("Steps, on "+e.report.Target, e.describeSteps())
	section("The end of the workers' log", e.workersLog)
	return bugReportHeading + newRedactor(slices.Concat(os.Environ(), e.taskEnv), e.pool, e.Where.Set).redact(text.String())
}

func describeSystem() []string {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	release, _ := os.ReadFile("/etc/os-release")
	system := strings.Trim(environ.Get(strings.Split(string(release), "\n"), "PRETTY_NAME"), `"`)
	return []string{
		fmt.Sprintf("sortie %s, for %s, on %s", version.Release, runtime.GOARCH, time.Now().Format(time.DateOnly)),
		fmt.Sprintf("%s, with Linux %s", system, strings.TrimSpace(string(kernel))),
	}
}

func (e *Exam) describeScheduler(ctx context.Context) []string {
	if kind := registry.Find(e.scheduler()); kind != nil && kind.Doctor.Describe != nil {
		return kind.Doctor.Describe(ctx)
	}
	return nil
}

// scheduler names the provider of the pool or of the allocation, if there is one.
func (e *Exam) scheduler() string {
	switch {
	case e.pool != nil:
		return e.pool.Provider
	case e.ground.Allocation != nil:
		return e.ground.Allocation.Kind.Name
	default:
		return ""
	}
}

func describePool(pool *site.Pool) (lines []string) {
	if pool == nil {
		return nil
	}
	add := func(key string, value any) {
		if text := fmt.Sprint(value); !slices.Contains([]string{"", "0", "0s", "false", "[]"}, text) {
			lines = append(lines, key+": "+text)
		}
	}
	add("provider", pool.Provider)
	add("nodes", pool.Nodes)
	add("cpus", pool.CPUs)
	add("mem in bytes", pool.Mem)
	add("gpus", pool.GPUs)
	add("exclusive", pool.Exclusive)
	add("walltime", pool.Walltime)
	add("partition", pool.Partition)
	add("qos", pool.QOS)
	add("constraint", pool.Constraint)
	add("gres", pool.Gres)
	add("select", pool.Select)
	add("omit", pool.Omit)
	add("mpi", pool.MPI)
	add("affinity", pool.Affinity)
	add("has a setup", pool.Setup != "")
	add("has a container", pool.Container != "")
	add("has a launcher", pool.Launcher != "")
	add("names in env", environ.Names(pool.Env))
	add("options in directives", optionNames(strings.Join(pool.Directives, " ")))
	add("options in launcher and launcher_args", optionNames(pool.Launcher+" "+pool.LauncherArgs))
	add("options in mpi_args", optionNames(pool.MPIArgs))
	return lines
}

func (e *Exam) describeNodes() []string {
	var facts groups
	for _, node := range e.nodes {
		var interfaces []string
		for _, each := range node.Interfaces {
			interfaces = append(interfaces, each.Name)
		}
		facts.add(node.Host, "%s, %s, interfaces %v, RDMA ports %v",
			task.Plural(node.CPUs, "core"), task.Plural(node.GPUs, "GPU"), interfaces, node.RDMA)
		for _, name := range reportedVariables {
			if value := node.Variables[name]; value != "" {
				facts.add(node.Host, "%s=%s", name, value)
			}
		}
	}
	return facts.lines()
}

func (e *Exam) describeSteps() (lines []string) {
	// A program may repeat a secret that the setup has read from a file, which is known only from a task's variables.
	mayQuote := e.taskEnv != nil || !e.hasSetup()
	if e.pool != nil && strings.Contains(e.pool.MPIArgs+e.pool.ContainerArgs, "$") {
		mayQuote = false // a program may repeat just a part of a variable's value, which no redactor would know
	}
	for _, finding := range e.report.Steps {
		finding.Summary, _, _ = strings.Cut(finding.Summary, logFollows)
		beforeSetup := slices.Contains([]string{"scheduler", "script", "block"}, finding.Step)
		switch {
		case e.Command != nil && finding.Program != "":
			finding.Summary, finding.Details = "your own command; the details are left out", nil
		case finding.Verdict != OK && (finding.Step == "setup" || finding.Step == "python"):
			finding.Summary, finding.Details = "the details are left out", nil
		case !beforeSetup && (!mayQuote || !slices.Contains(quotableSteps, finding.Step)):
			finding.Details = slices.DeleteFunc(slices.Clone(finding.Details), isQuoted)
		}
		lines = append(lines, finding.Lines()...)
	}
	return lines
}

// readTaskEnv learns the values that the bug report must not hold. It returns nil if it cannot.
func (e *Exam) readTaskEnv(ctx context.Context) []string {
	r := e.run(ctx, errand{argv: []string{"cat", "/proc/self/environ"}, needs: task.Needs{CPUs: 1}})
	if !r.passed() {
		return nil
	}
	return strings.Split(r.stdout, "\x00")
}

var knownSpeaker = lazy.Regexp(`(?m)^(sortie|srun|slurmstepd|mpiexec|pbsdsh): .*$`)

// readWorkersLog returns the end of what the workers and their launcher printed. A pool's own shell text
// prints there too, at any time, so with any of that only the lines of known programs are taken.
func (e *Exam) readWorkersLog() []string {
	if e.pool == nil {
		return lastLines(e.session.Dir.LogTail())
	}
	log, launcher := e.blockLog(), e.pool.Launcher+e.pool.LauncherArgs
	switch {
	case !e.hasSetup() && launcher == "":
		return lastLines(log)
	case strings.ContainsAny(strings.ReplaceAll(launcher, "$SORTIE_", ""), "$`"):
		return nil // the launcher may repeat what its text expands to
	case e.hasSetup():
		_, log, _ = strings.Cut(log, setupEnds)
	}
	return lastLines(strings.Join(knownSpeaker().FindAllString(log, -1), "\n"))
}
