package core_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/explain"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

func (c *cluster) expectWhy(why api.Why, reason, advice string) {
	c.t.Helper()
	if !strings.Contains(why.Reason, reason) || !strings.Contains(why.Advice, advice) {
		c.t.Fatalf("got  %q, and %q\nwant %q, and %q in them", why.Reason, why.Advice, reason, advice)
	}
}

// expectStuck checks that a job's view gives the same answer unasked.
func (c *cluster) expectStuck(job task.JobID, reason, advice string) {
	c.t.Helper()
	why, view := c.Status.WhyJob(job), c.Status.Job(job)
	c.expectWhy(why, reason, advice)
	if view.Reason != why.Reason || view.Advice != why.Advice {
		c.t.Fatalf("the view says %q, and why says %q", view.Reason, why.Reason)
	}
}

func named(name string, sub *task.Submission) *task.Submission {
	sub.Job.Name = name
	return sub
}

func (c *cluster) joinSized(host string, size placement.Size) {
	c.workers = append(c.workers, &worker{Identity: protocol.Identity{Token: host, Host: host, Size: size}})
	c.rejoin(host)
}

func TestWhyNamesWhatIsAheadInAFullCluster(t *testing.T) {
	c := newCluster(t, 4)
	first := c.submit(named("sweep", array(10, cores(1))))
	c.submit(array(3, cores(1)))
	last := c.submit(array(5, cores(1)))
	c.wait(time.Second)
	c.expectStuck(last, "it needs 1 core, but too few cores are free: job 1 (sweep) holds 4 cores; "+
		"it is behind 9 waiting tasks, starting with those of job 1 (sweep)",
		"`sortie update 3 --priority 1` puts it first")
	c.expectWhy(c.Status.WhyTask(id(last, 4)), "behind 13 waiting tasks", "--priority 1")
	c.expectWhy(c.Status.WhyJob(first),
		"it has 4 tasks running and 6 tasks waiting; as for the next, it needs 1 core", "`sortie worker`")
	c.expectWhy(c.Status.WhyTask(id(first, 7)),
		"this job holds 4 cores; it is behind 3 waiting tasks", "as running tasks end")

	c.must(c.Jobs.Update(last, api.Update{Priority: new(1)}))
	c.finish(first, 0, task.Succeeded)
	c.expectWhy(c.Status.WhyTask(id(last, 0)), "it has run for 0.0s on a", "`sortie stacks 3 0`")
}

func TestWhySaysWhichResourceIsShort(t *testing.T) {
	for want, needs := range map[string]task.Needs{
		"too little memory is free: job 1 holds 3G of memory": {CPUs: 1, Mem: 3 << 30},
		"too few GPUs are free: job 1 holds 2 GPUs":           {CPUs: 1, GPUs: 2 * task.WholeGPU},
		"with no other task beside it":                        {CPUs: 1, Exclusive: true},
		"as many tasks as their pool allows":                  ranks(2),
	} {
		c := newCluster(t)
		c.joinSized("a", placement.Size{CPUs: 8, Mem: 4 << 30, GPUs: 2, MaxMPITasks: 1})
		c.submit(array(1, needs))
		job := c.submit(array(1, needs))
		c.wait(3 * time.Second)
		c.expectStuck(job, want, "as running tasks end")
	}
}

func TestWhySaysThatCoresAreReservedForAWiderTask(t *testing.T) {
	c := newCluster(t, 4)
	c.submit(array(1, cores(1)))
	wide := c.submit(named("wide", array(1, cores(4))))
	c.wait(3 * time.Second)
	narrow := c.submit(array(1, cores(1)))
	c.wait(time.Second)
	c.expectStuck(wide, "cores on worker 1 on a are reserved for it as they become free", "as running tasks end")
	c.expectStuck(narrow,
		"the free cores are reserved for a larger task of job 2 (wide), which needs 4 cores",
		"`sortie update 3 --priority N`")

	c.must(c.Jobs.Update(narrow, api.Update{Priority: new(1)}))
	c.wait(time.Second)
	c.expectStates(narrow, "running")
}

func TestWhySaysThatRoomIsReservedForATaskThatIsNoWider(t *testing.T) {
	c := newCluster(t)
	c.joinSized("a", placement.Size{CPUs: 8, GPUs: 2})
	c.submit(array(1, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	c.submit(array(1, task.Needs{CPUs: 1, GPUs: 2 * task.WholeGPU}))
	c.wait(3 * time.Second)
	job := c.submit(array(1, task.Needs{CPUs: 1, GPUs: task.WholeGPU}))
	c.wait(time.Second)
	c.expectStuck(job, "the free resources are reserved for a task that goes first", "--priority N")
}

func TestWhyNamesTheLimitOnRunningTasks(t *testing.T) {
	c := newCluster(t, 8)
	limited := array(5, cores(1))
	limited.Job.MaxRunning = 2
	c.expectWhy(c.Status.WhyJob(c.submit(limited)),
		"--max-running allows only 2 tasks at once", "`sortie update 1 --max-running N`")
	job := c.submit(then(&task.Submission{Job: &task.Job{}}, task.Step{Name: "fetch", MaxRunning: 1}, 3, cores(1)))
	c.expectWhy(c.Status.WhyTask(id(job, 2)),
		"the max_running of step fetch of job 2 allows only 1 task", "when one of them ends")
}

func TestWhyNamesTheDependency(t *testing.T) {
	c := newCluster(t, 8)
	flow := then(named("flow", &task.Submission{Job: &task.Job{}}), task.Step{Name: "solve"}, 2, cores(1))
	then(flow, task.Step{Name: "plot", AfterEach: []int{0}}, 2, cores(1))
	job := c.submit(then(flow, task.Step{Name: "sum", After: []int{1}}, 1, cores(1)))
	later := c.submit(after(array(1, cores(1)), job))
	c.expectStuck(later, "it waits for job 1 (flow)", "`sortie why 1`")
	c.expectWhy(c.Status.WhyTask(id(job, 3)), "it waits for task solve:1", "`sortie why 1 solve:1`")
	c.expectWhy(c.Status.WhyJob(job), "as for the next, it waits for task solve:0", "`sortie why 1 solve:0`")

	c.finish(job, 0, task.Succeeded)
	c.finish(job, 2, task.Succeeded)
	c.expectWhy(c.Status.WhyTask(id(job, 4)),
		"it waits for step plot, which has finished 1 of its 2 tasks", "`sortie tasks 1")

	c.finish(job, 1, task.Exited)
	c.expectWhy(c.Status.WhyTask(id(job, 3)), "it depends on task solve:1, which did not succeed", "`sortie retry 1`")
	c.expectWhy(c.Status.WhyTask(id(job, 4)), "it depends on step plot, which did not succeed", "`sortie retry 1`")
	c.expectWhy(c.Status.WhyJob(job),
		"1 task failed, out of 5 tasks, which canceled 2 dependent tasks", "`sortie retry 1`")
	c.expectStuck(later, "it depends on job 1 (flow), which did not succeed", "`sortie retry 1`")
}

func TestWhyFollowsAService(t *testing.T) {
	c := newCluster(t, 4)
	db := c.submit(named("store", service(cores(1))))
	user := c.submit(after(array(1, cores(1)), db))
	flow := c.submit(then(service(cores(1)), task.Step{After: []int{0}}, 1, cores(1)))
	c.expectStuck(user, "it waits for the service of job 1 (store) to be ready", "`sortie why 1`")
	c.expectWhy(c.Status.WhyTask(id(flow, 1)), "it waits for the service of step db to be ready", "`sortie why 3 db:0`")
	c.expectWhy(c.Status.WhyTask(id(db, 0)),
		"the service is not ready: it has not yet opened the port", "`sortie logs 1 db:0 --follow`")
	c.wait(6 * time.Second)
	c.expectStuck(db, "service db is not ready", "$SORTIE_PORT")
	c.listen(id(db, 0), 80)
	c.expectWhy(c.Status.WhyTask(id(db, 0)), "the service is ready at a:80", "`sortie cancel 1 db:0`")
}

func TestWhySaysWhatNoWorkerHas(t *testing.T) {
	c := newCluster(t)
	job := c.submit(array(1, task.Needs{CPUs: 1, GPUs: 4 * task.WholeGPU}))
	c.expectStuck(job, "there is no worker", "`sortie worker`")
	c.joinSized("a", placement.Size{CPUs: 4, GPUs: 2, End: c.now.Add(10 * time.Minute)})
	c.expectStuck(job, "no worker has 4 GPUs (the most is 2)", "`sortie update 1 --gpus N`")
	c.expectStuck(c.submit(array(1, task.Needs{CPUs: 1, Time: time.Hour})),
		"no worker has 1h0m0s left", "`sortie update 2 --time TIME`")
	c.expectStuck(c.submit(array(1, ranks(9))), "all workers together hold only 4", "`sortie cancel 3`")
}

func TestWhyNamesWorkersThatTakeNoTasks(t *testing.T) {
	c := newCluster(t, 1)
	running := c.submit(array(1, cores(1)))
	job := c.submit(array(1, cores(1)))
	c.wait(time.Second)
	c.Workers.Disconnected(c.worker("a").id)
	c.expectStuck(job, "no worker that could run it takes tasks now; worker 1 on a is absent", "`sortie workers`")
	c.expectWhy(c.Status.WhyJob(running),
		"it was sent to worker 1 on a, which does not answer", "in 1.0s the attempt counts as lost")
	c.rejoin("a")
	c.Workers.Leaving(c.worker("a").id)
	c.expectStuck(job, "worker 1 on a is leaving", "`sortie workers`")

	c = newCluster(t, 1, 1)
	c.behave = func(_ task.ID, host string) (time.Duration, task.Cause) {
		if host == "b" {
			return 100 * time.Millisecond, task.Exited
		}
		return time.Hour, task.Succeeded
	}
	job = c.submit(array(20, cores(1)))
	c.wait(2 * time.Second)
	c.expectWhy(c.Status.WhyJob(job),
		"worker 2 on b is excluded, because it failed 5 tasks of job 1 in a row", "as running tasks end")
}

func TestWhySaysThatARetryAvoidsItsLastWorker(t *testing.T) {
	c := newCluster(t, 1, 1)
	job := c.submit(then(&task.Submission{Job: &task.Job{}}, task.Step{Retries: 1}, 2, cores(1)))
	c.finish(job, 0, task.Exited)
	c.expectWhy(c.Status.WhyTask(id(job, 0)), "it has failed on the only worker with room", "as running tasks end")
}

func TestARetryTakesItsLastWorkerInTheEnd(t *testing.T) {
	c := newCluster(t, 1, 1)
	job := c.submit(then(&task.Submission{Job: &task.Job{}}, task.Step{Retries: 1}, 2, cores(1)))
	c.finish(job, 0, task.Exited)
	later := c.submit(array(3, cores(1)))
	c.wait(10 * time.Second)
	c.expectWhy(c.Status.WhyTask(id(job, 0)), "its retry avoids that worker", "as running tasks end")
	c.finish(later, 0, task.Succeeded)
	c.expectStates(job, "waiting running")
	c.wait(21 * time.Second)
	c.finish(later, 1, task.Succeeded)
	c.expectStates(job, "running running")
}

func TestWhyNamesTheTasksInTheWayOfAReservation(t *testing.T) {
	c := newCluster(t, 4)
	c.submit(named("long", array(1, cores(1))))
	c.wait(time.Second)
	sweep := c.submit(array(200, cores(2)))
	wide := c.submit(array(1, cores(4)))
	c.wait(3 * time.Second)
	c.finish(sweep, 0, task.Succeeded)
	c.wait(3 * time.Second)
	c.finish(sweep, 1, task.Succeeded)
	c.wait(2 * time.Second)
	c.expectStuck(sweep, "reserved for a larger task of job 3", "--priority N")
	c.expectStuck(wide,
		"on worker 1 on a are reserved for it as they become free, so it waits for task 0 of job 1 (long)",
		"as running tasks end")
	why := c.Status.WhyJob(wide)
	if strings.Contains(why.Reason, "behind") || strings.Contains(why.Advice, "--priority") {
		t.Fatalf("it is first, yet: %+v", why)
	}
}

func TestTimeLeftIsUnknownWhenTheLastTaskIsLongOverdue(t *testing.T) {
	c := newCluster(t, 2)
	c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) {
		if id.Ordinal == 0 {
			return time.Hour, task.Succeeded
		}
		return time.Second, task.Succeeded
	}
	job := c.submit(array(31, cores(1)))
	c.wait(20 * time.Second)
	if c.Status.Job(job).SecondsLeft == nil {
		t.Fatal("with tasks that wait, the time left is unknown")
	}
	c.wait(13 * time.Second)
	if c.Status.Job(job).SecondsLeft != nil {
		t.Fatalf("%g s are left", *c.Status.Job(job).SecondsLeft)
	}
}

func TestWhyKnowsOfTheServer(t *testing.T) {
	c := newCluster(t, 1)
	job := c.submit(array(2, cores(1)))
	c.expectWhy(c.replay().Status.WhyJob(job),
		"its server stopped with 1 task under way, and no server runs it", "`sortie up`")
	c.expectWhy(c.replay().Status.WhyTask(id(job, 0)), "no server runs it", "`sortie up`")
	embedded := c.replay()
	embedded.Begin(9, true, c)
	c.expectWhy(embedded.Status.WhyJob(job), "belongs to another job's run", "`sortie up`")
	attached := array(1, cores(1))
	attached.Client, attached.Job.Attached = "run", true
	ownJob, err := embedded.Jobs.Submit(attached)
	c.must(err)
	killed := core.New(explain.Describe)
	c.must(killed.Restore(embedded.Snapshot()))
	c.expectWhy(killed.Status.WhyJob(ownJob), "no server runs it", "--resume")
	c.restart(len(c.journal))
	c.expectStuck(job, "the server has restarted, and waits up to 20s for 1 worker", "by itself")
	c.rejoin("a")
	c.Drain()
	c.expectStuck(job, "the cluster is being stopped", "`sortie up`")
}

func TestWhyAnswersForWhatRunsOrHasEnded(t *testing.T) {
	c := newCluster(t, 2, 2)
	job := c.submit(array(1, task.Needs{CPUs: 1, Ranks: 4, Time: time.Hour}))
	c.wait(12 * time.Second)
	c.expectWhy(c.Status.WhyJob(job),
		"as for task 0, it has run for 12s on a and 1 other node, and its time limit is 1h0m",
		"`sortie logs 1 0 --follow`")
	c.finish(job, 0, task.Succeeded)
	c.expectWhy(c.Status.WhyJob(job), "it finished its 1 task in 12s", "`sortie logs 1`")
	c.expectWhy(c.Status.WhyTask(id(job, 0)), "it succeeded", "`sortie logs 1 0`")

	job = c.submit(array(1, cores(1)))
	c.must(c.Jobs.Cancel(job, api.Cancel{Reason: "its client has gone"}))
	c.expectStuck(job, "its client has gone", "`sortie wait 2`")
	c.expectWhy(c.Status.WhyTask(id(job, 0)), "it is being stopped", "`sortie logs")
	c.settle()
	c.expectStuck(job, "its client has gone", "`sortie retry 2 --canceled`")

	job = c.submit(array(1, cores(9)))
	c.must(c.Jobs.Cancel(job, api.Cancel{Tasks: []task.Ordinal{0}}))
	c.expectWhy(c.Status.WhyJob(job), "1 task canceled on request, and none failed", "`sortie retry 3 --canceled`")
	c.expectWhy(c.Status.WhyTask(id(job, 0)), "canceled by the user", "`sortie retry 3 --canceled`")

	job, err := c.Jobs.Submit(then(&task.Submission{Client: "uncommitted", Job: &task.Job{}}, task.Step{}, 1, cores(1)))
	c.must(err)
	c.expectWhy(c.Status.WhyJob(job), "it is about to start", "--watch")
}

func TestWhyAnswersForATaskThatWasSentAhead(t *testing.T) {
	c := newCluster(t, 1)
	c.lasting(time.Millisecond)
	job := c.submit(array(100, cores(1)))
	c.wait(10 * time.Millisecond)
	c.expectWhy(c.Status.WhyTask(id(job, 11)), "it has been sent to a, and starts there after task 10", "taken back")
}

func TestWhyFollowsABlock(t *testing.T) {
	y := newSiteCluster(t, pool("p", func(p *site.Pool) { p.MaxBlocks, p.GPUs, p.HasGPUs = 1, 2, true }))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: 5 * time.Second, startUp: 5 * time.Second} }
	job := y.submit(array(1, cores(4)))
	y.expectStuck(job, "pool p is about to ask for a block", "`sortie blocks`")
	y.scale()
	y.expectStuck(job, "block 1 of pool p is requested", "`sortie blocks`")
	y.run(2 * time.Second)
	y.expectStuck(job, "block 1 of pool p is queued as Slurm job 1: Priority", "shorter walltime")
	y.run(5 * time.Second)
	y.expectStuck(job, "block 1 of pool p is starting", "setup")
	y.run(5 * time.Second)

	next := y.submit(array(1, cores(4)))
	greedy := y.submit(array(1, task.Needs{CPUs: 1, GPUs: 4 * task.WholeGPU}))
	y.run(2 * time.Minute)
	y.expectStuck(next,
		"job 1 holds 4 cores; cores on worker 1 on b1n0 are reserved for it as they become free",
		"raise max_blocks")
	y.expectStuck(next, "task 0 of job 1; pool p is at its limit of 1 block", "raise max_blocks")
	y.expectStuck(greedy,
		"no pool can supply a worker for it: in pool p, no node has 4 GPUs (the most is 2)",
		"`sortie update 3 --gpus N`")
	y.expectStuck(y.submit(array(1, timed(59*time.Minute))), "no worker has 59m0s left", "raise max_blocks")
}

func TestWhySaysWhatStopsAPool(t *testing.T) {
	for _, c := range []struct {
		pool           site.Pool
		budget         float64
		fate           fate
		reason, advice string
	}{
		{
			pool("p", nil), 0, fate{hopeless: true},
			"pool p is paused until `sortie reload` or `sortie resume`, as a block failed: it can never start",
			"`sortie resume`",
		},
		{
			pool("p", nil), 0, fate{stalled: time.Hour},
			"is queued as Slurm job 1: PartitionNodeLimit",
			"the block stays queued",
		},
		{
			pool("p", nil), 0, fate{refusal: "MaxSubmit", passing: true},
			"pool p will try again for a block; its last try failed: MaxSubmit",
			"`sortie resume`",
		},
		{sshPool("x"), 0, fate{refusal: "no route"}, "no route", "`sortie resume`"},
		{pool("p", nil), 1.5, fate{}, "live blocks hold what is left of budget_node_hours", "raise the budget"},
	} {
		y := newSiteCluster(t, c.pool)
		y.reload(func(s *site.Site) { s.BudgetNodeHours = c.budget })
		y.fateOf = func(*supply.ActiveBlock) fate { return c.fate }
		y.submit(array(1, cores(4)))
		job := y.submit(array(1, cores(4)))
		y.run(4 * time.Second)
		y.expectStuck(job, c.reason, c.advice)
	}
	y := newSiteCluster(t, pool("p", nil))
	job := y.submit(array(1, cores(4)))
	y.reload(func(s *site.Site) { s.BudgetNodeHours = 0.5 })
	y.expectStuck(job,
		"a block of pool p takes 1 node-hours, and budget_node_hours has 0.5 left", "raise budget_node_hours")
}

func TestRateAndTimeLeftFollowShortAndLongTasks(t *testing.T) {
	for _, took := range []time.Duration{100 * time.Millisecond, 5 * time.Minute} {
		c := newCluster(t, 4)
		c.lasting(took)
		job := c.submit(array(80, cores(1)))
		if view := c.Status.Job(job); view.Rate != 0 || view.SecondsLeft != nil {
			t.Fatalf("before any task has ended: %+v", view)
		}
		c.wait(10*took + took/2)
		view := c.Status.Job(job)
		if rate := 4 / took.Seconds(); math.Abs(view.Rate/rate-1) > 0.15 {
			t.Errorf("tasks of %s: the rate is %g, want %g", took, view.Rate, rate)
		}
		if left := 9.5 * took.Seconds(); math.Abs(*view.SecondsLeft/left-1) > 0.15 {
			t.Errorf("tasks of %s: %g s are left, want %g", took, *view.SecondsLeft, left)
		}
		c.lasting(1000 * time.Hour)
		c.wait(max(time.Minute, 15*took))
		if stalled := c.Status.Job(job); stalled.Rate > view.Rate/10 || stalled.SecondsLeft != nil {
			t.Errorf("tasks of %s, after a stall: %+v", took, stalled)
		}
	}
}

func TestASampleOfFailuresIsEven(t *testing.T) {
	c := newCluster(t, 8)
	c.behave = func(id task.ID, _ string) (time.Duration, task.Cause) {
		return time.Millisecond, map[bool]task.Cause{true: task.Exited}[id.Ordinal >= 1000 && id.Ordinal < 3000]
	}
	job := c.submit(array(4000, cores(1)))
	c.wait(time.Second)
	count, sample := c.View.SampleFailed(job, 100)
	odd := 0
	for i, o := range sample {
		odd += int(o % 2)
		if (int(o)-1000)/20 != i {
			t.Fatalf("task %d is at place %d of the sample", o, i)
		}
	}
	if count != 2000 || len(sample) != 100 || odd < 40 || odd > 60 {
		t.Fatalf("%d failed; the sample has %d, and %d are odd", count, len(sample), odd)
	}
	if _, all := c.View.SampleFailed(job, 5000); len(all) != 2000 || all[0] != 1000 || all[1999] != 2999 {
		t.Fatalf("a sample with room for all has %d", len(all))
	}
}
