package core_test

import (
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestThreeBrokenBlocksPauseThePoolUntilItIsResumed(t *testing.T) {
	for name, resume := range map[string]func(*siteCluster){
		"resume": func(y *siteCluster) { y.must(y.Supply.Resume("p")) },
		"reload": func(y *siteCluster) { y.reload(func(*site.Site) {}) },
	} {
		t.Run(name, func(t *testing.T) {
			y := newSiteCluster(t, pool("p", nil))
			y.fateOf = func(e *supply.ActiveBlock) fate { return fate{broken: e.ID <= 3} }
			y.submit(array(1, cores(1)))
			y.expectCalls(4*time.Second, "+p +p")
			y.expectCalls(5*time.Minute, "+p")
			y.expectReason(id(1, 0), "its log ends: setup: not found")
			resume(y)
			y.expectCalls(5*time.Second, "+p")
			y.expectStates(1, "running")
		})
	}
}

func TestARunEndsWithItsPoolsReason(t *testing.T) {
	fates := map[string]fate{"Invalid account": {refusal: "Invalid account"}, "it can never start": {hopeless: true}}
	for reason, f := range fates {
		y := newSiteCluster(t, pool("p", nil))
		y.fateOf = func(*supply.ActiveBlock) fate { return f }
		y.SetFixed(true)
		y.submit(array(1, cores(1)))
		y.run(time.Minute)
		y.expectStates(1, "failed")
		y.expectReason(id(1, 0), reason)
	}
}

func TestBlocksThatEndedInAnOutageAreNoFailures(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{broken: e.ID <= 3, startUp: 5 * time.Second} }
	y.submit(array(3, cores(4)))
	y.expectCalls(2*time.Second, "+p +p +p")
	y.outage(time.Minute)
	y.expectCalls(time.Minute, "+p +p +p")
	y.expectStates(1, "running running running")
}

func TestALimitOnQueuedJobsIsWaitedOut(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.fateOf = func(e *supply.ActiveBlock) fate {
		if e.ID <= 6 {
			return fate{refusal: "QOSMaxSubmitJobPerUserLimit", passing: true}
		}
		return fate{}
	}
	y.SetFixed(true)
	y.submit(array(1, cores(1)))
	y.expectCalls(time.Minute, "+p +p +p +p +p +p")
	y.expectCalls(time.Minute, "+p")
	y.expectStates(1, "running")
}

func TestBlocksThatCannotTakeTheirTaskAreNotAskedForEver(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes, p.MaxBlocks = 2, 1 }))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{missing: 1} }
	y.submit(array(1, ranks(8)))
	y.expectCalls(20*time.Minute, "+p -1 +p -2 +p -3")
	y.expectReason(id(1, 0), "it could not take the tasks that it was for")
}

func TestWorkersThatDieAtOncePauseThePool(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MinBlocks = 1 }))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{preempt: 2 * time.Second} }
	y.expectCalls(5*time.Minute, "+p +p +p")
}

func TestADeadHostDoesNotPauseItsPool(t *testing.T) {
	y := newSiteCluster(t, sshPool("dead", "live"))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{hopeless: e.Host == "dead"} }
	y.lasting(time.Minute)
	y.SetFixed(true)
	for job := range task.JobID(2) {
		y.submit(array(2, cores(4)))
		y.run(3 * time.Minute)
		y.expectStates(job+1, "done done")
	}
}

func TestATaskThatNeedsADeadHostSaysSo(t *testing.T) {
	y := newSiteCluster(t, sshPool("dead", "live"))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{broken: e.Host == "dead"} }
	y.SetFixed(true)
	y.submit(array(1, ranks(8)))
	y.run(time.Minute)
	y.expectStates(1, "failed")
	y.expectReason(id(1, 0), "the hosts of pool hosts that could run it are down")
}

func TestASetupThatHangsIsRemarkedOnAndGivenUp(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.StartTimeout = 10 * time.Minute }))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{startUp: time.Hour} }
	y.submit(array(1, cores(1)))
	y.expectCalls(5*time.Minute, "+p")
	y.expectReason(id(1, 0), "it has run for over 4m with no worker")
	y.outage(20 * time.Minute)
	y.expectCalls(9*time.Minute, "")
	y.expectCalls(30*time.Minute, "-1 +p -2 +p -3")
	y.expectReason(id(1, 0), "no worker joined within its pool's start_timeout of 10m0s; "+
		"its log ends: waiting for a licence")
}
