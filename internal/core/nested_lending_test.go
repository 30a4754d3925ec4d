package core_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/task"
)

// nest is a cluster with clients inside its tasks, which poll the jobs that they wait for.
type nest struct {
	*cluster
	polls []poll
}

type poll struct {
	waiter    task.ID
	job       task.JobID
	mayGiveUp bool
}

func newNest(t *testing.T, sizes ...placement.Size) *nest {
	n := &nest{cluster: newCluster(t)}
	for i, size := range sizes {
		n.joinSized(string(rune('a'+i)), size)
	}
	return n
}

func (n *nest) poll() {
	for _, p := range n.polls {
		n.Jobs.NoteWait(p.waiter, p.job, p.mayGiveUp)
	}
	n.settle()
}

func (n *nest) await(waiter task.ID, job task.JobID) task.JobID {
	n.polls = append(n.polls, poll{waiter: waiter, job: job})
	n.poll()
	return job
}

// inside submits a job from a task, which then waits for it.
func (n *nest) inside(waiter task.ID, sub *task.Submission) task.JobID {
	return n.await(waiter, n.submit(sub))
}

func (n *nest) pass(seconds int) {
	for range seconds {
		n.poll()
		n.wait(time.Second)
	}
}

func (n *nest) expectNoDeadlock() {
	n.t.Helper()
	for _, job := range n.Status.Jobs() {
		if strings.Contains(job.Reason, "deadlock") || job.Counts.Failed > 0 {
			n.t.Fatalf("job %d has %+v: %s", job.ID, job.Counts, job.Reason)
		}
	}
}

var oneGPU = task.Needs{CPUs: 1, GPUs: task.WholeGPU}

func TestLentCoresGoToAwaitedJobsAlone(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 1})
	n.submit(array(2, cores(1)))
	n.submit(array(1, cores(1)))
	n.pass(5) // the outer tasks now have a reservation
	inner := n.inside(id(1, 0), array(2, cores(1)))
	n.expect("1.0 starts on a", "3.0 starts on a")
	n.expectWhy(n.Status.WhyTask(id(1, 0)), "it waits for job 3, and lends its cores", "")
	if used := n.Status.Workers()[0].UsedCPUs; used != 1 {
		t.Fatalf("%d cores are in use", used)
	}
	n.finish(inner, 0, task.Succeeded)
	n.finish(inner, 1, task.Succeeded)
	n.expect("3.1 starts on a")
	n.finish(1, 0, task.Succeeded)
	n.expect("1.1 starts on a")
}

func TestAnInnerTaskBorrowsFromSeveralLenders(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 2, MaxTasks: 2})
	n.submit(array(3, cores(1)))
	n.inside(id(1, 0), array(1, cores(2)))
	n.expect("1.0 starts on a", "1.1 starts on a")
	n.inside(id(1, 1), array(1, cores(2)))
	n.expect("2.0 starts on a")
	n.finish(2, 0, task.Succeeded)
	n.finish(1, 0, task.Succeeded)
	n.inside(id(1, 2), array(1, cores(2)))
	n.expect("1.2 starts on a", "3.0 starts on a")
}

func TestExclusiveAndMPITasksLend(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 2}, placement.Size{CPUs: 2})
	n.submit(array(1, ranks(4)))
	n.inside(id(1, 0), array(2, task.Needs{CPUs: 1, Exclusive: true}))
	n.expectStates(2, "running running")
	n.inside(id(2, 0), array(3, cores(1)))
	n.expectStates(3, "running running waiting")
}

func TestAJobThatTheAwaitedOneFollowsBorrowsToo(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 1})
	n.submit(array(1, cores(1)))
	first := n.submit(array(1, cores(1)))
	n.inside(id(1, 0), after(array(1, cores(1)), first))
	n.finish(first, 0, task.Succeeded)
	n.expect("1.0 starts on a", "2.0 starts on a", "3.0 starts on a")
}

func TestACoreIsNotLentToTheLendersOwnLevel(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 1})
	n.submit(array(1, cores(1)))
	n.inside(id(1, 0), array(100, cores(1)))
	n.inside(id(2, 0), array(1, task.Needs{CPUs: 1, Labels: "kind=none"}))
	n.pass(20)
	n.expect("1.0 starts on a", "2.0 starts on a")
	n.expectNoDeadlock()
}

func TestAWaitEndsWithItsPollsAndComesBackAfterARestart(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 1})
	n.submit(array(1, cores(1)))
	n.inside(id(1, 0), array(3, cores(1)))
	n.wait(4 * time.Second)
	n.finish(2, 0, task.Succeeded)
	n.expect("1.0 starts on a", "2.0 starts on a")
	n.poll()
	n.expect("2.1 starts on a")
	n.restart(len(n.journal))
	n.rejoin("a")
	n.finish(2, 1, task.Succeeded)
	n.expect()
	n.poll()
	n.expect("2.2 starts on a")
}

func TestShortInnerTasksAreSentAheadOnlyWhileTheCoreIsLent(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 1})
	n.lasting(time.Hour, 5*time.Millisecond)
	n.submit(array(2, cores(1)))
	inner := n.inside(id(1, 0), array(100_000, cores(1)))
	n.pass(3)
	if !n.NeedsFastTicks() {
		t.Fatal("nothing is sent ahead")
	}
	n.wait(4 * time.Second)
	if counts := n.Status.Job(inner).Counts; counts.Running > 0 {
		t.Fatalf("the lender has gone on, and the inner job has %+v", counts)
	}
}

func TestAFreedGPUGoesToAnInnerTaskFirst(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 4, GPUs: 2})
	n.SetFixed(true)
	n.submit(array(3, oneGPU))
	inner := n.inside(id(1, 0), array(1, oneGPU))
	n.pass(30)
	n.expectNoDeadlock()
	n.finish(1, 1, task.Succeeded)
	n.expectStates(inner, "running")
}

func TestWhyAnInnerTaskWaitsLeavesOutLentCores(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 2, GPUs: 1})
	n.submit(array(1, oneGPU))
	n.submit(array(1, cores(1)))
	inner := n.inside(id(2, 0), array(1, oneGPU))
	n.pass(2)
	n.expectStuck(inner, "too few GPUs are free", "")
}

func TestADeadlockIsNamedUntilAWorkerJoins(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 2, GPUs: 1})
	outer := n.submit(named("train", array(1, oneGPU)))
	middle := n.inside(id(outer, 0), array(1, cores(1)))
	inner := n.inside(id(middle, 0), array(1, oneGPU))
	n.pass(60)
	for _, job := range []task.JobID{outer, middle, inner} {
		reason := "deadlock: a task waits for job 3, which needs 1 core and 1 GPU, but too few GPUs are free"
		n.expectStuck(job, reason, "`sortie cancel 3`")
		n.expectWhy(n.Status.WhyTask(id(job, 0)), "job 1 (train) has 1 task waiting with 1 GPU", "--max-running")
	}
	if notices := n.Status.Job(outer).Notices; len(notices) != 1 || !strings.HasPrefix(notices[0], "deadlock") {
		t.Fatalf("the notices are %q", notices)
	}
	n.joinSized("b", placement.Size{CPUs: 1, GPUs: 1})
	n.pass(2)
	n.expectStates(inner, "running")
	n.expectNoDeadlock()
}

func TestAFixedClusterFailsOneJobOfADeadlockAndSparesABystander(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 3, Mem: 2})
	n.SetFixed(true)
	large := task.Needs{CPUs: 1, Mem: 1}
	n.submit(array(2, large))
	n.submit(array(1, cores(1)))
	first, second := n.inside(id(1, 0), array(1, large)), n.inside(id(1, 1), array(2, large))
	bystander := n.inside(id(2, 0), array(1, large))
	n.pass(15)
	n.expectStates(first, "waiting")
	n.expectStates(second, "failed failed")
	n.expectStates(bystander, "waiting")
	reason := n.Status.Task(id(second, 1)).Reason
	if !strings.Contains(reason, "deadlock") || !strings.Contains(reason, "too little memory") {
		t.Fatal(reason)
	}
	n.finish(1, 1, task.Exited)
	n.pass(30)
	n.expectStates(first, "running")
	n.expectStates(bystander, "waiting")
}

func TestAUlimitCanCauseADeadlock(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 4, MaxProcesses: 1, Ulimit: "ulimit -u 100"})
	n.submit(array(1, cores(1)))
	n.inside(id(1, 0), array(1, cores(1)))
	n.pass(10)
	n.expectStuck(1, "deadlock", "ulimit -u")
}

func TestACircleOfWaitsIsADeadlock(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 4})
	limited := array(2, cores(1))
	limited.Job.MaxRunning = 1
	n.await(id(n.submit(limited), 0), 1)
	n.submit(array(1, cores(1)))
	follower := n.inside(id(2, 0), after(array(1, cores(1)), 2))
	n.pass(10)
	n.expectStuck(1, "deadlock: task 0 of job 1 waits for its own job", "`sortie cancel 1`")
	n.expectStuck(2, "deadlock: task 0 of job 2 waits for job 3, which cannot end before", "`sortie cancel 3`")
	n.SetFixed(true)
	n.pass(2)
	n.expectStates(follower, "canceled")
	n.expectStates(2, "running")
}

func TestAWaitWithATimeoutIsNoDeadlock(t *testing.T) {
	n := newNest(t, placement.Size{CPUs: 2, GPUs: 1})
	n.SetFixed(true)
	n.submit(array(1, oneGPU))
	n.polls = []poll{{id(1, 0), n.submit(array(1, oneGPU)), true}}
	n.pass(60)
	n.expectNoDeadlock()
}

func TestThereIsNoDeadlockWhileABlockCanCome(t *testing.T) {
	for blocks, deadlocked := range map[int]bool{1: true, 2: false} {
		y := newSiteCluster(t, pool("gpu", func(p *site.Pool) { p.GPUs, p.MaxBlocks = 1, blocks }))
		y.submit(array(1, oneGPU))
		y.run(10 * time.Second)
		y.fateOf = func(*supply.ActiveBlock) fate { return fate{queue: time.Hour} }
		inner := y.submit(array(1, oneGPU))
		for range 20 {
			y.Jobs.NoteWait(id(1, 0), inner, false)
			y.run(time.Second)
		}
		if reason := y.Status.Job(1).Reason; strings.Contains(reason, "deadlock") != deadlocked {
			t.Errorf("with max_blocks %d the reason is %q", blocks, reason)
		}
	}
}

func TestLentCoresAreUsedOnceAndAskForNoBlock(t *testing.T) {
	y := newSiteCluster(t, pool("cpu", nil))
	y.submit(array(1, cores(4)))
	y.run(10 * time.Second)
	inner := y.submit(array(1, cores(4)))
	for range 100 {
		y.Jobs.NoteWait(id(1, 0), inner, false)
		y.run(time.Second)
	}
	y.expectStates(inner, "running")
	if usage := y.Status.Usage().Pools[0]; usage.Blocks != 1 || usage.Used > usage.Paid {
		t.Fatalf("the usage is %+v", usage)
	}
}

// Each task runs for a while, and above the last level then submits a job and waits for it.
func TestNestedWorkEndsWithFewTasksAlive(t *testing.T) {
	const levels, allCores = 4, 4
	shapes := []task.Needs{cores(1), cores(1), cores(1), cores(2), ranks(3), ranks(4), {CPUs: 1, Exclusive: true}}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // it must repeat
		draw := func() *task.Submission { return array(1+random.IntN(4), shapes[random.IntN(len(shapes))]) }
		n := newNest(t, placement.Size{CPUs: 2}, placement.Size{CPUs: 2})
		n.SetFixed(true)
		level := map[task.JobID]int{n.submit(draw()): 1, n.submit(draw()): 1}
		inner := map[task.ID]task.JobID{}
		for second := 0; len(n.View.Busy()) > 0; second++ {
			var alive []task.ID
			for _, job := range n.View.Busy() {
				for _, o := range n.View.Running(job) {
					alive = append(alive, id(job, o))
				}
			}
			if len(alive) > levels*allCores || second > 5000 {
				t.Fatalf("seed %d: after %d s, these tasks are alive: %v", seed, second, alive)
			}
			for _, which := range alive {
				switch job := inner[which]; {
				case random.IntN(3) == 0:
				case job == 0 && level[which.Job] < levels:
					inner[which] = n.inside(which, draw())
					level[inner[which]] = level[which.Job] + 1
				case job == 0 || n.View.Over(job):
					n.finish(which.Job, which.Ordinal, task.Succeeded)
				}
			}
			n.polls = slices.DeleteFunc(n.polls, func(p poll) bool { return n.View.Over(p.job) })
			n.pass(1)
		}
		n.expectNoDeadlock()
		n.transcript = nil
		n.expect()
	}
}
