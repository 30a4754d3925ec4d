package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/supply"
	"github.com/sortie-hpc/sortie/internal/task"
)

func checkpointing(step task.Step) *task.Submission {
	step.Checkpoint = task.Checkpoint{Signal: 10, Before: 30 * time.Second}
	return then(&task.Submission{Job: &task.Job{}}, step, 1, task.Needs{CPUs: 4, MinTime: time.Minute})
}

func (y *siteCluster) expectNotice(want string) {
	y.t.Helper()
	if notices := y.Status.Job(1).Notices; len(notices) != 1 || !strings.Contains(notices[0], want) {
		y.t.Fatalf("the notices are %q, want %q in them", notices, want)
	}
}

func TestATaskThatIgnoresItsCheckpointSignalFailsTheThirdTime(t *testing.T) {
	for retries := range 2 {
		y := newSiteCluster(t, pool("p", brief))
		y.ignored = true
		y.submit(checkpointing(task.Step{Name: "solve", Retries: retries}))
		y.run(6 * time.Minute)
		y.expectNotice("task solve:0 starts again, after attempt 1: " +
			"it was still running at its block's end, 30s after its checkpoint signal")
		y.run(time.Hour)
		y.expectStates(1, "failed")
		if tries := y.Status.Task(id(1, 0)).Tries; tries != 3+retries {
			t.Fatalf("with %d retries it had %d attempts", retries, tries)
		}
	}
}

func TestATaskThatCheckpointsInManyBlocksIsPointedOut(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.submit(checkpointing(task.Step{}))
	y.run(time.Hour)
	y.expectNotice("cannot tell whether it makes progress, so see `sortie logs 1 0`")
}

func TestARefusalSaysWhenTheCheckpointSignalIsTooEarly(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.SetFixed(true)
	step := task.Step{Checkpoint: task.Checkpoint{Signal: 10, Before: 5 * time.Minute}}
	needs := task.Needs{CPUs: 1, MinTime: 5*time.Minute + 2*time.Second}
	_, err := y.Jobs.Submit(then(&task.Submission{Client: "c", Job: &task.Job{}}, step, 1, needs))
	if err == nil || !strings.Contains(err.Error(), "its checkpoint signal is due 5m") {
		t.Fatalf("got %v", err)
	}
}

func TestATaskThatIsCutOffInEveryBlockFailsInTheEnd(t *testing.T) {
	y := newSiteCluster(t, pool("p", brief))
	y.fateOf = func(*supply.ActiveBlock) fate { return fate{preempt: 20 * time.Second} }
	y.lasting(time.Minute)
	work := array(1, cores(1))
	work.Steps[0].LostRetries = 2
	y.submit(work)
	y.run(2 * time.Hour)
	y.expectStates(1, "failed")
	if tries := y.Status.Task(id(1, 0)).Tries; tries != 20+1+2 {
		t.Fatalf("it had %d attempts", tries)
	}
}
