package core_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestWorkerKillerFailsAndBlamesNoNeighbour(t *testing.T) {
	c := newCluster(t)
	c.lasting(time.Minute)
	c.submit(array(4, cores(1)))
	killer, deaths := id(1, 1), 0
	for !c.View.Over(1) && deaths < 10 {
		if len(c.workers) == 0 {
			c.join(fmt.Sprint("node", deaths), 4)
		}
		c.wait(time.Second)
		if c.View.StateOf(killer) == task.Running {
			c.kill(c.workers[0].Host)
			deaths++
		}
	}
	c.expectStates(1, "done failed done done")
	if deaths != 1+task.DefaultLostRetries {
		t.Errorf("it killed %d workers", deaths)
	}
}

func (c *cluster) expectExcluded(want ...string) {
	c.t.Helper()
	var got []string
	for _, w := range c.Status.Workers() {
		if w.State == "set_aside" {
			got = append(got, w.Host)
		}
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("workers %v are excluded, want %v", got, want)
	}
}

func TestBadNodeIsExcluded(t *testing.T) {
	c := newCluster(t, 4, 4, 4)
	c.behave = func(_ task.ID, host string) (time.Duration, task.Cause) {
		if host == "b" {
			return time.Millisecond, task.Exited
		}
		return 500 * time.Millisecond, task.Succeeded
	}
	sub := array(1000, cores(1))
	sub.Steps[0].Retries = 1
	c.submit(sub)
	c.wait(30 * time.Second)
	c.expectExcluded("b")

	c.restart(len(c.journal)) // a restart forgets the exclusion
	for _, w := range c.workers {
		c.rejoin(w.Host)
	}
	c.wait(100 * time.Millisecond) // no other worker ends a task in this time
	c.expectExcluded("b")
	c.wait(40 * time.Second)
	c.expectCounts(1, task.Counts{Done: 1000})
	c.expectExcluded("b")
}

func TestTasksThatFailEverywhereExcludeNoNode(t *testing.T) {
	for _, took := range []time.Duration{time.Millisecond, time.Second} {
		c := newCluster(t, 8, 8, 8)
		c.behave = func(task.ID, string) (time.Duration, task.Cause) { return took, task.Exited }
		c.submit(array(200, cores(1)))
		c.wait(15 * time.Second)
		c.expectCounts(1, task.Counts{Failed: 200})
		c.expectExcluded()
	}
}

func TestSilentWorkersTaskRunsElsewhere(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(array(1, cores(1)))
	c.join("b", 1)
	c.worker("a").id = 0
	c.wait(protocol.SilenceTimeout - time.Second)
	c.expect("1.0 starts on a")
	c.wait(2 * time.Second)
	c.expect("1.0 starts on b")

	c.rejoin("a")
	if len(c.worker("a").parts) > 0 {
		t.Error("the stale attempt goes on")
	}
}

func TestAttachedJobEndsThirtySecondsAfterItsClient(t *testing.T) {
	c := newCluster(t, 1)
	sub := array(2, cores(1))
	sub.Job.Attached = true
	c.Jobs.Attend(c.submit(sub), 1)
	c.wait(time.Minute)
	c.Jobs.Attend(1, -1)
	c.wait(29 * time.Second)
	c.expect("1.0 starts on a")
	c.wait(2 * time.Second)
	c.expect("1.0 is stopped on a")
	c.expectStates(1, "canceled canceled")
}

func TestAttachedJobWithAGraceOutlivesItsClientForThatLong(t *testing.T) {
	c := newCluster(t, 1)
	sub := array(1, cores(1))
	sub.Job.Attached, sub.Job.Grace = true, 5*time.Minute
	c.submit(sub)
	c.wait(299 * time.Second)
	c.expect("1.0 starts on a")
	c.wait(2 * time.Second)
	c.expect("1.0 is stopped on a")
}

func TestLateHelloOfAnOldConnectionIsRefused(t *testing.T) {
	c := newCluster(t, 1)
	identity := c.worker("a").Identity
	_, err := c.Workers.Join(&protocol.Hello{Identity: identity, Dial: 2})
	c.must(err)
	c.submit(array(1, cores(1)))
	if _, err := c.Workers.Join(&protocol.Hello{Identity: identity, Dial: 1}); !errors.Is(err, core.ErrOvertaken) {
		t.Fatalf("got %v", err)
	}
	c.expect("1.0 starts on a")
}

// withUnrecordedStart returns a restarted cluster whose journal does not know that 1.0 runs on a.
func withUnrecordedStart(t *testing.T) *cluster {
	c := newCluster(t, 1)
	c.submit(array(2, cores(1)))
	c.expect("1.0 starts on a")
	c.restart(len(c.journal) - 1)
	return c
}

func TestUnrecordedAttemptDoesNotRunAgain(t *testing.T) {
	c := withUnrecordedStart(t)
	c.join("b", 2)
	c.expect()
	c.rejoin("a")
	c.expect("1.1 starts on b")
	c.expectStates(1, "running running")
}

func TestWithdrawalWaitsForWorkersAfterARestart(t *testing.T) {
	c := withUnrecordedStart(t)
	c.must(c.Jobs.Cancel(1, api.Cancel{Tasks: []task.Ordinal{0, 1}, Unstarted: true}))
	c.expectWithdrawn(0, "unsettled")
	c.rejoin("a")
	c.expectWithdrawn(0, "kept")
	c.expectWithdrawn(1, "withdrawn")
}

func TestAbandonedPartIsNotStartedAfterARestart(t *testing.T) {
	c := newCluster(t, 1, 1, 1)
	b := c.worker("b")
	b.id = 0 // its order is lost
	c.submit(array(1, ranks(3)))
	c.submit(array(1, cores(1)))
	c.expect("1.0 starts on a", "1.0 starts on c")

	c.worker("c").id = 0
	c.finish(1, 0, task.Exited)
	c.rejoin("b")
	safe := len(c.journal)
	c.rejoin("c")
	c.expect("1.0 is stopped on c", "2.0 starts on "+c.Status.Task(id(2, 0)).Hosts[0])

	c.restart(safe)
	c.rejoin("b")
	c.expect()
}

func TestARestartWaitsAsLongAsWorkersKeepComing(t *testing.T) {
	c := newCluster(t, 1, 1, 1, 1)
	c.submit(array(4, cores(1)))
	c.restart(len(c.journal))
	c.wait(protocol.SilenceTimeout - 4*time.Second)
	for _, host := range []string{"a", "b", "c"} {
		c.wait(3 * time.Second)
		c.rejoin(host)
	}
	c.expectCounts(1, task.Counts{Running: 4})
	c.wait(6 * time.Second)
	c.expectCounts(1, task.Counts{Running: 3, Waiting: 1})
}

func TestAServerThatStallsDropsNoWorker(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(array(1, cores(1)))
	c.expect("1.0 starts on a")
	c.now = c.now.Add(3 * protocol.SilenceTimeout)
	c.Advance(c.now)
	c.Tick() // before the heartbeats that have piled up are read
	c.wait(time.Minute)
	c.expect()
	c.expectStates(1, "running")
}

// Such a worker may only be frozen. When it thaws and starts its attempt, it must find a note beside the task's result.
func TestAWorkerThatIsGivenUpAtAStopOrARestartCountsAsALoss(t *testing.T) {
	for name, giveUp := range map[string]func(c *cluster, beforeDispatch int){
		"stop": func(c *cluster, _ int) {
			c.Drain()
			c.Abandon()
			c.settle()
			c.restart(len(c.journal))
		},
		"restart": func(c *cluster, beforeDispatch int) {
			c.restart(beforeDispatch)
			c.wait(protocol.SilenceTimeout + time.Second)
		},
	} {
		c := newCluster(t, 1)
		job := c.submit(array(1, cores(1)))
		c.workers = nil
		giveUp(c, slices.IndexFunc(c.journal, func(r core.Record) bool { return r.Started != nil }))
		c.join("b", 1)
		if _, p := c.running(id(job, 0)); !p.AfterLoss {
			t.Errorf("after a %s the next attempt is not told of the last", name)
		}
	}
}
