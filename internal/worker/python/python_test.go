package python

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/python/runner"
)

// finishOnly is a slot for calls that never reach a runner.
type finishOnly struct {
	Slot
	ending task.Ending
}

func (s *finishOnly) Finish(_ *attempt.Attempt, ending task.Ending) { s.ending = ending }

func TestAPythonThatCannotStartFailsCallsWithItsWordsAndIsTriedOnce(t *testing.T) {
	dir := t.TempDir()
	broken := "#!/bin/sh\necho x >> starts; echo no encodings; exit 1\n"
	if err := os.WriteFile(filepath.Join(dir, "python3"), []byte(broken), 0o700); err != nil {
		t.Fatal(err)
	}
	a := attempttest.New(t, task.Step{Source: task.Calls})
	a.Args = &task.Value{}
	a.Share.Ranks = 1
	given := &task.Job{Cwd: dir, Env: []string{"PATH=" + dir}, Python: &task.Python{Executable: "python3.99"}}
	job := launch.NewJob(a.Host, given, &scratch.Subfolder{In: a.Host.Scratch, Name: "job"})
	pool := NewPool(a.Host, 1, job)
	defer pool.Close()
	for range 2 {
		slot := &finishOnly{}
		pool.ForStep(job.NewStep(a.Step)).Run(a, slot)
		if slot.ending.Cause != task.NotStarted || !strings.Contains(slot.ending.Reason, "no encodings") {
			t.Errorf("got %+v", slot.ending)
		}
	}
	if starts, _ := os.ReadFile(filepath.Join(dir, "starts")); string(starts) != "x\n" {
		t.Errorf("it was started %d times", len(starts)/2)
	}
}

func TestStepsWithOtherChangesShareNoRunner(t *testing.T) {
	job := launch.NewJob(&attempt.Host{}, &task.Job{}, nil)
	keys := map[string]bool{}
	steps := []task.Step{{}, {JobCwd: "/new"}, {JobEnv: []string{"K=1"}}, {Env: []string{"K=1"}}}
	for _, given := range steps {
		keys[new(Pool).ForStep(job.NewStep(&given)).key] = true
	}
	if len(keys) != len(steps) {
		t.Errorf("the keys are %v", keys)
	}
}

func TestAResultCountsUnlessItsCallWasBeingEndedOrLostItsFiles(t *testing.T) {
	a := attempttest.New(t, task.Step{Source: task.Calls})
	f := &feed{runner: &warmRunner{}, verdict: task.Ending{Cause: task.TimedOut}}
	if ending := f.judge(a, &runner.Result{Value: []byte("1")}); ending.Cause != task.Succeeded {
		t.Errorf("a plain result gave %+v", ending)
	}
	lost := &runner.Result{Raised: true, Summary: "No such file or directory: " + string(a.Host.Scratch) + "/value"}
	if ending := f.judge(a, lost); ending.Cause != task.Interrupted || f.runner.mayTake(0) {
		t.Errorf("a lost file gave %+v", ending)
	}
	f.target = a
	if ending := f.judge(a, &runner.Result{Value: []byte("2")}); ending.Cause != task.TimedOut {
		t.Errorf("a call that returned at SIGTERM gave %+v", ending)
	}
	if values := a.Product.Values; len(values) != 1 || string(values[0].Data) != "1" {
		t.Errorf("the values are %+v", values)
	}
}

func TestTheWorkerSleepsThroughAtMostHalfOfARunnersWork(t *testing.T) {
	const ms = time.Millisecond
	for work, wanted := range map[time.Duration]time.Duration{ms: 0, 9 * ms: 4 * ms, time.Hour: longestSleep} {
		if got := sleepFor(work); got != wanted {
			t.Errorf("for %s of work it sleeps %s", work, got)
		}
	}
}

func TestARunnerThatWasToldToStopStillGetsAFileAndItsWaitDoesNotCount(t *testing.T) {
	a := attempttest.New(t, task.Step{Source: task.Calls})
	a.NoteStop(task.Ending{Cause: task.Interrupted})
	var file resultFile
	began, asked := time.Now().Add(-time.Hour), time.Now()
	if from := file.limitFrom(began, asked); !from.Equal(began) {
		t.Errorf("a running call's limit counts from %s", from)
	}
	file.provide(&launch.Launch{Attempt: a}, &runner.Runner{}, 100)
	attempttest.Await(t, "the file", func() bool { return len(file.draft) > 0 })
	if from := file.limitFrom(began, time.Now()); from.Before(asked) {
		t.Errorf("the limit on writing counts from %s", from)
	}
	if file.take() == nil {
		t.Error("it got no file")
	}
}
