package doctor

import (
	"strings"
	"testing"
	"time"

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
		{started + "0 stage small;1 stage large;0 stage large;1 stage barrier", task.Silent, hung, "at the first large message"},
		{started + "0 stage finalize;1 stage threads", task.Exited, failed, "when threads send at once"},
		{started + "0 stage finalize;1 stage finalize", task.Silent, passed, ""},
		{"-1 library X;-1 library X;0 size 1;0 size 1", task.Succeeded, alone, "sees 1 rank"},
	} {
		stdout := probeMark + strings.ReplaceAll(each.printed, ";", "\n"+probeMark) + "\n"
		o := outcome{kind: passed, last: result{Ending: task.Ending{Cause: each.cause}}}
		if o.judge(readProgress(stdout, 2), 2); o.kind != each.kind || !strings.Contains(o.words, each.words) || o.lingers != (o.kind == passed) {
			t.Errorf("%s: got %+v", each.printed, o)
		}
	}
}

func TestASlowMachineGetsMorePatienceThanARunTookThere(t *testing.T) {
	for _, own := range []bool{false, true} {
		s := subject{own: own}
		s.learn(progress{}, 40*time.Second)
		for _, stage := range stages {
			if got := s.patience(stage); got < 80*time.Second {
				t.Errorf("%s gets only %s", stage, got)
			}
		}
	}
}
