package core_test

import (
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
)

// stallPool has the blocks of pool p stalled for some time.
func stallPool(y *siteCluster, stalled time.Duration) {
	y.fateOf = func(e *supply.ActiveBlock) fate {
		if e.Pool.Name == "p" {
			return fate{stalled: stalled}
		}
		return fate{}
	}
}

func TestAStalledBlockStaysQueuedUntilItStarts(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	stallPool(y, 2*time.Hour)
	y.submit(array(1, cores(1)))
	y.expectCalls(time.Hour, "+p")
	y.expectReason(id(1, 0), "block 1 of pool p is queued as Slurm job 1: PartitionNodeLimit")
	y.expectCalls(time.Hour+time.Minute, "")
	y.expectStates(1, "running")
}

func TestARunOutlastsABriefStall(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	stallPool(y, 4*time.Minute)
	y.SetFixed(true)
	y.submit(array(1, cores(1)))
	y.expectCalls(5*time.Minute, "+p")
	y.expectStates(1, "running")
}

func TestEachRunGivesUpAfterItsOwnStallTimeout(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.StallTimeout = 10 * time.Minute }))
	stallPool(y, 100*time.Hour)
	y.SetFixed(true)
	y.submit(array(1, cores(1)))
	y.expectCalls(9*time.Minute, "+p")
	y.submit(array(1, cores(1)))
	y.expectCalls(9*time.Minute, "")
	y.expectStates(1, "failed")
	y.expectReason(id(1, 0), "within the pool's stall_timeout: "+
		"block 1 of pool p is queued as Slurm job 1: PartitionNodeLimit")
	y.expectStates(2, "waiting")
	y.expectCalls(2*time.Minute, "-1")
	y.expectStates(2, "failed")
}

func TestAnotherPoolStandsInForAStalledOne(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil), pool("spare", func(p *site.Pool) { p.MaxBlocks = 1 }))
	stallPool(y, 100*time.Hour)
	y.SetFixed(true)
	y.submit(array(2, cores(4)))
	y.expectCalls(50*time.Second, "+p +p")
	y.expectCalls(20*time.Minute, "+spare")
	y.expectStates(1, "running waiting")
}

func TestARunGivesUpWhenAStalledBlockHoldsTheBudget(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil), pool("spare", nil))
	y.reload(func(s *site.Site) { s.BudgetNodeHours = 1.5 })
	stallPool(y, 100*time.Hour)
	y.SetFixed(true)
	y.submit(array(1, cores(4)))
	y.expectCalls(6*time.Minute, "+p -1")
	y.expectStates(1, "failed")
	y.expectReason(id(1, 0), "a block of pool spare takes 1 node-hours, and budget_node_hours has 0.5 left")
}

func stallFirstBlock(y *siteCluster) {
	y.fateOf = func(e *supply.ActiveBlock) fate {
		if e.ID == 1 {
			return fate{stalled: 100 * time.Hour}
		}
		return fate{}
	}
}

func TestOneHeldBlockDoesNotStopItsPool(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	stallFirstBlock(y)
	y.submit(array(2, cores(4)))
	y.expectCalls(5*time.Minute, "+p +p +p -1")
	y.expectStates(1, "running running")
}

func TestResumeReplacesAStalledBlock(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	stallFirstBlock(y)
	y.submit(array(1, cores(4)))
	y.expectCalls(time.Hour, "+p")
	y.must(y.Supply.Resume("p"))
	y.expectCalls(time.Minute, "-1 +p")
	y.expectStates(1, "running")
}
