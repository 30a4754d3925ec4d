package sitefile

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/provider/registry"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/keys"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

// commonKeys are the keys of every pool. Each provider adds its own, in its [provider.Kind].
var commonKeys = keys.Set{
	"nodes":             func(p *site.Pool, v keys.Value) { p.Nodes = v.Count() },
	"cpus":              func(p *site.Pool, v keys.Value) { p.CPUs = v.Count() },
	"mem":               func(p *site.Pool, v keys.Value) { p.Mem = keys.Parsed(v, request.ParseBytes) },
	"gpus":              func(p *site.Pool, v keys.Value) { p.GPUs = v.CountOrZero() },
	"walltime":          func(p *site.Pool, v keys.Value) { p.Walltime = v.Time() },
	"min_blocks":        func(p *site.Pool, v keys.Value) { p.MinBlocks = v.CountOrZero() },
	"max_blocks":        func(p *site.Pool, v keys.Value) { p.MaxBlocks = v.Count() },
	"idle":              func(p *site.Pool, v keys.Value) { p.Idle = keys.Parsed(v, parseTimeOrZero) },
	"poll":              func(p *site.Pool, v keys.Value) { p.Poll = v.Time() },
	"command_timeout":   func(p *site.Pool, v keys.Value) { p.CommandTimeout = v.Time() },
	"start_timeout":     func(p *site.Pool, v keys.Value) { p.StartTimeout = v.Time() },
	"stall_timeout":     func(p *site.Pool, v keys.Value) { p.StallTimeout = v.Time() },
	"lost_retries":      func(p *site.Pool, v keys.Value) { p.LostRetries = new(v.CountOrZero()) },
	"rerun_interrupted": func(p *site.Pool, v keys.Value) { p.FailInterrupted = !v.Bool() },
	"labels":            func(p *site.Pool, v keys.Value) { p.Labels = v.Table() },
	"resources":         func(p *site.Pool, v keys.Value) { p.Resources = readResources(v) },
	"setup":             func(p *site.Pool, v keys.Value) { p.Setup = v.Script() },
	"env":               func(p *site.Pool, v keys.Value) { p.Env = v.Variables() },
	"shared_files":      func(p *site.Pool, v keys.Value) { p.SharedFiles = new(v.Bool()) },
	"binary":            func(p *site.Pool, v keys.Value) { p.Binary = v.Text() },

	// These fill [site.Placing].
	"mpi":                     func(p *site.Pool, v keys.Value) { p.MPI = v.OneOf(task.Launchers...) },
	"python":                  func(p *site.Pool, v keys.Value) { p.Python = v.Text() },
	"mpi_args":                func(p *site.Pool, v keys.Value) { p.MPIArgs = v.CommandStart() },
	"max_tasks_per_node":      func(p *site.Pool, v keys.Value) { p.MaxTasksPerNode = v.CountOrZero() },
	"max_mpi_tasks_per_node":  func(p *site.Pool, v keys.Value) { p.MaxMPITasksPerNode = v.CountOrZero() },
	"max_mpi_tasks_per_block": func(p *site.Pool, v keys.Value) { p.MaxMPITasksPerBlock = v.CountOrZero() },
	"accelerators":            func(p *site.Pool, v keys.Value) { p.Accelerators = readAccelerators(v) },
	"affinity":                func(p *site.Pool, v keys.Value) { p.Affinity = keys.Parsed(v, parseAffinity) },
	"container":               func(p *site.Pool, v keys.Value) { p.Container = v.Text() },
	"container_runtime":       func(p *site.Pool, v keys.Value) { p.ContainerRuntime = v.OneOf(runtimes...) },
	"container_args":          func(p *site.Pool, v keys.Value) { p.ContainerArgs = v.CommandStart() },
}

var runtimes = []string{"apptainer", "singularity", "docker", "podman", "podman-hpc", "custom"}

// aliases are second names for keys, which a site file may use.
var aliases = map[string]string{"queue": "partition"}

// providersWith names the providers whose pools take a key.
func providersWith(key string) (names []string) {
	key = cmp.Or(aliases[key], key)
	for _, kind := range registry.All() {
		if key == "provider" || commonKeys[key] != nil || kind.Keys[key] != nil {
			names = append(names, kind.Name)
		}
	}
	return names
}

// otherWords are the names that schedulers and other runtimes have for sortie's keys.
var otherWords = map[string]string{
	"cores": "cpus", "ncpus": "cpus", "cores_per_node": "cpus", "cpus_per_node": "cpus", "cpus_per_task": "cpus",
	"memory": "mem", "mem_per_node": "mem", "ngpus": "gpus", "gpus_per_node": "gpus", "nodes_per_block": "nodes",
	"time": "walltime", "time_limit": "walltime", "max_idletime": "idle", "project": "account",
	"worker_init": "setup", "modules": "setup", "prologue": "setup", "environment": "env",
	"scheduler_options": "directives", "max_workers_per_node": "max_tasks_per_node", "retries": "lost_retries",
}

// suggestKey ends the message about an unknown key. If kind is nil, any provider's key may be suggested.
func suggestKey(unknown string, kind *provider.Kind) string {
	names := slices.AppendSeq([]string{"provider", "queue"}, maps.Keys(commonKeys))
	for _, each := range registry.All() {
		if kind == nil || kind == each {
			names = slices.AppendSeq(names, maps.Keys(each.Keys))
		}
	}
	slices.Sort(names)
	if ours := otherWords[strings.ReplaceAll(unknown, "-", "_")]; slices.Contains(names, ours) {
		return "; did you mean " + ours + "?"
	}
	return yamlfile.Suggest(unknown, names, "docs/reference/site-file.md lists the keys")
}

var noTime = lazy.Regexp(`^0+(\.0+)?[smh]?$`)

func parseTimeOrZero(text string) (time.Duration, error) {
	if noTime().MatchString(text) {
		return 0, nil
	}
	return keys.ParseTime(text)
}

func parseAffinity(text string) (string, error) {
	_, err := site.AffinityGroups(text)
	return text, err
}

// readAccelerators reads a count of devices, or a list of their ids.
func readAccelerators(v keys.Value) (ids []string) {
	if v.Value.Kind == yamlfile.List {
		return keys.Each(v, keys.Value.Word)
	}
	if strings.Contains(v.Value.Text, ",") {
		return strings.FieldsFunc(v.Text(), func(r rune) bool { return r == ',' || r == ' ' })
	}
	for id := range v.CountOrZero() {
		ids = append(ids, strconv.Itoa(id))
	}
	return ids
}
