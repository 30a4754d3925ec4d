package core_test

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

func (c *cluster) retry(job task.JobID) {
	c.t.Helper()
	_, err := c.Jobs.Retry(job, api.Retry{Failed: true})
	c.must(err)
}

func TestFailureCancelsOnlyItsDependentsAndRetryRevivesThem(t *testing.T) {
	c := newCluster(t, 4)
	sub := then(array(2, cores(1)), task.Step{AfterEach: []int{0}}, 2, cores(1))
	c.submit(then(sub, task.Step{After: []int{1}}, 1, cores(1)))
	c.submit(after(array(1, cores(1)), 1))
	c.finish(1, 0, task.Exited)
	c.finish(1, 1, task.Succeeded)
	c.finish(1, 3, task.Succeeded)
	c.expect("1.0 starts on a", "1.1 starts on a", "1.3 starts on a")
	c.expectStates(1, "failed done canceled done canceled")
	c.expectStates(2, "canceled")

	c.retry(1)
	c.expectStates(1, "running done waiting done waiting")
	c.expectStates(2, "waiting")
	for _, o := range []task.Ordinal{0, 2, 4} {
		c.finish(1, o, task.Succeeded)
	}
	c.expect("1.0 starts on a", "1.2 starts on a", "1.4 starts on a", "2.0 starts on a")
}

func TestCallWaitsForAllItsInputs(t *testing.T) {
	c := newCluster(t, 4)
	calls := []task.Call{{}, {}, {Inputs: []task.Ordinal{1, 0}}}
	c.submit(&task.Submission{
		Job: &task.Job{Python: &task.Python{}}, Steps: []task.Step{{Source: task.Calls}},
		Batches: []task.Batch{{Calls: calls, Needs: []task.Needs{cores(1)}}},
	})
	c.finish(1, 1, task.Succeeded)
	c.expect("1.0 starts on a", "1.1 starts on a")
	c.finish(1, 0, task.Succeeded)
	c.expect("1.2 starts on a")
}

func TestEveryBatchOfAWaitingStepIsWoken(t *testing.T) {
	c := newCluster(t, 4)
	sub := then(array(1, cores(1)), task.Step{After: []int{0}}, 1, cores(1))
	sub.Batches = append(sub.Batches, sub.Batches[1])
	c.submit(sub)
	c.finish(1, 0, task.Succeeded)
	c.expect("1.0 starts on a", "1.1 starts on a", "1.2 starts on a")
}

func TestForgettingAFailedJobRevivesNothingUntilARetry(t *testing.T) {
	c := newCluster(t, 4)
	c.submit(array(1, cores(1)))
	c.submit(array(1, cores(1)))
	c.submit(after(array(1, cores(1)), 1, 2))
	c.finish(1, 0, task.Exited)
	c.must(c.Jobs.Forget(1))
	c.finish(2, 0, task.Succeeded)
	c.expectStates(3, "canceled")

	c.retry(3)
	c.expectStates(3, "running")
}

func TestARetryOfNamedTasksLeavesTheOthers(t *testing.T) {
	c := newCluster(t, 4)
	job := c.submit(then(array(2, cores(1)), task.Step{AfterEach: []int{0}}, 2, cores(1)))
	c.finish(job, 0, task.Exited)
	c.finish(job, 1, task.Exited)
	if _, err := c.Jobs.Retry(job, api.Retry{Failed: true, Tasks: []task.Ordinal{4}}); err == nil {
		t.Fatal("a task that does not exist is retried")
	}
	_, err := c.Jobs.Retry(job, api.Retry{Failed: true, Tasks: []task.Ordinal{1, 1}})
	c.must(err)
	c.settle()
	c.expectStates(job, "failed running canceled waiting")
	c.restart(len(c.journal))
	c.expectStates(job, "failed running canceled waiting")
}
