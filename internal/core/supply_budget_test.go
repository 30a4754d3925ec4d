package core_test

import (
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
)

func TestTheBudgetIsChargedAheadAndRefundedAcrossARestart(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.reload(func(s *site.Site) { s.BudgetNodeHours = 2.1 })
	y.lasting(10 * time.Minute)
	y.submit(array(3, cores(4)))
	y.expectCalls(25*time.Minute, "+p +p -2 -1")
	y.outage(time.Minute)
	y.submit(array(4, cores(4)))
	y.expectCalls(time.Hour, "+p -3")
	y.submit(array(1, cores(4)))
	y.expectCalls(time.Minute, "")
	y.expectReason(id(3, 0), "takes 1 node-hours, and budget_node_hours has 0.92")
}

func TestALoweredBudgetCancelsQueuedBlocks(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: time.Hour} }
	y.submit(array(2, cores(4)))
	y.expectCalls(time.Second, "+p +p")
	y.reload(func(s *site.Site) { s.BudgetNodeHours = 1 })
	y.expectCalls(time.Minute, "-2")
}

func TestTheBudgetEndsBlocksThatHaveNoWalltime(t *testing.T) {
	y := newSiteCluster(t, sshPool("a", "b"))
	y.reload(func(s *site.Site) { s.BudgetNodeHours = 0.1 })
	y.submit(array(2, cores(4)))
	y.run(10 * time.Minute)
	if billed := y.billed(); billed > 0.1 || billed < 0.09 || len(y.workers) > 0 {
		t.Fatalf("%g node-hours were billed, and %d workers are left", billed, len(y.workers))
	}
	y.expectReason(id(1, 0), "budget_node_hours")
}

func TestABlockThatNeverRanCostsNothing(t *testing.T) {
	for _, outage := range []time.Duration{0, 20 * time.Minute} {
		y := newSiteCluster(t, pool("p", nil))
		y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: time.Hour} }
		y.submit(array(1, cores(1)))
		y.run(time.Minute)
		if outage > 0 {
			y.outage(outage)
		}
		y.wait(10 * time.Second)
		y.close(y.grants[0], "CANCELLED")
		if paid := y.Status.Usage().Pools[0].Paid; paid != 0 {
			t.Errorf("after an outage of %s, %g node-hours were paid", outage, paid)
		}
	}
}
