// Package site describes where blocks come from. A [Site] lists pools, and each [Pool] is a recipe for blocks.
// The package sitefile reads them from a site file.
//
// A pool is kept in the journal with its blocks, under the tags of its fields, so a tag must never change.
package site

import (
	"cmp"
	"slices"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Site is a site file, with every default filled in.
type Site struct {
	// Interface or Address says how workers reach the server. With neither, workers try all of its addresses.
	Interface string
	Address   string
	// BudgetNodeHours is 0 for no limit.
	BudgetNodeHours float64
	Resources       task.Resources // counted for the whole cluster
	Pools           []Pool         // in the order of the file, which is the order of preference
}

// Pool is a recipe for blocks.
type Pool struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`

	Nodes int `json:"nodes"` // in each block
	// CPUs, Mem and GPUs are requested on each node. With 0, nothing is requested, and the node's size is
	// learned from the first worker.
	CPUs      int   `json:"cpus,omitempty"`
	Mem       int64 `json:"mem,omitempty"`
	GPUs      int   `json:"gpus,omitempty"`
	Exclusive bool  `json:"exclusive,omitempty"`
	// CPUsAreLeast says that CPUs is only what the scheduler is told. The worker takes the whole node.
	CPUsAreLeast bool `json:"cpus_are_least,omitempty"`
	// HasGPUs says that the nodes are known to have GPUs, from the key gpus, a directive or the like.
	HasGPUs bool `json:"has_gpus,omitempty"`
	// Walltime is 0 for no limit. A pool whose blocks wait in a batch queue must have a limit.
	Walltime time.Duration `json:"walltime,omitempty"`

	MinBlocks int           `json:"min_blocks,omitempty"`
	MaxBlocks int           `json:"max_blocks"` // with Hosts, at most one for each host
	Idle      time.Duration `json:"idle"`
	// Poll is the longest pause between two queries. CommandTimeout limits each call to the scheduler.
	Poll           time.Duration `json:"poll"`
	CommandTimeout time.Duration `json:"command_timeout"`
	// StartTimeout is how long a block may run before its first worker joins, or 0 for no limit.
	StartTimeout time.Duration `json:"start_timeout,omitempty"`
	// StallTimeout is read through [Pool.StallLimit].
	StallTimeout time.Duration `json:"stall_timeout,omitempty"`

	// LostRetries applies to the tasks that do not state their own. With FailInterrupted, those tasks
	// do not run again after a walltime, a preemption or any other orderly end of their worker.
	LostRetries     *int              `json:"lost_retries,omitempty"`
	FailInterrupted bool              `json:"fail_interrupted,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	// Resources are counted for each node.
	Resources task.Resources `json:"resources,omitempty"`

	Setup string   `json:"setup,omitempty"` // shell text
	Env   []string `json:"env,omitempty"`   // K=V
	// SharedFiles is read through [Pool.Shared].
	SharedFiles *bool `json:"shared_files,omitempty"`
	// Binary is the path of sortie on the nodes, if the server's own binary cannot be used there.
	Binary string `json:"binary,omitempty"`

	Batch
	Hosts []string `json:"hosts,omitempty"` // a fixed list of hosts, each of which is one block
	Pod   Pod      `json:"pod,omitzero"`
	// Options holds, by name, the values of the keys that belong to one scheduler. The schedulers of the
	// first journal format have fields in Batch and Pod instead, which keep their shape on disk.
	Options map[string]string `json:"options,omitempty"`

	Placing
}

// Batch is the part of a pool that batch schedulers use.
type Batch struct {
	Partition  string `json:"partition,omitempty"` // PBS's queue
	Account    string `json:"account,omitempty"`
	QOS        string `json:"qos,omitempty"`
	Constraint string `json:"constraint,omitempty"`
	Clusters   string `json:"clusters,omitempty"`
	Gres       string `json:"gres,omitempty"`
	Select     string `json:"select,omitempty"` // more of a PBS chunk, as in system=polaris:ngpus=4
	// Directives are the user's own lines, without #SBATCH or #PBS. They follow the generated directives.
	Directives []string `json:"directives,omitempty"`
	// Omit names generated directives to leave out, such as mem, exclusive or place.
	Omit []string `json:"omit,omitempty"`
	// Launcher is shell text that goes before the worker's command, and must run that command once on each
	// node. $SORTIE_NODES is the count of nodes, and $SORTIE_HOSTFILE lists them. If Launcher is empty, the
	// provider uses its own launcher, and passes it LauncherArgs, which is shell text too.
	Launcher     string `json:"launcher,omitempty"`
	LauncherArgs string `json:"launcher_args,omitempty"`
}

// Pod is the part of a pool that Kubernetes uses. The pool's CPUs, Mem and GPUs are the limits.
type Pod struct {
	Image     string `json:"image,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Context   string `json:"context,omitempty"`
	Prefix    string `json:"prefix,omitempty"` // of the pod's name
	// Requests and Limits are Kubernetes quantities by resource name. They win over the pool's size.
	Requests       map[string]string `json:"requests,omitempty"`
	Limits         map[string]string `json:"limits,omitempty"`
	Volumes        []Volume          `json:"volumes,omitempty"`
	PullSecret     string            `json:"pull_secret,omitempty"`
	ServiceAccount string            `json:"service_account,omitempty"`
	NodeSelector   map[string]string `json:"node_selector,omitempty"`
	Annotations    map[string]string `json:"annotations,omitempty"`
	User           *int64            `json:"user,omitempty"`
	Group          *int64            `json:"group,omitempty"`
	NonRoot        bool              `json:"non_root,omitempty"`
}

// Volume is a persistent volume claim, and where it is mounted.
type Volume struct {
	Claim string `json:"claim"`
	Path  string `json:"path"`
}

// Placing is how tasks are to be started on a pool's nodes.
type Placing struct {
	// MaxTasksPerNode limits the tasks on a node, which then share out its cores. For all three, 0 is no limit.
	MaxTasksPerNode     int `json:"max_tasks_per_node,omitempty"`
	MaxMPITasksPerNode  int `json:"max_mpi_tasks_per_node,omitempty"`
	MaxMPITasksPerBlock int `json:"max_mpi_tasks_per_block,omitempty"`

	// Python runs the pool's calls, in its container if it has one. It is a path, or a name on PATH.
	Python string `json:"python,omitempty"`

	MPI              string   `json:"mpi,omitempty"`
	MPIArgs          string   `json:"mpi_args,omitempty"`
	Accelerators     []string `json:"accelerators,omitempty"`
	Affinity         string   `json:"affinity,omitempty"`
	Container        string   `json:"container,omitempty"`
	ContainerRuntime string   `json:"container_runtime,omitempty"`
	ContainerArgs    string   `json:"container_args,omitempty"`
}

// StallLimit is how long a run or an executor waits for a block that its scheduler says it cannot start.
func (p *Pool) StallLimit() time.Duration { return cmp.Or(p.StallTimeout, 5*time.Minute) }

// ResourcesWith gives the counts of the whole cluster. A count from a flag replaces the site's. The site may be nil.
func (s *Site) ResourcesWith(flags task.Resources) task.Resources {
	if s == nil {
		return flags
	}
	return s.Resources.With(flags)
}

// PreparesNodes reports whether tasks may find programs and directories that the server's host lacks.
func (s *Site) PreparesNodes() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool {
		return p.Setup != "" || p.Python != "" || p.Env != nil || p.Container != "" || !p.Shared()
	})
}
