package core_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/task"
)

// staggered gives narrow tasks lengths that never let all the cores be free at once by luck.
func staggered(unit time.Duration) func(task.ID, string) (time.Duration, task.Cause) {
	return func(id task.ID, _ string) (time.Duration, task.Cause) {
		return unit + unit*time.Duration(id.Ordinal%7)/11, task.Succeeded
	}
}

func TestWideTaskIsNotStarvedByOlderNarrowOnes(t *testing.T) {
	for name, unit := range map[string]time.Duration{"long": time.Second, "sent ahead": 2 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 4, 4)
			c.behave = staggered(unit)
			c.submit(array(100_000, cores(1)))
			c.wait(time.Second)
			wide := c.submit(array(1, ranks(8)))
			c.wait(4 * time.Second)
			c.expectStartBy(id(wide, 0), 5*time.Second)
		})
	}
}

func TestWideTaskIsNotStarvedByNewerNarrowOnes(t *testing.T) {
	c := newCluster(t, 4)
	c.behave = staggered(time.Second)
	c.submit(array(2, cores(1)))
	wide := c.submit(array(1, cores(4)))
	for range 20 {
		c.submit(array(2, cores(1)))
		c.wait(300 * time.Millisecond)
	}
	c.expectStartBy(id(wide, 0), 4*time.Second)
}

func TestNarrowTaskIsNotStarvedByAStreamOfWideOnes(t *testing.T) {
	c := newCluster(t, 4)
	c.lasting(5 * time.Second)
	c.submit(array(1, cores(4)))
	c.submit(array(1, cores(4)))
	narrow := c.submit(array(1, cores(1)))
	for range 20 {
		c.submit(array(1, cores(4)))
		c.wait(4 * time.Second)
	}
	c.expectStartBy(id(narrow, 0), 15*time.Second)
}

func TestOnlyTasksThatEndInTimeBackfillAReservation(t *testing.T) {
	c := newCluster(t, 4)
	c.submit(array(1, task.Needs{CPUs: 1, Time: time.Minute}))
	c.submit(array(1, cores(4)))
	c.wait(3 * time.Second)
	c.expect("1.0 starts on a")

	c.submit(array(1, cores(1)))
	c.submit(array(1, task.Needs{CPUs: 1, Time: time.Hour}))
	c.submit(array(1, task.Needs{CPUs: 1, Time: 10 * time.Second}))
	c.expect("5.0 starts on a")

	c.finish(5, 0, task.Succeeded)
	c.finish(1, 0, task.Succeeded)
	c.expect("2.0 starts on a")
}

func TestHigherPriorityGoesFirstAndIsKeptRoom(t *testing.T) {
	c := newCluster(t, 2)
	c.submit(array(3, cores(1)))
	c.expect("1.0 starts on a", "1.1 starts on a")

	urgent := array(1, cores(2))
	urgent.Job.Priority = 1
	c.submit(urgent)
	c.finish(1, 0, task.Succeeded)
	c.expect()
	c.finish(1, 1, task.Succeeded)
	c.expect("2.0 starts on a")
}

func TestStepsThatShareALimitAreCountedTogether(t *testing.T) {
	c := newCluster(t, 8)
	sub := then(&task.Submission{Job: &task.Job{}}, task.Step{Name: "fetch", MaxRunning: 2}, 1, cores(1))
	sub = then(sub, task.Step{SharesLimit: 1}, 3, cores(1))
	job := c.submit(then(sub, task.Step{}, 1, cores(1)))
	c.expectStates(job, "running running waiting waiting running")
	c.expectWhy(c.Status.WhyTask(id(job, 2)), "the max_running of step fetch of job 1 allows only 2 tasks", "")

	snapshot := c.Snapshot()
	c.State = core.New(explain.Describe)
	c.must(c.Restore(snapshot))
	c.Advance(c.now)
	c.Begin(c.epoch+1, false, c)
	c.rejoin("a")
	c.expectStates(job, "running running waiting waiting running")
	c.finish(job, 0, task.Succeeded)
	c.expectStates(job, "done running running waiting running")
}

func TestUpdateChangesPriorityAndMaxRunning(t *testing.T) {
	c := newCluster(t)
	c.submit(array(2, cores(1)))
	c.submit(array(2, cores(1)))
	c.must(c.Jobs.Update(2, api.Update{Priority: new(1), MaxRunning: new(1)}))
	c.join("a", 2)
	c.expect("2.0 starts on a", "1.0 starts on a")
}

func TestTasksTakeTheTightestRoomAndTheFewestNodes(t *testing.T) {
	c := newCluster(t, 8, 2, 4, 3)
	c.submit(array(1, cores(2)))
	c.expect("1.0 starts on b")
	c.submit(array(1, ranks(4)))
	c.expect("2.0 starts on c")
	c.finish(1, 0, task.Succeeded)
	c.submit(array(1, ranks(10)))
	c.expect("3.0 starts on a", "3.0 starts on d")
}

func TestThirtyTwoMPITasksTakeFourWaves(t *testing.T) {
	counts := []int{
		5, 31, 4, 14, 20, 26, 13, 17, 6, 2, 24, 17, 23, 19,
		8, 2, 7, 23, 3, 9, 14, 23, 12, 21, 19, 9, 24, 6, 3, 19, 12, 11,
	}
	submitters := map[string]func(*cluster){
		"in one submission": func(c *cluster) {
			sub := &task.Submission{Job: &task.Job{}}
			for _, n := range counts {
				then(sub, task.Step{}, 1, ranks(n))
			}
			c.submit(sub)
		},
		"one by one": func(c *cluster) {
			for _, n := range counts {
				c.submit(array(1, ranks(n)))
				c.wait(time.Millisecond)
			}
		},
	}
	for name, submit := range submitters {
		t.Run(name, func(t *testing.T) {
			// Real tasks end a little apart, so each wave frees its cores in some order of its own.
			for order := range 50 {
				c := newCluster(t, 64, 64)
				c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) {
					jitter := (int(id.Job) + int(id.Ordinal) + 3) * order * 7 % 53
					return 2*time.Second + time.Duration(jitter)*time.Millisecond, task.Succeeded
				}
				submit(c)
				c.wait(8500 * time.Millisecond)
				if len(c.View.Busy()) > 0 {
					t.Errorf("order %d: jobs %v need a fifth wave", order, c.View.Busy())
				}
			}
		})
	}
}

func TestTaskThatFitsNoFixedWorkerFailsOrIsRefused(t *testing.T) {
	c := newCluster(t, 2)
	c.submit(array(2, cores(3)))
	c.wait(time.Second)
	c.expectStates(1, "waiting waiting")

	c.SetFixed(true)
	c.wait(time.Second)
	c.expectStates(1, "failed failed")
	sub := array(1, cores(3))
	sub.Client = "late"
	if _, err := c.Jobs.Submit(sub); !errors.As(err, new(*core.NoFitError)) {
		t.Fatalf("got %v, want a refusal", err)
	}
}

// A server with no site file still calls SetSite if an earlier server has left blocks to cancel.
func TestAnUnfitTaskIsNotBlamedOnAPoolWhenThereIsNoSite(t *testing.T) {
	c := newCluster(t, 2)
	c.Supply.SetSite(nil, "tag")
	job := c.submit(array(1, cores(3)))
	c.SetFixed(true)
	c.wait(time.Second)
	const want = "it can never run: no worker has 3 cores (the most is 2)"
	if got := c.Status.Task(id(job, 0)).Reason; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHugeArrayCostsAboutAByteATask(t *testing.T) {
	const tasks = 10_000_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	c := newCluster(t, 2)
	before := heap()
	c.submit(array(tasks, cores(1)))
	if cost := heap() - before; cost > tasks*3/2 {
		t.Errorf("the array costs %d bytes", cost)
	}
	c.expectCounts(1, task.Counts{Waiting: tasks - 2, Running: 2})
}

func TestTasksOfMixedWidthsEndNearTheBound(t *testing.T) {
	for _, unit := range []time.Duration{time.Second, time.Minute} {
		for seed := range uint64(6) {
			draw, mixed := rand.New(rand.NewPCG(seed, 0)), array(240, ranks(1))
			batch := &mixed.Batches[0]
			for n := 2; n <= 32; n++ {
				batch.Needs = append(batch.Needs, ranks(n))
			}
			var lengths []time.Duration
			var bound, end time.Duration
			for range 240 {
				n, length := draw.IntN(32), time.Duration(0.5*math.Pow(6, draw.Float64())*float64(unit))
				batch.NeedsOf = append(batch.NeedsOf, uint32(n))
				lengths = append(lengths, length)
				bound += length * time.Duration(n+1) / 128
			}
			c := newCluster(t, 64, 64)
			c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) {
				return lengths[id.Ordinal], task.Succeeded
			}
			job := c.submit(mixed)
			c.wait(2 * bound)
			c.expectCounts(job, task.Counts{Done: 240})
			for id, began := range c.started {
				end = max(end, began+lengths[id.Ordinal])
			}
			if end > bound*105/100 {
				t.Errorf("seed %d: it took %s, and the bound is %s", seed, end, bound)
			}
		}
	}
}

func TestAWideTaskIsNotStarvedByTheNarrowTasksOfItsStep(t *testing.T) {
	c := newCluster(t, 4)
	c.behave = staggered(time.Second)
	c.submit(array(2, cores(1)))
	mixed := array(1000, cores(1))
	batch := &mixed.Batches[0]
	batch.Needs, batch.NeedsOf = append(batch.Needs, cores(4)), make([]uint32, 1000)
	batch.NeedsOf[999] = 1
	job := c.submit(mixed)
	c.wait(6 * time.Second)
	c.expectStartBy(id(job, 999), 5*time.Second)
}

func TestTasksOfMixedWidthsAreNotStarvedByOtherJobs(t *testing.T) {
	c := newCluster(t, 4, 4, 4)
	narrow := staggered(time.Second)
	c.behave = func(id task.ID, host string) (time.Duration, task.Cause) {
		if id.Job == 2 {
			return time.Hour, task.Succeeded
		}
		return narrow(id, host)
	}
	c.submit(array(100_000, cores(1)))
	mixed := array(3, cores(4))
	batch := &mixed.Batches[0]
	batch.Needs, batch.NeedsOf = append(batch.Needs, cores(3)), []uint32{0, 0, 1}
	job := c.submit(mixed)
	c.wait(12 * time.Second)
	c.expectCounts(job, task.Counts{Running: 3})
}
