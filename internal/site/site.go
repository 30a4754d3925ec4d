// Package site describes where blocks come from. A site file lists pools, each a recipe for blocks.
// The package sitefile reads such files. A pool is kept in the journal with its blocks, as JSON,
// so a field's tag never changes.
package site

import (
	"cmp"
	"slices"
	"time"
)

// Site is a site file, with every default filled in.
type Site struct {
	// Interface or Address is how workers reach the server. With neither, they try every address.
	Interface string
	Address   string
	// BudgetNodeHours is 0 for no limit.
	BudgetNodeHours float64
	Pools           []Pool // in the order of the file, which is the order of preference
}

// The providers.
const (
	Slurm      = "slurm"
	PBS        = "pbs" // PBS Pro and OpenPBS
	Torque     = "torque"
	Kubernetes = "kubernetes"
	SSH        = "ssh"
	Local      = "local"
)

// Pool is a recipe for blocks.
type Pool struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`

	Nodes int `json:"nodes"` // in each block
	// CPUs, Mem and GPUs are asked for on each node. With 0, nothing is asked, and the size is
	// learnt from the first worker.
	CPUs      int   `json:"cpus,omitempty"`
	Mem       int64 `json:"mem,omitempty"`
	GPUs      int   `json:"gpus,omitempty"`
	Exclusive bool  `json:"exclusive,omitempty"`
	// CPUsAreLeast says that CPUs is only what the scheduler is told, and that the worker takes the whole node.
	CPUsAreLeast bool `json:"cpus_are_least,omitempty"`
	// HasGPUs is set when the nodes are known to have some, by GPUs or by a directive or the like.
	HasGPUs bool `json:"has_gpus,omitempty"`
	// Walltime is 0 for none, which only ssh, local and Kubernetes pools may have.
	Walltime time.Duration `json:"walltime,omitempty"`

	MinBlocks int           `json:"min_blocks,omitempty"`
	MaxBlocks int           `json:"max_blocks"` // for ssh, at most one for each host
	Idle      time.Duration `json:"idle"`
	// Poll is the longest pause between two queries, and CommandTimeout the longest that one may take.
	Poll           time.Duration `json:"poll"`
	CommandTimeout time.Duration `json:"command_timeout"`
	// StartTimeout is how long a block may run before its first worker joins, or 0 for no limit.
	StartTimeout time.Duration `json:"start_timeout,omitempty"`
	// StallTimeout is read through [Pool.StallLimit].
	StallTimeout time.Duration `json:"stall_timeout,omitempty"`

	// LostRetries holds for the tasks that do not state their own. With FailInterrupted, those
	// do not run again after a walltime, a pre-emption or any other orderly end of their worker.
	LostRetries     *int              `json:"lost_retries,omitempty"`
	FailInterrupted bool              `json:"fail_interrupted,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`

	Setup string   `json:"setup,omitempty"` // shell text
	Env   []string `json:"env,omitempty"`   // K=V
	// Binary is the path of sortie on the nodes, where the server's own will not do.
	Binary string `json:"binary,omitempty"`

	Batch
	Hosts []string `json:"hosts,omitempty"` // for ssh: each is a block
	Pod   Pod      `json:"pod,omitzero"`

	Placing
}

// Batch is the part of a pool that Slurm, PBS and Torque use.
type Batch struct {
	Partition  string `json:"partition,omitempty"` // PBS's queue
	Account    string `json:"account,omitempty"`
	QOS        string `json:"qos,omitempty"`
	Constraint string `json:"constraint,omitempty"`
	Clusters   string `json:"clusters,omitempty"`
	Gres       string `json:"gres,omitempty"`
	Select     string `json:"select,omitempty"` // more of a PBS chunk, as in system=polaris:ngpus=4
	// Directives are the user's own, one line each, without the #SBATCH or #PBS. They come last.
	Directives []string `json:"directives,omitempty"`
	// Omit names generated directives to leave out, such as mem, exclusive or place.
	Omit []string `json:"omit,omitempty"`
	// Launcher is shell text to put before the worker's command so that it runs once on each node.
	// $SORTIE_NODES is their count, and $SORTIE_HOSTFILE lists them. When it is empty, the provider
	// uses its own, and gives that LauncherArgs, which is shell text too.
	Launcher     string `json:"launcher,omitempty"`
	LauncherArgs string `json:"launcher_args,omitempty"`
}

// Pod is the part of a pool that Kubernetes uses. The pool's CPUs, Mem and GPUs are the limits.
type Pod struct {
	Image     string `json:"image,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Context   string `json:"context,omitempty"`
	Prefix    string `json:"prefix,omitempty"` // of the pod's name
	// Requests and Limits are Kubernetes quantities by resource name, over those from the pool's size.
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
	// MaxTasksPerNode caps the tasks on a node, which then split its cores. 0 is no cap, here and below.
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

// Shared reports whether the pool's nodes see the submitter's files. Where they do not, tasks
// start from the worker's own environment, directory and Python.
func (p *Pool) Shared() bool { return p.Provider != Kubernetes && p.Provider != SSH }

// Queued reports whether the pool's blocks wait in a batch queue, where one can be told to follow another.
func (p *Pool) Queued() bool { return p.Provider == Slurm || p.Provider == PBS || p.Provider == Torque }

// StallLimit is how long a run or an executor waits for a block that its scheduler says it cannot start.
func (p *Pool) StallLimit() time.Duration { return cmp.Or(p.StallTimeout, 5*time.Minute) }

// PreparesNodes reports whether tasks may find programs and directories that the server's host lacks.
func (s *Site) PreparesNodes() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool {
		return p.Setup != "" || p.Python != "" || p.Env != nil || p.Container != "" || !p.Shared()
	})
}
