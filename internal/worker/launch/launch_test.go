package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sortie-hpc/sortie/internal/system/environ"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
)

func prepare(t *testing.T, a *attempt.Attempt, job task.Job) *Launch {
	l, ending := Prepare(a, NewJob(a.Host, &job, nil).NewStep(a.Step))
	if ending != nil {
		t.Fatalf("it did not start: %+v", ending)
	}
	return l
}

func TestAScriptsChangesCountWhereTheJobsOwnDo(t *testing.T) {
	inherited := []string{"KEPT=1", "GONE=1", "SET=1"}
	changes := []string{"GONE", "SET=2", "PMI_RANK=3"}
	t.Setenv("SET", "1") // the worker's own
	for _, c := range []struct {
		ownEnv, clean bool
		cwd           string
		env           []string
	}{
		{cwd: "/new", env: []string{"KEPT=1", "SET=2"}},
		{clean: true, cwd: "/new"},
		{ownEnv: true, cwd: "/own", env: []string{"SET=1"}},
	} {
		job := NewJob(&attempt.Host{OwnEnv: c.ownEnv, Cwd: "/own"}, &task.Job{Cwd: "/old", Env: inherited}, nil)
		s := job.NewStep(&task.Step{Source: task.Commands, JobCwd: "/new", JobEnv: changes, CleanEnv: c.clean})
		if err := s.prepare(); err != nil {
			t.Fatal(err)
		}
		known := slices.Concat(inherited, changes)
		env := slices.DeleteFunc(s.env, func(variable string) bool { return !slices.Contains(known, variable) })
		if s.Dir != c.cwd || !slices.Equal(env, c.env) {
			t.Errorf("%+v: got %s and %q", c, s.Dir, env)
		}
	}
}

func TestACallThatComesWithAReasonFailsWithIt(t *testing.T) {
	a := attempttest.New(t, task.Step{Source: task.Calls})
	a.Fault = "too large"
	_, ending := Prepare(a, NewJob(a.Host, &task.Job{}, nil).NewStep(a.Step))
	if ending == nil || ending.Cause != task.NotStarted || ending.Reason != "too large (on node)" {
		t.Errorf("got %+v", ending)
	}
}

func TestATaskHasItsOwnVariablesAndNotThoseOfItsSubmittersLaunch(t *testing.T) {
	a := attempttest.New(t, task.Step{Argv: []string{"true"}, Env: []string{"OWN=1"}})
	a.Share.Cores = []int{0, 1}
	job := task.Job{Cwd: "/", Env: []string{"SLURM_NTASKS=9", "SLURM_ARRAY_TASK_ID=4", "SORTIE_CPUS=9"}}
	env := prepare(t, a, job).Env(WholeShare)
	wanted := map[string]string{"OWN": "1", "SLURM_NTASKS": "", "SLURM_ARRAY_TASK_ID": "4", "SORTIE_CPUS": "2"}
	for name, value := range wanted {
		if got := environ.Get(env, name); got != value {
			t.Errorf("%s is %q", name, got)
		}
	}
}

func TestAMissingProgramHasTheShellsCode(t *testing.T) {
	a := attempttest.New(t, task.Step{Argv: []string{"no-such-program"}})
	l := prepare(t, a, task.Job{Cwd: "/"})
	_, _, err := l.Start(&process.Spec{Env: l.Env(WholeShare)})
	if ending := a.NotStarted(err); ending.ExitCode != 127 || !strings.Contains(ending.Reason, "no-such-program") {
		t.Errorf("got %+v", ending)
	}
}

func TestALaterAttemptDoesNotShareItsOutputFileWithAnEarlierOne(t *testing.T) {
	job := task.Job{Cwd: t.TempDir()}
	step := task.Step{Argv: []string{"true"}, Stdout: "logs/out"}
	earlier := prepare(t, attempttest.New(t, step), job)
	again := attempttest.New(t, step)
	again.Again = true
	later := prepare(t, again, job)
	later.Output.Print(0, []byte("later"))
	earlier.Output.Print(0, []byte("earlier"))
	earlier.Close(task.Ending{})
	later.Close(task.Ending{})
	if text, _ := os.ReadFile(filepath.Join(job.Cwd, "logs/out")); string(text) != "later" {
		t.Errorf("the file holds %q", text)
	}
}

func TestOutputThatCannotBeWrittenIsNoSuccess(t *testing.T) {
	l := prepare(t, attempttest.New(t, task.Step{Argv: []string{"true"}, Stdout: "/dev/full"}), task.Job{Cwd: "/"})
	l.Output.Print(0, []byte("text"))
	if ending := l.Close(task.Ending{}); ending.Cause != task.Exited {
		t.Errorf("got %+v", ending)
	}
}

func TestWhatAnEndingMeansAfterTheCheckpointSignal(t *testing.T) {
	const signal = int(syscall.SIGUSR1)
	c := Checkpoint{Signaled: true, step: &task.Step{Checkpoint: task.Checkpoint{Signal: signal}}}
	for given, wanted := range map[task.Ending]task.Cause{
		{}: task.Checkpointed,
		{Cause: task.Exited, ExitCode: 128 + signal}:                 task.Checkpointed,
		{Cause: task.Exited, ExitCode: 128 + signal, Signal: signal}: task.CheckpointFailed,
		{Cause: task.Exited, ExitCode: 1}:                            task.Exited,
	} {
		if got := c.judge(given, nil); got.Cause != wanted {
			t.Errorf("%+v became %+v", given, got)
		}
	}
}
