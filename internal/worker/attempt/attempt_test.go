package attempt_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
)

func TestWorkThatHangsIsLeftBehindAtAStopAndUndoneLater(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	answers, undone := make(chan struct{}), make(chan struct{})
	ending := a.UnlessStopped("a file", func(context.Context) {
		a.Stop(task.Ending{Cause: task.Stopped, Reason: "first"})
		a.Stop(task.Ending{Cause: task.Stopped, Reason: "second"})
		<-answers
	}, func() { close(undone) })
	if ending == nil || ending.Reason != "first" {
		t.Errorf("got %+v", ending)
	}
	close(answers)
	<-undone
}

func TestWorkThatHangsRunsOutOfTimeAndSaysWhatItWaitedFor(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	a.Time = time.Millisecond
	ending := a.UnlessStopped("/hung/dir", func(ctx context.Context) { <-ctx.Done() }, nil)
	if ending == nil || ending.Cause != task.TimedOut || !strings.Contains(ending.Reason, "/hung/dir") {
		t.Errorf("got %+v", ending)
	}
}

func TestAFailedStartHasTheShellsCodeAndCostsNoRetryWithoutAServer(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	missing := a.NotStarted(program.StartError{Err: fmt.Errorf("no %s", "program"), Code: program.CodeNotFound})
	if missing.Cause != task.NotStarted || missing.ExitCode != 127 || missing.Reason != "no program (on node)" {
		t.Errorf("got %+v", missing)
	}
	if ending := a.NotStarted(fmt.Errorf("cannot fetch: %w", client.ErrNoServer)); ending.Cause != task.Interrupted {
		t.Errorf("got %+v", ending)
	}
}

func TestAFailureWhileTheWorkerLeavesIsAnInterruption(t *testing.T) {
	a := attempttest.New(t, task.Step{})
	failure := task.Ending{Cause: task.Exited, ExitCode: 1}
	if ending := a.UnlessInterrupted(failure); ending.Cause != task.Exited {
		t.Errorf("before: %+v", ending)
	}
	a.Stop(task.Ending{Cause: task.Interrupted})
	if ending := a.UnlessInterrupted(failure); ending.Cause != task.Interrupted {
		t.Errorf("after: %+v", ending)
	}
}
