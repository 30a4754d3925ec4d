package supervise

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
	"github.com/sortie-hpc/sortie/internal/worker/launch"
)

func script(t *testing.T, text string) *attempt.Attempt {
	return attempttest.New(t, task.Step{Argv: []string{"sh", "-c", text}})
}

// run runs an attempt, and returns its ending and its stdout. Once it has printed, afterOutput is called, if it is set.
func run(t *testing.T, a *attempt.Attempt, brief bool, afterOutput func()) (task.Ending, string) {
	l, unprepared := launch.Prepare(a, launch.NewJob(a.Host, &task.Job{Cwd: t.TempDir()}, nil).NewStep(a.Step))
	watch, err := process.NewWatch()
	if unprepared != nil || err != nil {
		t.Fatal(unprepared, err)
	}
	defer watch.Close()
	ended := make(chan task.Ending)
	go func() {
		var commands Commands
		defer commands.ReleaseThread()
		ended <- l.Close(commands.Run(l, watch, brief))
	}()
	if afterOutput != nil {
		attempttest.Await(t, "output", func() bool { return a.Output.Size(0) > 0 })
		afterOutput()
		watch.Wake()
	}
	ending := <-ended
	chunk, _ := a.Output.Read(0, 0, 1<<20)
	return ending, string(chunk.Data)
}

func TestACommandGivesItsOutputAndItsCodeWithOrWithoutASpawnerThread(t *testing.T) {
	for _, brief := range []bool{false, true} {
		for _, text := range []string{"echo out; exit 3", "sleep 0.05; echo out; exit 3"} {
			ending, printed := run(t, script(t, text), brief, nil)
			if ending.Cause != task.Exited || ending.ExitCode != 3 || printed != "out\n" {
				t.Errorf("%q, brief %t: got %+v and %q", text, brief, ending, printed)
			}
		}
	}
}

func TestShellTextNamesTheCommandThatFailed(t *testing.T) {
	ending, printed := run(t, attempttest.New(t, task.Step{Shell: "false; echo too far"}), false, nil)
	if ending.Cause != task.Exited || !strings.Contains(ending.Reason, "false") || printed != "" {
		t.Errorf("got %+v and %q", ending, printed)
	}
}

func TestACommandPastItsTimeIsEnded(t *testing.T) {
	a := script(t, "exec sleep 100")
	a.Time = 50 * time.Millisecond
	if ending, _ := run(t, a, true, nil); ending.Cause != task.TimedOut || ending.ExitCode != 124 {
		t.Errorf("got %+v", ending)
	}
}

func TestACommandOverItsMemoryIsEnded(t *testing.T) {
	a := script(t, "exec sleep 100")
	a.Share.Mem = 1
	if ending, _ := run(t, a, false, nil); ending.Cause != task.OutOfMemory {
		t.Errorf("got %+v", ending)
	}
}

func TestASilentCommandIsStopped(t *testing.T) {
	a := script(t, "echo started; exec sleep 100")
	a.Step.Silence = time.Millisecond
	if ending, _ := run(t, a, false, func() { WatchSilence(t.Context(), a) }); ending.Cause != task.Silent {
		t.Errorf("got %+v", ending)
	}
}

func TestAStoppedCommandMaySaveUnlessItWasAbandoned(t *testing.T) {
	for _, abandoned := range []bool{false, true} {
		a := script(t, "trap 'echo saved; exit' TERM; echo started; while :; do sleep 0.01; done")
		ending, printed := run(t, a, false, func() {
			if abandoned {
				a.Abandon()
			}
			a.Stop(task.Ending{Cause: task.Stopped})
		})
		if ending.Cause != task.Stopped || strings.Contains(printed, "saved") == abandoned {
			t.Errorf("abandoned %t: got %+v and %q", abandoned, ending, printed)
		}
	}
}

func TestACommandThatDiesOfItsCheckpointSignalHasSavedNothing(t *testing.T) {
	a := script(t, "exec sleep 100")
	a.Step.Checkpoint = task.Checkpoint{Signal: int(syscall.SIGUSR1), Before: time.Hour}
	a.Host.End = time.Now().Add(time.Minute)
	if ending, _ := run(t, a, false, nil); ending.Cause != task.CheckpointFailed {
		t.Errorf("got %+v", ending)
	}
}

func TestALaterEventCanShowTheFirstVerdictToBeAConsequence(t *testing.T) {
	a := script(t, "true")
	g := NewGroup(launch.Plain(a, launch.NewJob(a.Host, &task.Job{}, nil).NewStep(a.Step)), nil)
	g.BlameLauncher(1, "mpirun ended a rank", false)
	if !g.Blame(task.Ending{Cause: task.Exited, Reason: "first"}) || g.Blame(task.Ending{Cause: task.Exited}) {
		t.Errorf("the first rank to fail is not blamed: %+v", g.Verdict.Ending)
	}
	g.BlameAbort(&task.Abort{ExitCode: 7})
	g.Terminate(task.Ending{Cause: task.Stopped})
	if !g.Verdict.Is(task.Aborted) {
		t.Errorf("got %+v", g.Verdict.Ending)
	}
}
