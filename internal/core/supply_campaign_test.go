package core_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitetest"
	"github.com/sortie-hpc/sortie/internal/task"
)

// TestCampaigns runs feasible tasks on a scheduler that queues, refuses, breaks and pre-empts blocks,
// through outages of the server.
func TestCampaigns(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := newCampaign(t, seed)
			for second := 0; len(c.times) < campaignJobs || !c.over(); second++ {
				if second > 4*3600 {
					t.Fatalf("it does not end: %+v\n%+v", c.Status.Jobs(), c.Status.Blocks())
				}
				c.disturb()
				c.run(time.Second)
				c.checkLimits()
			}
			c.checkEnd()
		})
	}
}

const campaignJobs = 5

type campaign struct {
	*siteCluster
	random *rand.Rand
	times  []time.Duration // how long the tasks of each job take
	failed map[string]bool // pools that have had their one failure
}

func newCampaign(t *testing.T, seed uint64) *campaign {
	c := &campaign{random: rand.New(rand.NewPCG(seed, 0)), failed: map[string]bool{}}
	vary := func(p *site.Pool) {
		p.Nodes, p.MaxBlocks, p.CPUs = 1+c.random.IntN(2), 1+c.random.IntN(4), 4*c.random.IntN(2)
		p.Walltime, p.Idle, p.MaxTasksPerNode = 2*time.Minute+c.upTo(120), c.upTo(30), c.random.IntN(3)
		if p.Name == "gpu" {
			p.GPUs, p.HasGPUs = 2, true
		}
		if c.oneIn(4) {
			p.Provider = sitetest.Kubernetes
		}
	}
	pools := []site.Pool{pool("gpu", vary), pool("cpu", vary)}
	if c.oneIn(4) {
		pools = append(pools, sshPool("a", "b", "dead"))
	}
	c.siteCluster = newSiteCluster(t, pools...)
	if c.oneIn(3) {
		c.reload(func(s *site.Site) { s.BudgetNodeHours = 0.2 + c.random.Float64()/2 })
	}
	c.fateOf = c.draw
	c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) { return c.times[id.Job-1], task.Succeeded }
	return c
}

func (c *campaign) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *campaign) upTo(seconds int) time.Duration {
	return time.Duration(c.random.IntN(seconds+1)) * time.Second
}

func (c *campaign) draw(e *supply.ActiveBlock) fate {
	f := fate{queue: c.upTo(40), startUp: c.upTo(10)}
	switch {
	case e.Host == "dead":
		f.broken = true
	case c.oneIn(10):
		f.refusal, f.passing = "too many jobs", true
	case c.oneIn(5) && !c.failed[e.Pool.Name]:
		c.failed[e.Pool.Name] = true
		f.broken = c.oneIn(2)
		if !f.broken {
			f.refusal = "no"
		}
	case c.oneIn(5):
		f.preempt = 15*time.Second + c.upTo(90)
	}
	return f
}

func (c *campaign) disturb() {
	if c.oneIn(200) {
		c.outage(c.upTo(15))
	}
	if len(c.times) == campaignJobs || !c.oneIn(40) {
		return
	}
	took := time.Second + c.upTo(70)
	wide, gpu := ranks(4*c.site.Pools[1].Nodes), task.Needs{CPUs: 1, GPUs: task.WholeGPU}
	needs := []task.Needs{cores(1), cores(4), ranks(3), wide, gpu}[c.random.IntN(5)]
	if c.oneIn(2) {
		needs.Time = took + c.upTo(20)
	}
	sub := array(1+c.random.IntN(8), needs)
	if len(c.times) > 0 && c.oneIn(3) {
		after(sub, task.JobID(len(c.times)))
	}
	c.times = append(c.times, took)
	c.submit(sub)
}

// over is true when no block is left, and every job has ended or is out of budget.
func (c *campaign) over() bool {
	if c.Supply.HasActiveBlocks() {
		return false
	}
	broke := false
	for _, view := range c.Status.Jobs() {
		broke = broke || strings.Contains(view.Reason, "budget_node_hours")
	}
	for job := range task.JobID(len(c.times)) {
		if !broke && c.Status.Job(job+1).Counts.Ended() < c.View.Size(job+1) {
			return false
		}
	}
	return true
}

func (c *campaign) checkLimits() {
	if budget := c.site.BudgetNodeHours; budget > 0 && c.billed() > budget {
		c.t.Fatalf("%g node-hours are billed, of a budget of %g", c.billed(), budget)
	}
	running, followed := map[string]int{}, map[supply.BlockID]bool{}
	for _, g := range c.grants {
		if g.ended != 0 {
			continue
		}
		if g.started != 0 {
			running[g.Pool.Name]++
		}
		if running[g.Pool.Name] > g.Pool.MaxBlocks || (g.After != 0 && followed[g.After]) {
			c.t.Fatalf("block %d is one too many: %+v", g.ID, c.Status.Blocks())
		}
		followed[g.After] = true
	}
}

func (c *campaign) checkEnd() {
	tasks := 0
	for _, view := range c.Status.Jobs() {
		tasks += c.View.Size(view.ID)
		if view.Counts.Ended() != view.Counts.Done {
			c.t.Fatalf("job %d has %+v", view.ID, view.Counts)
		}
	}
	if slices.ContainsFunc(c.grants, func(g *grant) bool { return g.ended == 0 }) {
		c.t.Fatal("the scheduler has a block that the server has forgotten")
	}
	blocks := 0
	for _, g := range c.grants {
		if g.Host != "dead" {
			blocks++
		}
	}
	if blocks > 3*tasks+10 {
		c.t.Fatalf("%d tasks took %d blocks: %q", tasks, blocks, c.calls)
	}
	paid := 0.0
	for _, usage := range c.Status.Usage().Pools {
		paid += usage.Paid
		if usage.Used > usage.Paid+0.01 {
			c.t.Fatalf("more is used than paid: %+v", usage)
		}
	}
	if billed := c.billed(); paid < billed-1e-9 {
		c.t.Fatalf("%g node-hours are counted, but %g were billed", paid, billed)
	}
	c.transcript = nil
	c.expect()
	restored := core.New(explain.Describe)
	c.must(restored.Restore(c.Snapshot()))
	if !slices.Equal(restored.Snapshot(), c.Snapshot()) {
		c.t.Fatal("a restored snapshot differs from the live state")
	}
}
