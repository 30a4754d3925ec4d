package scaling_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply/scaling"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// capacity is a pool of one-node blocks with 4 cores, which may request up to 3 blocks.
func capacity(name string, change func(*scaling.Capacity)) *scaling.Capacity {
	pool := &site.Pool{Name: name, Nodes: 1, CPUs: 4, Walltime: time.Hour}
	c := &scaling.Capacity{Pool: &scaling.Pool{Pool: pool}, Room: 3, Affordable: 100}
	if change != nil {
		change(c)
	}
	return c
}

func waiting(count int, pools ...string) scaling.Demand {
	return scaling.Demand{Needs: task.Needs{CPUs: 1}, Count: count, Pools: pools}
}

// summary writes a request as +POOL, +POOL@HOST or +POOL>BLOCK, an unneeded block as -BLOCK, and a limit as !POOL.
func summary(plan scaling.Plan) string {
	var words []string
	for _, r := range plan.Requests {
		word := strings.TrimSuffix("+"+r.Pool+"@"+r.Host, "@")
		words = append(words, strings.TrimSuffix(fmt.Sprint(word, ">", r.After), ">0"))
	}
	for _, id := range plan.Unneeded {
		words = append(words, fmt.Sprint("-", id))
	}
	for _, name := range plan.AtLimit {
		words = append(words, "!"+name)
	}
	return strings.Join(words, " ")
}

func TestAPlanForOnePool(t *testing.T) {
	type pool = scaling.Capacity
	later := scaling.Demand{Needs: task.Needs{CPUs: 1}, Count: 1, Pools: []string{"p"}, Later: true}
	hosts := func(c *pool) {
		c.Hosts = []string{"a", "b"}
		c.Free = c.Hosts
	}
	for name, c := range map[string]struct {
		pool   func(*pool)
		demand scaling.Demand
		want   string
	}{
		"enough blocks for the tasks": {nil, waiting(5, "p"), "+p +p"},
		"no more than max_blocks":     {nil, waiting(1_000_000, "p"), "+p +p +p !p"},
		"no more than the budget":     {func(c *pool) { c.Affordable = 1 }, waiting(9, "p"), "+p"},
		"min_blocks with no work":     {func(c *pool) { c.Lacking = 2 }, waiting(0, "p"), "+p +p"},
		"pending blocks come first":   {func(c *pool) { c.Pending = []uint32{7} }, waiting(5, "p"), "+p"},
		"the newest pending block goes": {
			func(c *pool) { c.Pending = []uint32{7, 8} }, waiting(4, "p"), "-8",
		},
		"a stalled block meets no demand": {func(c *pool) { c.Stalled = []uint32{7} }, waiting(1, "p"), "+p"},
		"a stalled block goes with no work": {
			func(c *pool) { c.Stalled = []uint32{7} }, waiting(0, "p"), "-7",
		},
		"one block shows an unknown size": {func(c *pool) { c.CPUs = 0 }, waiting(1000, "p"), "+p"},
		"a learnt size counts": {
			func(c *pool) { c.Learnt = map[string]placement.Size{"": {CPUs: 64}} }, waiting(65, "p"), "+p +p",
		},
		"running work gets a successor":    {func(c *pool) { c.Ending = []uint32{7} }, later, "+p>7"},
		"running work gets no other block": {nil, later, ""},
		"every free ssh host is asked":     {hosts, waiting(1, "p"), "+p@a +p@b"},
	} {
		outlook := scaling.Outlook{Pools: []*pool{capacity("p", c.pool)}, Demand: []scaling.Demand{c.demand}}
		if got := summary(scaling.Decide(outlook)); got != c.want {
			t.Errorf("%s: the plan is %q, want %q", name, got, c.want)
		}
	}
}

func TestPoolsAreUsedInOrderButPendingBlocksFirst(t *testing.T) {
	spare := capacity("spare", func(c *scaling.Capacity) { c.Pending = []uint32{7} })
	for count, want := range map[int]string{4: "", 5: "+p", 17: "+p +p +p +spare !p"} {
		plan := scaling.Decide(scaling.Outlook{
			Pools:  []*scaling.Capacity{capacity("p", nil), spare},
			Demand: []scaling.Demand{waiting(count, "p", "spare")},
		})
		if got := summary(plan); got != want {
			t.Errorf("for %d tasks the plan is %q, want %q", count, got, want)
		}
	}
}

func TestAnObstacleSaysWhyAPoolDoesNotSuit(t *testing.T) {
	cpu := capacity("cpu", nil).Pool
	gpu := capacity("gpu", func(c *scaling.Capacity) { c.GPUs, c.HasGPUs = 2, true }).Pool
	for _, c := range []struct {
		pool  *scaling.Pool
		needs task.Needs
		want  string
	}{
		{cpu, task.Needs{CPUs: 4}, ""},
		{gpu, task.Needs{CPUs: 1, Pool: "gpu"}, ""},
		{cpu, task.Needs{CPUs: 5}, "no node has 5 cores"},
		{cpu, task.Needs{CPUs: 1, Time: 2 * time.Hour}, "of walltime after its start-up"},
		{cpu, task.Needs{CPUs: 1, Ranks: 5}, "a block's nodes together hold only 4"},
		{cpu, task.Needs{CPUs: 1, GPUs: task.WholeGPU}, "it has no GPUs"},
		{cpu, task.Needs{CPUs: 1, Pool: "gpu"}, "names another pool"},
		{gpu, task.Needs{CPUs: 1}, "it has GPUs"},
	} {
		got := scaling.Obstacle(c.pool, []*scaling.Pool{cpu, gpu}, c.needs)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s in pool %s: got %q, want %q", c.needs, c.pool.Name, got, c.want)
		}
	}
}
