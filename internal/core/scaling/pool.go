// Package scaling decides which blocks to request and which are no longer needed, by rehearsal:
// it runs the real placement on imaginary workers from each pool. Start with [Rehearse]. It does no I/O.
package scaling

import (
	"cmp"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// startUp is how much of a walltime is taken to be lost to tasks, until blocks have shown how much is.
const startUp = 5 * time.Second

// GuessLife is how long the workers of a pool's first block may be hoped to have.
func GuessLife(p *site.Pool) time.Duration { return p.Walltime - startUp }

// Pool is a site's pool, with what its blocks have taught.
type Pool struct {
	*site.Pool
	// Learnt holds the size of each host of an ssh pool, and under "" that of any other pool's nodes.
	Learnt map[string]placement.Size
	// Life is how long a block's workers may be hoped to have, or 0 if that is not known.
	Life time.Duration
}

// Shelf reports whether the pool is a fixed list of hosts, which are rehearsed as if they were one block.
func (p *Pool) Shelf() bool { return len(p.Hosts) > 0 }

func (p *Pool) hosts() []string {
	if p.Shelf() {
		return p.Hosts
	}
	return make([]string, p.Nodes)
}

// sized reports whether it is known how many cores a block has.
func (p *Pool) sized() bool {
	_, learnt := p.Learnt[""]
	return !p.Shelf() && (learnt || (p.CPUs > 0 && !p.CPUsAreLeast))
}

func (p *Pool) hasGPUs() bool {
	for _, size := range p.Learnt {
		if size.GPUs > 0 {
			return true
		}
	}
	return p.HasGPUs && len(p.Learnt) == 0
}

// Confine puts a pool's rules on one of its workers, real or imaginary.
func Confine(size *placement.Size, p *site.Pool) {
	size.Pool, size.MaxTasks, size.GPUEach = p.Name, p.MaxTasksPerNode, len(p.Accelerators) > 0
	size.MaxMPITasks, size.MaxGroupMPITasks = p.MaxMPITasksPerNode, p.MaxMPITasksPerBlock
	if size.MaxTasks == 0 && !size.GPUEach {
		size.MaxTasks = p.Seats()
	}
}

// imagine returns a worker of a new block, at time 0. What is not known about it is taken to suit hope.
func (p *Pool) imagine(host string, hope task.Needs) placement.Size {
	size, learnt := p.Learnt[host]
	if !learnt {
		size = p.guess(hope)
	}
	Confine(&size, p.Pool)
	if size.Topology, size.End = (placement.Topology{}), 0; p.Walltime > 0 {
		size.End = task.Instant(max(cmp.Or(p.Life, GuessLife(p.Pool)), 1))
	}
	return size
}

// suits reports whether a host of a shelf could hold a task, or one of its ranks.
func (p *Pool) suits(host string, needs task.Needs) bool {
	needs.Ranks, needs.Nodes, needs.RanksPerNode = min(needs.Ranks, 1), 0, 0
	ledger := placement.NewLedger()
	ledger.Add(1, p.imagine(host, needs))
	return ledger.Obstacle(needs) == ""
}

func (p *Pool) guess(hope task.Needs) placement.Size {
	size := placement.Size{CPUs: p.CPUs, Mem: cmp.Or(p.Mem, math.MaxInt64/2), GPUs: cmp.Or(len(p.Accelerators), p.GPUs), Labels: map[string]string{}}
	if p.CPUs == 0 || p.CPUsAreLeast {
		size.CPUs = max(p.CPUs, hope.Width())
	}
	if size.GPUs == 0 && hope.GPUs > 0 {
		size.GPUs = hope.Processes() * int((hope.GPUs+task.WholeGPU-1)/task.WholeGPU)
	}
	for label := range strings.SplitSeq(hope.Labels, ",") {
		if key, value, _ := strings.Cut(label, "="); key == "arch" || (key == "gpu" && (p.HasGPUs || size.GPUs > 0)) { // a worker finds these by itself
			size.Labels[key] = value
		}
	}
	maps.Copy(size.Labels, p.Labels)
	return size
}

// Obstacle says why a task cannot start a block of one of a site's pools. It is empty if it can.
func Obstacle(p *Pool, all []*Pool, needs task.Needs) string {
	// Beside a pool that asks for GPUs, one whose nodes merely turn out to have some is plain.
	plain, withGPUs := false, false
	for _, other := range all {
		plain, withGPUs = plain || !other.hasGPUs() || (p.HasGPUs && !other.HasGPUs), withGPUs || other.hasGPUs()
	}
	switch named := needs.Pool == p.Name; {
	case named:
	case needs.Pool != "":
		return "the task names another pool"
	case needs.GPUs == 0 && p.hasGPUs() && plain:
		return "it has GPUs, so only a task that wants one or names the pool starts it"
	case needs.GPUs > 0 && !p.hasGPUs() && withGPUs:
		return "it has no GPUs"
	}
	stage := newStage()
	stage.add(p, needs)
	return strings.NewReplacer("no worker has", "no node has", " left (", " of walltime after its start-up (", "all workers", "a block's nodes").
		Replace(stage.Obstacle(needs))
}
