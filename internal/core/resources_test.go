package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func using(uses task.Resources) task.Needs { return task.Needs{CPUs: 1, Uses: uses} }

func withResources(t *testing.T, counts task.Resources, cores ...int) *cluster {
	c := newCluster(t, cores...)
	c.Resources.Declare(counts)
	return c
}

func TestACountHoldsAcrossJobsAndWorkers(t *testing.T) {
	c := withResources(t, "vasp=3", 2, 2)
	c.submit(array(2, using("vasp=1")))
	second := c.submit(array(2, using("vasp=1")))
	plain := c.submit(array(1, cores(1)))
	c.expectStates(second, "running waiting")
	c.expectStates(plain, "running")
	c.expectWhy(c.Status.WhyTask(id(second, 1)),
		"it uses 1 vasp, but 0 of the cluster's 3 are free: job 1 holds 2 and job 2 holds 1", "would not help")
	c.finish(1, 0, task.Succeeded)
	c.expectStates(second, "running running")
}

func TestAnMPITaskHoldsOnceInTheClusterAndOnceOnEachNode(t *testing.T) {
	c := withResources(t, "vasp=2")
	c.joinSized("a", placement.Size{CPUs: 8, Resources: "fpga=1"})
	c.joinSized("b", placement.Size{CPUs: 8, Resources: "fpga=1"})
	c.joinSized("c", placement.Size{CPUs: 8})
	wide := c.submit(array(1, task.Needs{CPUs: 1, Ranks: 4, Nodes: 2, Uses: "fpga=1,vasp=1"}))
	c.expectStates(wide, "running")
	c.expectStates(c.submit(array(2, using("vasp=1"))), "running waiting")
	next := c.submit(array(1, using("fpga=1")))
	c.expectWhy(c.Status.WhyTask(id(next, 0)), "it uses 1 fpga, but too little of that is free on the nodes", "")
}

func TestANameThatIsDeclaredTwiceHasBothLimits(t *testing.T) {
	c := withResources(t, "db=3")
	c.joinSized("a", placement.Size{CPUs: 8, Resources: "db=1"})
	job := c.submit(array(4, using("db=1")))
	c.expectStates(job, "running waiting waiting waiting")
	c.join("b", 8)
	c.expectStates(job, "running running running waiting")
}

func TestATaskThatUsesMoreIsNotStarved(t *testing.T) {
	for _, small := range []task.Needs{using("vasp=1"), {CPUs: 2, Uses: "vasp=1"}} {
		for _, each := range []time.Duration{5 * time.Millisecond, 10 * time.Second} {
			c := withResources(t, "vasp=3", 8)
			c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) {
				return each + each*time.Duration(id.Ordinal%7)/10, task.Succeeded
			}
			c.submit(array(100_000, small))
			c.wait(5 * time.Second)
			large := c.submit(array(1, using("vasp=3")))
			c.wait(3*time.Second + 2*each)
			c.expectStartBy(id(large, 0), 8*time.Second+2*each)
			c.must(c.Validate())
		}
	}
}

func TestATaskThatWaitsForALicenceReservesNoCores(t *testing.T) {
	c := withResources(t, "vasp=1", 4)
	c.submit(array(1, using("vasp=1")))
	c.submit(array(1, task.Needs{CPUs: 3, Uses: "vasp=1"}))
	c.wait(time.Minute)
	c.expectStates(c.submit(array(3, cores(1))), "running running running")
}

func TestTheRemainderOfACountIsUsed(t *testing.T) {
	c := withResources(t, "vasp=4", 8)
	c.submit(array(2, using("vasp=3")))
	c.expectStates(c.submit(array(2, using("vasp=1"))), "running waiting")
}

func TestACountHoldsThroughACrashBeforeAWorkerIsBack(t *testing.T) {
	c := withResources(t, "vasp=1", 1)
	c.submit(array(1, using("vasp=1")))
	c.restart(len(c.journal))
	c.join("b", 1)
	later := c.submit(array(1, using("vasp=1")))
	c.expectStates(later, "waiting")
	c.rejoin("a")
	c.finish(1, 0, task.Succeeded)
	c.expectStates(later, "running")
}

func TestAStartWithResourcesWaitsForItsRecord(t *testing.T) {
	c := withResources(t, "vasp=1", 1)
	c.submit(array(1, cores(1)))
	c.submit(array(1, using("vasp=1")))
	a := c.worker("a")
	c.end(a, a.parts[0], task.Succeeded)
	c.Attempts.Report(a.id, a.reports[0])
	c.Place()
	effects := c.Effects()
	if last := effects.Promises[len(effects.Promises)-1]; len(effects.Orders) > 0 || last.Order.Start == nil {
		t.Fatalf("the orders are %+v, and the promises %+v", effects.Orders, effects.Promises)
	}
}

func TestALowerCountStopsShortTasksThatShareASlot(t *testing.T) {
	c := withResources(t, "db=4", 4)
	c.lasting(5 * time.Millisecond)
	job := c.submit(array(100_000, using("db=1")))
	c.wait(time.Second)
	if !c.NeedsFastTicks() {
		t.Fatal("nothing is sent ahead")
	}
	c.Resources.Declare("db=1")
	c.wait(time.Second)
	if running := c.Status.Job(job).Counts.Running; running != 1 {
		t.Fatalf("%d tasks run", running)
	}
}

func TestWhatIsNotDeclaredIsRefused(t *testing.T) {
	c := withResources(t, "vasp=3", 1)
	c.joinSized("b", placement.Size{CPUs: 1, Resources: "fpga=2"})
	c.kill("b")
	for uses, want := range map[task.Resources]string{
		"vsap=1":   "there is no resource vsap; did you mean vasp?",
		"matlab=2": "(the cluster has fpga, vasp); declare it when the cluster starts, as in --resource matlab=2",
		"vasp=4":   "it uses 4 vasp, and the cluster has 3",
		"fpga=3":   "no node has more than 2",
	} {
		sub := array(1, using(uses))
		sub.Client = "refused"
		_, err := c.Jobs.Submit(sub)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", uses, err, want)
		}
	}
	job := c.submit(array(1, using("fpga=2")))
	c.expectStuck(job, "no worker has 2 fpga", "--uses")
	c.must(c.Jobs.Update(job, api.Update{Change: task.Change{Uses: "fpga=0,vasp=1"}}))
	c.expectStates(job, "running")
}

func TestLicencesLimitTheBlocksOfAllPools(t *testing.T) {
	small := func(p *site.Pool) { p.CPUs, p.MaxBlocks = 1, 50 }
	y := newSiteCluster(t, pool("a", small), pool("b", small))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: 20 * time.Second} }
	y.Resources.Declare("vasp=3")
	y.submit(array(2, task.Needs{CPUs: 1, Uses: "vasp=1", Pool: "b"}))
	last := y.submit(array(100, task.Needs{CPUs: 1, Uses: "vasp=1", Pool: "a"}))
	y.expectCalls(5*time.Minute, "+b +b +a")
	y.expectWhy(y.Status.WhyJob(last), "0 of the cluster's 3 are free", "")
}

func TestNoBlockIsRequestedForWhatIsReserved(t *testing.T) {
	y := newSiteCluster(t, pool("cpu", func(p *site.Pool) { p.CPUs, p.MaxBlocks = 1, 50 }))
	y.Resources.Declare("vasp=3")
	y.submit(array(1, using("vasp=1")))
	y.expectCalls(10*time.Second, "+cpu")
	y.submit(array(1, using("vasp=3")))
	behind := y.submit(array(100, using("vasp=1")))
	y.expectCalls(5*time.Minute, "")
	y.expectWhy(y.Status.WhyJob(behind), "3 are reserved for a task of job 2", "")
}

func TestAPoolsCountIsForEachNode(t *testing.T) {
	y := newSiteCluster(t, pool("plain", nil), pool("fpga", func(p *site.Pool) { p.Resources = "fpga=2" }))
	job := y.submit(array(5, using("fpga=1")))
	y.expectCalls(time.Minute, "+fpga +fpga +fpga")
	y.expectCounts(job, task.Counts{Running: 5})
}

func TestAWaitingTaskKeepsItsLicence(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 2})
	n.Resources.Declare("vasp=1")
	outer := n.submit(array(1, using("vasp=1")))
	inner := n.inside(id(outer, 0), array(1, using("vasp=1")))
	n.pass(10)
	n.expectStuck(inner, "deadlock: a task waits for job 2, which uses 1 vasp", "--uses")
	n.SetFixed(true)
	n.pass(15)
	n.expectStates(inner, "failed")
}

func TestAReservationDoesNotHoldBackAnInnerTask(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 1})
	n.Resources.Declare("vasp=2")
	outer := n.submit(array(1, using("vasp=1")))
	n.submit(array(1, using("vasp=2")))
	n.pass(5)
	n.expectStates(n.inside(id(outer, 0), array(1, using("vasp=1"))), "running")
}

func TestATaskThatUsesLessIsNotStarvedByAStreamOfOthers(t *testing.T) {
	c := withResources(t, "vasp=3", 8)
	c.lasting(10 * time.Second)
	c.submit(array(2, using("vasp=3")))
	small := c.submit(array(1, using("vasp=1")))
	for range 20 {
		c.submit(array(1, using("vasp=3")))
		c.wait(5 * time.Second)
	}
	c.expectStartBy(id(small, 0), 41*time.Second)
}

// The licences are reserved while the block is in its scheduler's queue, or the block would find none free.
func TestATaskThatNeedsANewBlockGetsItsLicences(t *testing.T) {
	y := newSiteCluster(t, pool("a", nil), pool("b", nil))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: 20 * time.Second} }
	y.Resources.Declare("vasp=2")
	y.lasting(10 * time.Second)
	y.submit(array(1000, task.Needs{CPUs: 1, Uses: "vasp=1", Pool: "a"}))
	y.expectCalls(time.Minute, "+a")
	urgent := array(1, task.Needs{CPUs: 1, Uses: "vasp=1", Pool: "b"})
	urgent.Job.Priority = 1
	job := y.submit(urgent)
	y.expectCalls(2*time.Minute, "+b -2")
	y.expectStates(job, "done")
}
