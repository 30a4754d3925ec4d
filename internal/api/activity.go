package api

import (
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
)

// Dashboard says where the server's page is: on the loopback of its host.
type Dashboard struct {
	Host  string `json:"host"`
	Port  int    `json:"port"`
	Token string `json:"token"`
}

// Report says where the node-hours went, from the start of the cluster's first worker until To.
type Report struct {
	Dir     string      `json:"dir"`
	Version string      `json:"version"`
	From    time.Time   `json:"from"`
	To      time.Time   `json:"to"`
	Total   Split       `json:"total"`
	Pools   []PoolCosts `json:"pools"`
	Steps   []StepCosts `json:"steps"` // only the costliest steps
	Advice  []Advice    `json:"advice"`
}

// Split divides node-hours. Paid is the sum of the others.
type Split struct {
	Paid     float64 `json:"paid_node_hours"`
	Used     float64 `json:"used_node_hours"`      // by tasks, each with its cores' share of a node
	StartUp  float64 `json:"start_up_node_hours"`  // before a node's worker joined
	Gaps     float64 `json:"gaps_node_hours"`      // free cores, until the node's last task ended
	IdleTail float64 `json:"idle_tail_node_hours"` // after the node's last task ended
}

// Add adds the parts of another split.
func (s *Split) Add(other Split) {
	s.Used += other.Used
	s.StartUp += other.StartUp
	s.Gaps += other.Gaps
	s.IdleTail += other.IdleTail
	s.Paid = s.Used + s.StartUp + s.Gaps + s.IdleTail
}

// PoolCosts is the split of one pool. With no name, it is the split of the workers that are in no block.
type PoolCosts struct {
	Pool   string `json:"pool"`
	Blocks int    `json:"blocks"`
	Split
}

// StepCosts sums up the attempts of one step of a job.
type StepCosts struct {
	Job       task.JobID `json:"job"`
	Step      int        `json:"step"`
	Name      string     `json:"name"`
	Others    int        `json:"others"` // how many small steps with the same needs are summed with this one
	Attempts  int        `json:"attempts"`
	NodeHours float64    `json:"node_hours"`
	Failed    float64    `json:"failed_node_hours"`
	CutOff    float64    `json:"cut_off_node_hours"`

	// These are means over the attempts, except that Mem is the largest reservation.
	Seconds float64 `json:"seconds"`
	Ranks   float64 `json:"ranks"`
	Cores   float64 `json:"cores"`
	GPUs    float64 `json:"gpus"`
	Mem     int64   `json:"mem"`
	// Measured counts the attempts that were done or canceled. BusyCores and PeakMem are what those attempts really
	// used.
	Measured  int     `json:"measured"`
	BusyCores float64 `json:"busy_cores"`
	PeakMem   int64   `json:"peak_mem"`
}

// Advice is a finding in a report's figures. NodeHours is roughly how many node-hours the finding concerns.
type Advice struct {
	Finding   string  `json:"finding"`
	Remedy    string  `json:"remedy"`
	NodeHours float64 `json:"node_hours"`
}
