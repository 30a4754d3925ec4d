package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func brief(p *site.Pool) { p.MaxBlocks, p.Walltime = 1, 5*time.Minute }

func TestOneSuccessorIsQueuedAndAnInterruptedTaskRunsAgain(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.lasting(3 * time.Minute)
	y.submit(array(2, cores(4)))
	y.expectCalls(3*time.Minute, "+p")
	y.expectCalls(time.Minute, "+p>1")
	y.outage(time.Second)
	y.expectCalls(5*time.Minute, "-1 -2")
	y.expectStates(1, "done done")
}

func TestAnIdleBlockMakesWayForItsSuccessor(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { brief(p); p.Idle = time.Hour }))
	y.lasting(210 * time.Second)
	y.submit(array(2, timed(4*time.Minute)))
	y.expectCalls(220*time.Second, "+p +p>1 -1")
	y.expectStates(1, "done running")
	if reason := y.Status.Blocks()[0].Reason; !strings.Contains(reason, "made way for a new block") {
		t.Fatalf("the reason is %q", reason)
	}
}

func TestATaskThatOutlastsAWholeBlockFails(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.submit(array(1, cores(4)))
	y.expectCalls(6*time.Minute, "+p +p>1 -1 -2")
	y.expectStates(1, "failed")
}

func TestNearlyAWholeBlockIsNotAWholeOne(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.lasting(15*time.Second, 290*time.Second)
	y.submit(array(1, cores(4)))
	y.submit(array(1, cores(4)))
	y.run(11 * time.Minute)
	y.expectStates(2, "done")
}

func TestAnOutageIsNoEvidenceAgainstATask(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.lasting(time.Minute)
	y.submit(array(1, cores(4)))
	y.run(5 * time.Second)
	y.outage(time.Hour)
	y.run(2 * time.Minute)
	y.expectStates(1, "done")
}

func TestAnInterruptedTaskMovesToALongerPool(t *testing.T) {
	y := newSiteCluster(t, pool("short", brief), pool("long", nil))
	y.lasting(6 * time.Minute)
	y.submit(array(1, cores(4)))
	y.expectCalls(12*time.Minute, "+short +short>1 -1 +long -2 -3")
	y.expectStates(1, "done")
}

func TestATaskThatCheckpointsSpansBlocks(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	step := task.Step{Checkpoint: task.Checkpoint{Signal: 10, Before: 30 * time.Second}}
	y.submit(then(&task.Submission{Job: &task.Job{}}, step, 1, task.Needs{CPUs: 4, MinTime: time.Minute}))
	y.expectCalls(10*time.Minute, "+p +p>1 -1 +p>2 -2")
	y.expectStates(1, "running")
}

func TestPreemptionCostsNothingUnlessATaskMustRunOnce(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.fateOf = func(e *supply.ActiveBlock) fate {
		return fate{preempt: time.Duration(max(7-int(e.ID), 0)) * time.Second}
	}
	y.lasting(time.Minute)
	once := array(1, cores(1))
	once.Steps[0].LostRetries = 0
	y.submit(once)
	y.submit(array(1, cores(1)))
	y.run(3 * time.Minute)
	y.expectStates(1, "failed")
	y.expectStates(2, "done")
}

func TestOneSlowStartRulesNoTaskOut(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{startUp: time.Duration(e.ID%2) * 2 * time.Minute} }
	y.lasting(time.Minute)
	y.SetFixed(true)
	y.submit(array(1, timed(4*time.Minute)))
	y.expectCalls(5*time.Minute, "+p -1 +p -2")
	y.expectStates(1, "done")
}

func TestThreeSlowStartsRuleATaskOut(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{startUp: 2 * time.Minute} }
	y.submit(array(1, timed(4*time.Minute)))
	y.expectCalls(20*time.Minute, "+p -1 +p -2 +p -3")
	y.expectReason(id(1, 0), "no node has 4m0s of walltime after its start-up")
}

func TestAPoolSaysWhetherItsInterruptedTasksRunAgain(t *testing.T) {
	for _, c := range []struct {
		failInterrupted, own bool
		want                 string
	}{{true, false, "failed"}, {false, false, "done"}, {true, true, "done"}} {
		once := pool("p", func(p *site.Pool) { p.LostRetries, p.FailInterrupted = new(0), c.failInterrupted })
		y := newSiteCluster(t, once)
		y.fateOf = func(e *supply.ActiveBlock) fate { return fate{preempt: time.Duration(e.ID%2) * 10 * time.Second} }
		y.lasting(time.Minute)
		work := array(1, cores(1))
		work.Steps[0].OwnLostRetries = c.own
		y.submit(work)
		y.run(3 * time.Minute)
		y.expectStates(1, c.want)
	}
}

func TestATaskThatItsCheckpointSignalKillsFailsTheThirdTime(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.unhandled = true
	step := task.Step{Checkpoint: task.Checkpoint{Signal: 10, Before: 30 * time.Second}}
	y.submit(then(&task.Submission{Job: &task.Job{}}, step, 1, task.Needs{CPUs: 4, MinTime: time.Minute}))
	y.run(10 * time.Minute)
	notices := y.Status.Job(1).Notices
	if len(notices) != 1 || !strings.Contains(notices[0], "starts again, after attempt 2") {
		t.Fatalf("the notices are %q", notices)
	}
	y.run(time.Hour)
	y.expectStates(1, "failed")
	if tries := y.Status.Task(id(1, 0)).Tries; tries != 3 {
		t.Fatalf("it had %d attempts", tries)
	}
}

func TestWorkSpansManyWalltimesWithNoRetries(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.lasting(3 * time.Minute) // so each block ends one task, and cuts the next off
	y.submit(array(7, cores(4)))
	y.run(40 * time.Minute)
	y.expectCounts(1, task.Counts{Done: 7})
	if len(y.grants) < 7 || y.Status.Usage().Pools[0].Reason != "" {
		t.Fatalf("after %d blocks, the pool is %+v", len(y.grants), y.Status.Usage().Pools[0])
	}
}

func TestThoseWhoWaitForASuccessorAreToldWhatItWaitsFor(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.lasting(190 * time.Second)
	y.submit(array(1, cores(4)))
	y.submit(then(&task.Submission{Job: &task.Job{}}, task.Step{}, 1, task.Needs{CPUs: 4, MinTime: 4 * time.Minute}))
	y.lasting(time.Hour)
	y.submit(array(1, cores(4)))
	y.run(4 * time.Minute)
	y.expectStuck(2, "block 2 of pool p is queued", "the block takes over when block 1 has ended")
}
