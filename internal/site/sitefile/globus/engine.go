package globus

import (
	"strings"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
)

const (
	computeEngine = "GlobusComputeEngine"
	mpiEngine     = "GlobusMPIEngine"
	legacyEngine  = "HighThroughputEngine"

	ourScaling = "sortie decides when to scale, between min_blocks and max_blocks"
)

var bareNumber = lazy.Regexp(`^\d+(\.\d*)?$`)

// engine translates the engine's section, and reports whether there is a pool to check.
func (t *translator) engine(s *section) bool {
	if !s.readKind(computeEngine, computeEngine, mpiEngine, legacyEngine, "ThreadPoolEngine", "ProcessPoolEngine") {
		return false
	}
	s.ignore("it is for Globus Compute's own processes", "label", "allowed_serializers")
	if strings.HasSuffix(s.kind, "PoolEngine") {
		t.set("provider", s.Entry, "local")
		s.copy("max_workers", "max_tasks_per_node")
		s.ignore("it is for Python's own pool", "thread_name_prefix", "max_tasks_per_child")
		return true
	}
	if !t.provider(s.child("provider"), s.kind) {
		return false
	}
	t.address(s)
	t.idle(s)
	t.workers(s)
	t.container(s)
	s.convert("max_retries_on_system_failure", "lost_retries", "0", strings.TrimSpace)
	if _, stated := s.text("max_retries_on_system_failure", ""); stated == "" {
		t.set("rerun_interrupted", s.Entry, "true") // by default, tasks must not fail whenever a block ends
	}
	s.ignore("tasks start in the submitter's directory, or in their --cwd", "working_dir", "run_in_sandbox")
	s.ignore("sortie sends work ahead by how long tasks take", "prefetch_capacity")
	s.ignore("a task's --time or --min-time keeps it off a block that ends too soon", "drain_period")
	s.ignore("sortie always encrypts", "encrypted")
	s.ignore("sortie pauses a pool whose blocks keep failing", "block_error_handler")
	s.ignore("the server picks its own port, within $SORTIE_SERVER_PORTS if that is set",
		"worker_port", "worker_ports", "worker_port_range", "interchange_port_range")
	s.ignore("it is for Globus Compute's own processes", "heartbeat_period", "heartbeat_threshold", "poll_period",
		"address_probe_timeout", "loopback_address", "worker_debug", "worker_logdir_root", "launch_cmd",
		"interchange_launch_cmd", "storage_access", "manager_selector", "remote_monitoring_radio", "executor",
		"scheduler_mode", "worker_mode", "cold_routing_interval", "suppress_failure", "passthrough",
		"run_dir", "endpoint_id")
	return true
}

func (t *translator) workers(s *section) {
	for _, key := range []string{"max_workers", "max_workers_per_node"} { // the newer spelling wins
		s.convert(key, "max_tasks_per_node", "", strings.NewReplacer(".inf", "0").Replace)
	}
	s.ignore("give the tasks --cpus", "cores_per_worker")
	s.ignore("give the tasks --mem", "mem_per_worker")
	s.copy("available_accelerators", "accelerators")
	s.copy("cpu_affinity", "affinity")
	if s.kind != mpiEngine {
		return
	}
	s.ignore(asManyAsFit, "max_workers_per_block")
	switch entry, launcher := s.text("mpi_launcher", ""); launcher {
	case "":
	case "srun":
		t.set("mpi", entry, launcher)
	case "mpiexec", "aprun":
		t.Note(entry.Line, "mpi_launcher has no effect: sortie picks how ranks start")
	default:
		t.Refuse(entry.Line, "mpi_launcher cannot be %q; use mpiexec, srun or aprun", launcher)
	}
}

const asManyAsFit = "a block runs as many MPI tasks as fit; --max-running sets a limit"

func (t *translator) container(s *section) {
	s.copy("container_type", "container_runtime")
	_, inPod := t.pool.Find("image")
	if inPod {
		s.ignore("tasks run in the provider's image", "container_image")
	} else {
		s.copy("container_image", "container")
	}
	s.copy("container_uri", "container")
	s.copy("container_cmd_options", "container_args")
	if uri, found := s.take("container_uri"); found && inPod {
		t.Refuse(uri.Line, "container_uri cannot be used in a pod; name the container as the provider's image")
	}
}

// idle finds max_idletime in either of its places: the old strategy mapping, or job_status_kwargs.
func (t *translator) idle(engine *section) {
	otherwise := "120"
	if engine.kind == legacyEngine {
		otherwise = "60"
	}
	if strategy, _ := engine.take("strategy"); strategy.Value.Kind == yamlfile.Mapping {
		s := t.section(strategy)
		s.ignore(ourScaling, "type", "interval")
		s.convert("max_idletime", "idle", "60", seconds)
		otherwise = ""
	} else {
		engine.ignore(ourScaling, "strategy")
	}
	s := engine.child("job_status_kwargs")
	s.ignore(ourScaling, "strategy", "strategy_period")
	s.convert("max_idletime", "idle", otherwise, seconds)
}

func seconds(text string) string {
	if bareNumber().MatchString(text) {
		return strings.TrimSuffix(text, ".0") + "s"
	}
	return text
}

// maxInterfaceName is the most that Linux keeps, and where Parsl cuts a longer name.
const maxInterfaceName = 15

func (t *translator) address(engine *section) {
	entry, found := engine.take("address")
	if !found {
		return
	}
	if entry.Value.Kind != yamlfile.Mapping {
		put(t.site, "address", entry, entry.Value)
		return
	}
	s := t.section(entry)
	switch {
	case !s.readKind("", "address_by_interface", "address_by_hostname", "address_by_route", "address_by_query"):
	case s.kind == "address_by_interface":
		ifname, name := s.text("ifname", "")
		if name == "" {
			t.Refuse(entry.Line, "address_by_interface has no ifname; name the interface, as in ifname: ib0")
		} else if !strings.ContainsAny(name, "{<$ ") { // a placeholder stays whole, so that its message can quote it
			name = name[:min(len(name), maxInterfaceName)]
		}
		put(t.site, "interface", ifname, scalar(name))
	default:
		s.take("timeout")
		t.Note(entry.Line,
			"%s has no effect: nothing is looked up, and workers try every address of the server", s.kind)
	}
}
