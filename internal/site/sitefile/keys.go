package sitefile

import (
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

var (
	providers = []string{site.Slurm, site.PBS, site.Torque, site.Kubernetes, site.SSH, site.Local}
	batch     = []string{site.Slurm, site.PBS, site.Torque}
	slurm     = []string{site.Slurm}
	pod       = []string{site.Kubernetes}
)

// key is a key of a pool, with the providers that take it.
type key struct {
	name      string
	providers []string
	read      func(*site.Pool, value)
}

var blockKeys = []key{
	{"nodes", providers, func(p *site.Pool, v value) { p.Nodes = v.count(1) }},
	{"cpus", providers, func(p *site.Pool, v value) { p.CPUs = v.count(1) }},
	{"mem", providers, func(p *site.Pool, v value) { p.Mem = parsed(v, request.ParseBytes) }},
	{"gpus", providers, func(p *site.Pool, v value) { p.GPUs = v.count(0) }},
	{"walltime", providers, func(p *site.Pool, v value) { p.Walltime = parsed(v, parseTime) }},
	{"min_blocks", providers, func(p *site.Pool, v value) { p.MinBlocks = v.count(0) }},
	{"max_blocks", providers, func(p *site.Pool, v value) { p.MaxBlocks = v.count(1) }},
	{"idle", providers, func(p *site.Pool, v value) { p.Idle = parsed(v, parseTimeOrZero) }},
	{"poll", providers, func(p *site.Pool, v value) { p.Poll = parsed(v, parseTime) }},
	{"command_timeout", providers, func(p *site.Pool, v value) { p.CommandTimeout = parsed(v, parseTime) }},
	{"start_timeout", providers, func(p *site.Pool, v value) { p.StartTimeout = parsed(v, parseTime) }},
	{"stall_timeout", providers, func(p *site.Pool, v value) { p.StallTimeout = parsed(v, parseTime) }},
	{"lost_retries", providers, func(p *site.Pool, v value) { p.LostRetries = new(v.count(0)) }},
	{"rerun_interrupted", providers, func(p *site.Pool, v value) { p.FailInterrupted = !parsed(v, parseBool) }},
	{"labels", providers, func(p *site.Pool, v value) { p.Labels = v.table() }},
	{"setup", providers, func(p *site.Pool, v value) { p.Setup = v.script() }},
	{"env", providers, func(p *site.Pool, v value) { p.Env = v.variables() }},
	{"binary", providers, func(p *site.Pool, v value) { p.Binary = v.line() }},

	{"exclusive", batch, func(p *site.Pool, v value) { p.Exclusive = parsed(v, parseBool) }},
	{"min_cpus", batch, func(p *site.Pool, v value) { p.CPUs, p.CPUsAreLeast = v.count(1), true }},
	{"partition", batch, func(p *site.Pool, v value) { p.Partition = v.word() }},
	{"account", batch, func(p *site.Pool, v value) { p.Account = v.line() }},
	{"qos", slurm, func(p *site.Pool, v value) { p.QOS = v.word() }},
	{"constraint", slurm, func(p *site.Pool, v value) { p.Constraint = v.line() }},
	{"clusters", slurm, func(p *site.Pool, v value) { p.Clusters = v.word() }},
	{"gres", slurm, func(p *site.Pool, v value) { p.Gres = v.word() }},
	{"select", []string{site.PBS, site.Torque}, func(p *site.Pool, v value) { p.Select = v.word() }},
	{"directives", batch, func(p *site.Pool, v value) { p.Directives = v.directives(p.Provider) }},
	{"omit", batch, func(p *site.Pool, v value) { p.Omit = v.omitted(p.Provider) }},
	{"launcher", batch, func(p *site.Pool, v value) { p.Launcher = v.commandStart() }},
	{"launcher_args", batch, func(p *site.Pool, v value) { p.LauncherArgs = v.commandStart() }},

	{"hosts", []string{site.SSH}, func(p *site.Pool, v value) { p.Hosts = v.hosts() }},

	{"image", pod, func(p *site.Pool, v value) { p.Pod.Image = v.word() }},
	{"namespace", pod, func(p *site.Pool, v value) { p.Pod.Namespace = parsed(v, parseDNSLabel) }},
	{"context", pod, func(p *site.Pool, v value) { p.Pod.Context = v.line() }},
	{"prefix", pod, func(p *site.Pool, v value) { p.Pod.Prefix = parsed(v, parseDNSLabel) }},
	{"requests", pod, func(p *site.Pool, v value) { p.Pod.Requests = v.quantities() }},
	{"limits", pod, func(p *site.Pool, v value) { p.Pod.Limits = v.quantities() }},
	{"volumes", pod, func(p *site.Pool, v value) { p.Pod.Volumes = each(v, value.volume) }},
	{"pull_secret", pod, func(p *site.Pool, v value) { p.Pod.PullSecret = v.word() }},
	{"service_account", pod, func(p *site.Pool, v value) { p.Pod.ServiceAccount = v.word() }},
	{"node_selector", pod, func(p *site.Pool, v value) { p.Pod.NodeSelector = v.table() }},
	{"annotations", pod, func(p *site.Pool, v value) { p.Pod.Annotations = v.table() }},
	{"user", pod, func(p *site.Pool, v value) { p.Pod.User = new(parsed(v, parseID)) }},
	{"group", pod, func(p *site.Pool, v value) { p.Pod.Group = new(parsed(v, parseID)) }},
	{"non_root", pod, func(p *site.Pool, v value) { p.Pod.NonRoot = parsed(v, parseBool) }},
}

// placingKeys fill [site.Placing].
var placingKeys = []key{
	{"mpi", providers, func(p *site.Pool, v value) {
		p.MPI = v.oneOf(task.Launchers...)
	}},
	{"python", providers, func(p *site.Pool, v value) { p.Python = v.line() }},
	{"mpi_args", providers, func(p *site.Pool, v value) { p.MPIArgs = v.commandStart() }},
	{"max_tasks_per_node", providers, func(p *site.Pool, v value) { p.MaxTasksPerNode = v.count(0) }},
	{"max_mpi_tasks_per_node", providers, func(p *site.Pool, v value) { p.MaxMPITasksPerNode = v.count(0) }},
	{"max_mpi_tasks_per_block", providers, func(p *site.Pool, v value) { p.MaxMPITasksPerBlock = v.count(0) }},
	{"accelerators", providers, func(p *site.Pool, v value) { p.Accelerators = v.accelerators() }},
	{"affinity", providers, func(p *site.Pool, v value) { p.Affinity = parsed(v, parseAffinity) }},
	{"container", providers, func(p *site.Pool, v value) { p.Container = v.line() }},
	{"container_runtime", providers, func(p *site.Pool, v value) {
		p.ContainerRuntime = v.oneOf("apptainer", "singularity", "docker", "podman", "podman-hpc", "custom")
	}},
	{"container_args", providers, func(p *site.Pool, v value) { p.ContainerArgs = v.commandStart() }},
}

func findKey(name string) (key, bool) {
	if name == "queue" { // PBS's word
		name = "partition"
	}
	for _, k := range slices.Concat(blockKeys, placingKeys) {
		if k.name == name {
			return k, true
		}
	}
	return key{}, false
}

// keyNames lists the keys that a provider takes, or all keys when it is not known.
func keyNames(provider string) []string {
	names := []string{"provider", "queue"}
	for _, k := range slices.Concat(blockKeys, placingKeys) {
		if provider == "" || slices.Contains(k.providers, provider) {
			names = append(names, k.name)
		}
	}
	return names
}

// otherWords are what schedulers and other runtimes call our keys.
var otherWords = map[string]string{
	"cores": "cpus", "ncpus": "cpus", "cores_per_node": "cpus", "cpus_per_node": "cpus", "cpus_per_task": "cpus",
	"memory": "mem", "mem_per_node": "mem", "ngpus": "gpus", "gpus_per_node": "gpus", "nodes_per_block": "nodes",
	"time": "walltime", "time_limit": "walltime", "max_idletime": "idle", "project": "account",
	"worker_init": "setup", "modules": "setup", "prologue": "setup", "environment": "env",
	"scheduler_options": "directives", "max_workers_per_node": "max_tasks_per_node", "retries": "lost_retries",
}

func suggestKey(unknown, provider string) string {
	names := keyNames(provider)
	if ours := otherWords[strings.ReplaceAll(unknown, "-", "_")]; slices.Contains(names, ours) {
		return "; did you mean " + ours + "?"
	}
	return yamlfile.Suggest(unknown, names, "docs/how-to/sites.md lists the keys")
}
