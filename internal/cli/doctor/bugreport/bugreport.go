// Package bugreport writes the text that users attach to a bug report. Start with [Input.Text].
//
// The text holds no secret. No filter can tell a secret from other words in the output of a setup or a program,
// so the text holds only what this package lists, and the user's own values are then removed even from that.
package bugreport

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/mpi"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/testbed"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/version"
)

// Variables are reported with their values. They decide how ranks start, and which network and GPUs they use.
var Variables = []string{
	"CRAY_MPICH_VERSION", "FI_PROVIDER", "I_MPI_FABRICS", "LOADEDMODULES", "MPICH_GPU_SUPPORT_ENABLED",
	"MPICH_OFI_NIC_POLICY", "OMPI_MCA_btl", "OMPI_MCA_pml", "PALS_PMI", "SLURM_MPI_TYPE", "SLURM_NETWORK",
	"UCX_NET_DEVICES", "UCX_TLS", "ZE_FLAT_DEVICE_HIERARCHY",
}

var (
	// earlyChecks end before the pool's setup runs, so what they quote cannot hold its secrets.
	earlyChecks = []string{"scheduler", "script", "block"}
	// quotableChecks quote only a launcher, a container runtime, a compiler or the doctor's own probes.
	quotableChecks = []string{"container", "tasks", "launcher", mpi.ProbesCheck, mpi.OneNodeCheck, mpi.AcrossCheck}
)

const heading = `This is a report of sortie doctor, to attach to a bug report.
It names hosts, addresses, paths, jobs and partitions. It leaves out the pool's setup and what that printed, your own
command and its output, and the values of options and of variables, but for those under "Nodes".
`

// Input is what the doctor has learned.
type Input struct {
	Target    string
	Scheduler []string   // its version and settings
	Pool      *site.Pool // the zero pool if there is no site file
	Nodes     []survey.Node
	Findings  []report.Finding
	Log       []string // the end of the workers' log
	// OwnCommand says that the MPI checks ran the user's command.
	OwnCommand bool
	// The values of --set and of a task's environment are removed from the text. TaskEnv is nil if it is unknown.
	Set     map[string]string
	TaskEnv []string
}

// Text returns the bug report.
func (in Input) Text() string {
	text := section("Versions", describeSystem()) +
		section("Scheduler", in.Scheduler) +
		section("Pool", describePool(in.Pool)) +
		section("Nodes", describeNodes(in.Nodes)) +
		section("Steps, on "+in.Target, in.describeFindings()) +
		section("The end of the workers' log", in.Log)
	return heading + findSecrets(slices.Concat(os.Environ(), in.TaskEnv), in.Pool, in.Set).redact(text)
}

func section(title string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\n" + title + "\n" + report.Indent(strings.Join(lines, "\n")+"\n", 2)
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

func describePool(pool *site.Pool) (lines []string) {
	facts := []struct {
		name  string
		value any
	}{
		{"provider", pool.Provider},
		{"nodes", pool.Nodes},
		{"cpus", pool.CPUs},
		{"mem in bytes", pool.Mem},
		{"gpus", pool.GPUs},
		{"exclusive", pool.Exclusive},
		{"walltime", pool.Walltime},
		{"partition", pool.Partition},
		{"qos", pool.QOS},
		{"constraint", pool.Constraint},
		{"gres", pool.Gres},
		{"select", pool.Select},
		{"omit", pool.Omit},
		{"mpi", pool.MPI},
		{"affinity", pool.Affinity},
		{"has a setup", pool.Setup != ""},
		{"has a container", pool.Container != ""},
		{"has a launcher", pool.Launcher != ""},
		{"names in env", environ.Names(pool.Env)},
		{"options in directives", optionNames(strings.Join(pool.Directives, " "))},
		{"options in launcher and launcher_args", optionNames(pool.Launcher + " " + pool.LauncherArgs)},
		{"options in mpi_args", optionNames(pool.MPIArgs)},
		{"other keys", slices.Sorted(maps.Keys(pool.Options))},
	}
	for _, fact := range facts {
		if text := fmt.Sprint(fact.value); !slices.Contains([]string{"", "0", "0s", "false", "[]"}, text) {
			lines = append(lines, fact.name+": "+text)
		}
	}
	return lines
}

func describeNodes(nodes []survey.Node) []string {
	var facts report.ByHost
	for _, node := range nodes {
		var interfaces []string
		for _, each := range node.Interfaces {
			interfaces = append(interfaces, each.Name)
		}
		facts.Add(node.Host, "%s, %s, interfaces %v, RDMA ports %v",
			task.Plural(node.CPUs, "core"), task.Plural(node.GPUs, "GPU"), interfaces, node.RDMA)
		for _, name := range Variables {
			if value := node.Variables[name]; value != "" {
				facts.Add(node.Host, "%s=%s", name, value)
			}
		}
	}
	return facts.Lines()
}

func (in Input) describeFindings() (lines []string) {
	// A program may repeat a secret that the setup has read from a file. Only a task's environment reveals it.
	secretsKnown := in.TaskEnv != nil || in.Pool.Setup == ""
	// After a shell expansion, a program may repeat just a part of a variable's value, which would not be found.
	mayQuote := secretsKnown && !strings.Contains(in.Pool.MPIArgs+in.Pool.ContainerArgs, "$")
	isQuoted := func(line string) bool { return strings.HasPrefix(line, report.QuoteMark) }
	for _, finding := range in.Findings {
		finding.Summary, _, _ = strings.Cut(finding.Summary, testbed.LogFollows)
		switch {
		case in.OwnCommand && finding.Program != "":
			finding.Summary, finding.Details = "your own command; the details are left out", nil
		case finding.Verdict != report.OK && (finding.Check == "setup" || finding.Check == "python"):
			finding.Summary, finding.Details = "the details are left out", nil
		case slices.Contains(earlyChecks, finding.Check):
		case !mayQuote || !slices.Contains(quotableChecks, finding.Check):
			finding.Details = slices.DeleteFunc(slices.Clone(finding.Details), isQuoted)
		}
		lines = append(lines, finding.Lines()...)
	}
	return lines
}
