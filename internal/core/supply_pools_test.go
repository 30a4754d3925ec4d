package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestOnlyTasksThatWantGPUsStartAGPUBlock(t *testing.T) {
	y := newSiteCluster(t, pool("gpu", func(p *site.Pool) { p.GPUs, p.HasGPUs = 2, true }), pool("cpu", nil))
	y.submit(array(100, cores(1)))
	y.expectCalls(time.Minute, "+cpu +cpu +cpu +cpu")
	y.submit(array(3, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	y.expectCalls(time.Minute, "+gpu +gpu")
}

func TestLongTasksGoToTheLongPool(t *testing.T) {
	y := newSiteCluster(t, pool("short", nil), pool("long", func(p *site.Pool) { p.Walltime = 5 * time.Hour }))
	y.submit(array(1, timed(2*time.Hour)))
	y.submit(array(1, timed(time.Minute)))
	y.submit(array(1, timed(6*time.Hour)))
	y.expectCalls(time.Minute, "+long +short")
	y.expectReason(id(3, 0), "in pool long, no node has 6h0m0s of walltime")
}

func TestAHugeClassHidesNoOther(t *testing.T) {
	y := newSiteCluster(t, pool("a", func(p *site.Pool) { p.MaxBlocks = 1 }), pool("b", nil))
	y.submit(array(600_000, task.Needs{CPUs: 1, Pool: "a"}))
	y.submit(array(1, task.Needs{CPUs: 1, Pool: "b"}))
	y.expectCalls(2*time.Second, "+a +b")
}

func TestOneBlockTellsThePoolsSize(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.CPUs = 0 }))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: 20 * time.Second, size: placement.Size{CPUs: 8}} }
	y.submit(array(24, cores(1)))
	y.expectCalls(15*time.Second, "+p")
	y.expectCalls(time.Minute, "+p +p")
}

func TestOneSmallNodeRulesNoTaskOut(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.CPUs = 0 }))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{size: placement.Size{CPUs: []int{8, 2, 8}[e.ID-1]}} }
	y.lasting(time.Second)
	y.SetFixed(true)
	for _, n := range []int{1, 1, 8} {
		y.submit(array(1, cores(n)))
		y.run(time.Minute)
	}
	y.expectStates(3, "done")
}

func TestAnMPITaskStaysInOneBlock(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes = 2 }))
	y.submit(array(3, ranks(5)))
	y.submit(array(1, ranks(9)))
	y.expectCalls(time.Minute, "+p +p +p")
	y.expectStates(1, "running running running")
	y.expectReason(id(2, 0), "a block's nodes together hold only 8")
}

func TestMaxTasksPerNodeCountsInTheTrialPlacement(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MaxTasksPerNode = 2 }))
	y.submit(array(5, cores(1)))
	y.expectCalls(5*time.Second, "+p +p +p")
	if got := len(y.workers[0].parts[0].Share.Cores); got != 2 {
		t.Fatalf("a task has %d cores, want 2", got)
	}
}

func TestEachIdleBlockGoesOnItsOwn(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.lasting(time.Minute, time.Second)
	y.submit(array(1, cores(4)))
	y.submit(array(1, cores(4)))
	y.expectCalls(11*time.Second, "+p +p")
	y.expectCalls(5*time.Second, "-2")
	y.expectCalls(time.Minute, "-1")
}

func TestFiftyIdleBlocksGoTogetherButForMinBlocks(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MinBlocks, p.MaxBlocks = 1, 51 }))
	y.lasting(10 * time.Second)
	y.submit(array(51, cores(4)))
	y.expectCalls(20*time.Second, "+p"+strings.Repeat(" +p", 50))
	y.run(5 * time.Second)
	if len(y.calls) != 50 || len(y.workers) != 1 {
		t.Fatalf("the scheduler got %q, and %d workers are left", y.calls, len(y.workers))
	}
}

func TestAChainHoldsOneBlock(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Idle = 0 }))
	y.lasting(7 * time.Second)
	last := y.submit(array(1, cores(4)))
	for range 9 {
		last = y.submit(after(array(1, cores(4)), last))
	}
	y.expectCalls(2*time.Minute, "+p -1")
	y.expectStates(last, "done")
}

func TestAWorkerThatAwaitsItsWelcomeIsNotReplaced(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: time.Hour} }
	y.submit(array(1, cores(4)))
	y.expectCalls(time.Second, "+p")
	identity := protocol.Identity{Token: "a", Tag: "tag1", Size: placement.Size{CPUs: 4}}
	_, err := y.Workers.Join(&protocol.Hello{Identity: identity})
	y.must(err)
	y.expectCalls(3*time.Second, "")
}

func TestQueuedBlocksGoWithTheirWork(t *testing.T) {
	y := newSiteCluster(t, pool("p", nil))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: time.Hour} }
	job := y.submit(array(2, cores(4)))
	y.expectCalls(time.Minute, "+p +p")
	y.expectReason(id(job, 0), "block 1 of pool p is queued as Slurm job 1: Priority")
	y.must(y.Jobs.Cancel(job, api.Cancel{}))
	y.expectCalls(5*time.Second, "-1 -2")
}

func TestALoweredLimitTakesEffect(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MaxBlocks, p.Walltime = 3, time.Minute }))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{queue: time.Duration(e.ID/3) * time.Hour} }
	y.lasting(20 * time.Second)
	y.submit(array(100, cores(4)))
	y.expectCalls(5*time.Second, "+p +p +p")
	y.reload(func(s *site.Site) { s.Pools[0].MaxBlocks = 1 })
	y.expectCalls(50*time.Second, "-3 +p>2")
}

func TestBlocksAreAdoptedAfterARestart(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Pod.Limits = map[string]string{} }))
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{queue: time.Duration(e.ID-1) * time.Minute} }
	y.submit(array(2, cores(4)))
	y.expectCalls(5*time.Second, "+p +p")
	y.outage(10 * time.Second)
	y.expectCalls(time.Minute, "")
	y.expectStates(1, "running running")
}

func TestAnSSHPoolStartsOnlyTheHostsThatSuit(t *testing.T) {
	y := newSiteCluster(t, sshPool("a", "b", "c"))
	y.reload(func(s *site.Site) { s.Pools[0].MaxBlocks = 1 })
	y.fateOf = func(e *supply.ActiveBlock) fate { return fate{size: placement.Size{GPUs: strings.Count(e.Host, "c")}} }
	y.lasting(time.Second)
	y.submit(array(1, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	y.expectCalls(time.Minute, "+a -1 +b -2 +c -3")
	y.submit(array(1, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	y.expectCalls(time.Minute, "+c -4")
}

func TestExcludedHostsAreLeftOutOfLaterBlocks(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes, p.CPUs = 2, 1 }))
	y.behave = func(_ task.ID, host string) (time.Duration, task.Cause) {
		if host == "b1n1" {
			return time.Second, task.Exited
		}
		return time.Minute, task.Succeeded
	}
	y.reload(func(s *site.Site) { s.Pools[0].MaxBlocks = 1 })
	y.submit(array(20, cores(1)))
	y.expectCalls(20*time.Second, "+p")
	y.reload(func(s *site.Site) { s.Pools[0].MaxBlocks = 2 })
	y.expectCalls(time.Second, "+p")
	if got := strings.Join(y.grants[1].Exclude, " "); got != "b1n1" {
		t.Fatalf("block 2 excludes %q", got)
	}
	y.close(y.grants[0], "CANCELLED")
	if got := y.Status.Notices(); len(got) != 1 || !strings.Contains(got[0], "leave out b1n1") {
		t.Fatalf("with its worker gone, the notices are %q", got)
	}
	y.must(y.Supply.Resume(""))
	if y.Status.Notices() != nil {
		t.Fatalf("after a resume, the notices are %q", y.Status.Notices())
	}
}

func TestABlockGoesFirstToTheTasksThatItWasFor(t *testing.T) {
	for _, wanted := range []task.Needs{{CPUs: 1, GPUs: task.WholeGPU}, {CPUs: 1, Pool: "gpu"}} {
		gpu := pool("gpu", func(p *site.Pool) { p.GPUs, p.HasGPUs = 2, true })
		y := newSiteCluster(t, gpu, pool("cpu", func(p *site.Pool) { p.MaxBlocks = 1 }))
		y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: 10 * time.Second} }
		urgent := array(100, cores(1))
		urgent.Job.Priority = 1
		y.submit(urgent)
		y.submit(array(2, wanted))
		y.expectCalls(time.Minute, "+cpu +gpu")
		y.expectStates(2, "running running")
	}
}

func TestOtherTasksDoNotKeepAGPUBlock(t *testing.T) {
	gpu := pool("gpu", func(p *site.Pool) { p.GPUs, p.HasGPUs = 2, true })
	y := newSiteCluster(t, gpu, pool("cpu", func(p *site.Pool) { p.MaxBlocks = 1 }))
	y.lasting(10 * time.Second)
	y.submit(array(1000, cores(1)))
	y.submit(array(1, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	y.expectCalls(time.Minute, "+cpu +gpu -2")
}

func TestAWideTaskHasTheFirstPickOfANewBlock(t *testing.T) {
	for missing, want := range []string{"running waiting", "waiting running"} {
		y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes, p.MaxBlocks = 2, 1 }))
		y.fateOf = func(*supply.ActiveBlock) fate { return fate{missing: missing} }
		work := then(&task.Submission{Job: &task.Job{}}, task.Step{Name: "wide"}, 1, task.Needs{CPUs: 1, Ranks: 8})
		job := y.submit(then(work, task.Step{Name: "narrow"}, 1, task.Needs{CPUs: 1}))
		y.run(10 * time.Second)
		y.expectStates(job, want)
	}
}
