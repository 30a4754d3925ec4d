package results

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sortie-hpc/sortie/internal/creates/uptodate"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/task/template"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
)

func claim(t *testing.T, dir string) (*Results, *task.Ending) {
	step := task.Step{Creates: []string{"result"}}
	given := uptodate.Task{
		Job: &task.Job{}, Step: &step, Template: &template.Template{},
		Command: &template.Command{Creates: step.Creates},
	}
	return Claim(attempttest.New(t, step), given, dir, dir)
}

func write(t *testing.T, path string) {
	if err := os.WriteFile(path, []byte("value"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyARecordedSuccessIsSkipped(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		writes        bool
		ends, becomes task.Cause
	}{
		{true, task.Exited, task.Exited},
		{false, task.Succeeded, task.NotCreated},
		{true, task.Succeeded, task.Succeeded},
	} {
		results, early := claim(t, dir)
		if early != nil {
			t.Fatalf("%+v did not start: %+v", c, early)
		}
		if c.writes {
			write(t, filepath.Join(dir, "result"))
		}
		if ending := results.Conclude(task.Ending{Cause: c.ends}, ""); ending.Cause != c.becomes {
			t.Errorf("%+v ended with %+v", c, ending)
		}
	}
	if _, ending := claim(t, dir); ending == nil || !ending.Skipped {
		t.Errorf("after a success: %+v", ending)
	}
}

func TestAnAbandonedAttemptLeavesItsPathsAlone(t *testing.T) {
	dir := t.TempDir()
	results, _ := claim(t, dir)
	write(t, filepath.Join(dir, "result"))
	results.attempt.Abandon()
	results.Conclude(task.Ending{Cause: task.Stopped}, "")
	if _, err := os.Stat(filepath.Join(dir, "result")); err != nil {
		t.Error(err)
	}
}

func TestAPathFromBeforeTheCheckpointSignalProvesNothing(t *testing.T) {
	for _, early := range []bool{false, true} {
		dir := t.TempDir()
		results, _ := claim(t, dir)
		if early {
			write(t, filepath.Join(dir, "result"))
		}
		results.BeforeCheckpoint()
		write(t, filepath.Join(dir, "result"))
		if results.ProvesFinished() == early {
			t.Errorf("wrong for a path that was there early: %t", early)
		}
		results.Conclude(task.Ending{}, "")
	}
}
