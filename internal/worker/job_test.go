package worker

import (
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAScriptsChangesCountWhereTheJobsOwnDo(t *testing.T) {
	j := &job{Job: &task.Job{Cwd: "/old", Env: []string{"KEPT=1", "GONE=1", "SET=1"}}}
	changes := []string{"GONE", "SET=2", "PMI_RANK=3"}
	for _, c := range []struct {
		ownEnv, clean bool
		cwd           string
		env           []string
	}{
		{cwd: "/new", env: []string{"KEPT=1", "SET=2"}},
		{clean: true, cwd: "/new"},
		{ownEnv: true, cwd: "/old", env: []string{"KEPT=1", "GONE=1", "SET=1"}},
	} {
		w := &worker{Config: Config{OwnEnv: c.ownEnv}}
		s := w.newStep(j, &task.Step{Source: task.Commands, JobCwd: "/new", JobEnv: changes, CleanEnv: c.clean})
		if err := s.prepare(); err != nil {
			t.Fatal(err)
		}
		env := slices.DeleteFunc(s.env, func(v string) bool { return !slices.Contains(j.Env, v) && !slices.Contains(changes, v) })
		if s.jobCwd != c.cwd || !slices.Equal(env, c.env) {
			t.Errorf("%+v: got %s and %q", c, s.jobCwd, env)
		}
	}
}

func TestStepsWithOtherChangesShareNoRunner(t *testing.T) {
	keys := map[string]bool{}
	steps := []task.Step{{}, {JobCwd: "/new"}, {JobEnv: []string{"K=1"}}, {Env: []string{"K=1"}}}
	for _, given := range steps {
		keys[new(worker).newStep(&job{Job: &task.Job{}}, &given).runnerKey] = true
	}
	if len(keys) != len(steps) {
		t.Errorf("the keys are %v", keys)
	}
}
