package mpi

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/report"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/tasks"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestAProbeIsJudgedByItsSlowestRank(t *testing.T) {
	const started = "-1 library X;-1 library X;0 size 2;1 size 2;"
	for _, each := range []struct {
		printed string
		cause   task.Cause
		kind    outcomeKind
		words   string
	}{
		{"-1 library X", task.Silent, hung, "while its ranks are launched"},
		{"-1 library X;-1 library X;0 size 2;0 stage small", task.Silent, hung, "in MPI_Init"},
		{started + "0 stage small;1 stage large;0 stage large;1 stage barrier", task.Silent, hung,
			"at the first large message"},
		{started + "0 stage finalize;1 stage threads", task.Exited, failed, "when threads send at once"},
		{started + "0 stage finalize;1 stage finalize", task.Silent, passed, ""},
		{"-1 library X;-1 library X;0 size 1;0 size 1", task.Succeeded, alone, "sees 1 rank"},
	} {
		stdout := probeMark + strings.ReplaceAll(each.printed, ";", "\n"+probeMark) + "\n"
		o := outcome{kind: passed, last: tasks.Result{Ending: task.Ending{Cause: each.cause}}}
		o.judge(readProgress(stdout, 2), 2)
		if o.kind != each.kind || !strings.Contains(o.words, each.words) || o.finalizeHangs != (o.kind == passed) {
			t.Errorf("%s: got %+v", each.printed, o)
		}
	}
}

func TestASlowMachineMayBeSilentForLongerThanARunTookThere(t *testing.T) {
	for _, own := range []bool{false, true} {
		p := program{own: own}
		p.learn(progress{}, 40*time.Second)
		for _, stage := range stages {
			if got := p.silenceLimit(stage); got < 80*time.Second {
				t.Errorf("%s gets only %s", stage, got)
			}
		}
	}
}

// fakeRunner lets a task pass as many times as it says for the task's variables.
type fakeRunner map[string]int

func (f fakeRunner) Run(_ context.Context, t tasks.Task) tasks.Result {
	env := strings.Join(t.Env, " ")
	f[env]--
	if f[env] < 0 {
		return tasks.Result{Ending: task.Ending{Cause: task.Exited}}
	}
	return tasks.Result{Ending: task.Ending{Cause: task.Succeeded}}
}

func TestAFixMustPassTwice(t *testing.T) {
	trials := trials{
		runner:   fakeRunner{"A=1 X=lucky": 1, "A=1 X=good": 2, "A=1 X=later": 2},
		recorder: &report.Recorder{Progress: func(string) {}},
		fix:      costing("", "A=1"),
	}
	settings := []setting{costing("", "X=bad"), costing("", "X=lucky"), costing("", "X=good"), costing("", "X=later")}
	p := &program{runs: [][]string{{"solver"}}, own: true}
	winner, outcomes := trials.search(t.Context(), p, task.Needs{Ranks: 2, Nodes: 1}, settings)
	if winner != 2 || !strings.HasPrefix(outcomes[1].words, "passed once, but") || outcomes[3].kind != unfinished {
		t.Errorf("got %d, with %+v", winner, outcomes)
	}
}
