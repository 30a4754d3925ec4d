package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestStepLimitInAnAllocationFailsOnlyWhatNeedsAStep(t *testing.T) {
	c := newCluster(t, 2, 2)
	c.SetFixed(true)
	c.behave = func(task.ID, string) (time.Duration, task.Cause) { return time.Millisecond, task.OutOfSteps }
	job := c.submit(array(40, ranks(2)))
	c.wait(time.Second)
	c.expectCounts(job, task.Counts{Failed: 40})
	if len(c.transcript) != 2 {
		t.Fatalf("only the first two may try, not %q", c.transcript)
	}
	y := siteCluster{cluster: c}
	y.expectReason(id(job, 0), "step limit")
	y.expectReason(id(job, 39), "--mpi pmi or --mpi openmpi")

	c.lasting(time.Millisecond)
	byPMI := array(1, ranks(4))
	byPMI.Steps[0].Launcher = task.PMI
	for _, sub := range []*task.Submission{byPMI, array(4, cores(1))} {
		job := c.submit(sub)
		c.wait(time.Second)
		c.expectCounts(job, task.Counts{Done: c.View.Size(job)})
	}
}

func TestStepLimitReplacesTheBlockAtNoCost(t *testing.T) {
	for _, maxBlocks := range []int{1, 2} {
		y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes, p.MaxBlocks, p.Idle = 2, maxBlocks, time.Hour }))
		y.behave = func(_ task.ID, host string) (time.Duration, task.Cause) {
			if host[:2] == "b1" {
				return time.Second, task.OutOfSteps
			}
			return time.Second, task.Succeeded
		}
		sub := array(1, ranks(2))
		sub.Steps[0].LostRetries = 0
		job := y.submit(sub)
		y.expectCalls(2*time.Second, "+p")

		restored := core.New(explain.Describe)
		y.must(restored.Restore(y.Snapshot()))
		restored.SetFixed(true)
		another := array(1, ranks(2))
		another.Client = "another"
		if _, err := restored.Jobs.Submit(another); err == nil || !strings.Contains(err.Error(), "step limit") {
			t.Fatalf("a snapshot forgets the limit: %v", err)
		}
		y.outage(time.Second)
		y.expectCalls(20*time.Second, map[int]string{1: "-1 +p", 2: "+p -1"}[maxBlocks])
		y.expectStates(job, "done")
		if tries := y.Status.Task(id(job, 0)).Tries; tries != 2 {
			t.Fatalf("it took %d attempts, though the block's other node was known to be out of steps too", tries)
		}
	}
}

func TestPoolWhoseBlocksAllowNoStepIsPaused(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MaxBlocks = 1 }))
	y.behave = func(task.ID, string) (time.Duration, task.Cause) { return time.Second, task.OutOfSteps }
	job := y.submit(array(1, ranks(2)))
	y.expectCalls(2*time.Minute, "+p -1 +p -2 +p -3")
	y.expectReason(id(job, 0), "step limit")
}

func TestMPICapsCountInRealAndTrialPlacement(t *testing.T) {
	for name, limit := range map[string]func(*site.Pool){
		"node":  func(p *site.Pool) { p.MaxMPITasksPerNode = 1 },
		"block": func(p *site.Pool) { p.MaxMPITasksPerBlock = 2 },
	} {
		t.Run(name, func(t *testing.T) {
			y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.Nodes = 2; limit(p) }))
			y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: 10 * time.Second} }
			job := y.submit(array(6, ranks(1)))
			y.expectCalls(5*time.Second, "+p +p +p")
			more := y.submit(array(6, ranks(1)))
			y.expectCalls(20*time.Second, "+p")
			plain := y.submit(array(24, cores(1)))
			y.expectCounts(job, task.Counts{Running: 6})
			y.expectCounts(more, task.Counts{Running: 2, Waiting: 4})
			y.expectCounts(plain, task.Counts{Running: 23, Waiting: 1}) // a core is kept for the next MPI task
		})
	}
}
