package core_test

import (
	"runtime"
	"testing"
	"time"
)

func TestMemoryLevelsOffWhenJobsAreForgotten(t *testing.T) {
	const rounds, tasks = 10, 10_000
	c := newCluster(t, 16, 16)
	c.lasting(time.Second)
	var heaps []int64
	for range rounds {
		job := c.submit(array(tasks, cores(1)))
		for !c.View.Over(job) {
			c.wait(time.Minute)
		}
		c.must(c.Jobs.Forget(job))
		c.settle()
		c.journal, c.transcript = nil, nil // these belong to the test, and must not count
		clear(c.started)
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		heaps = append(heaps, int64(stats.HeapAlloc))
	}
	if growth := heaps[rounds-1] - heaps[1]; growth > 2*rounds*tasks {
		t.Errorf("after each round, the heap has %v bytes", heaps)
	}
	if workers := len(c.Status.Workers()); workers != 2 {
		t.Errorf("%d workers are left", workers)
	}
}
