package task

import (
	"strings"
	"testing"
)

func TestThePartThatCausedAnEndDecidesIt(t *testing.T) {
	for want, parts := range [][]Ending{
		{{Cause: Exited, Ended: 1}, {Cause: Exited, Ended: 2}, {Cause: LauncherFailed}},
		{{Cause: Exited, Ended: 1}, {Cause: Aborted, Ended: 2}, {Cause: Stopped}},
		{{Cause: Aborted, Ended: 1}, {Cause: Succeeded}, {Cause: Lost, Ended: 9}},
		{{Cause: Checkpointed}, {Cause: Checkpointed}, {Cause: Stopped}, {Cause: Exited, Ended: 9}},
	} {
		if whole, got := Combine(parts); got != want || whole.Cause != parts[want].Cause {
			t.Errorf("%v: part %d decided %q, want part %d", parts, got, whole.Cause, want)
		}
	}
}

func TestAnAbortThatAStoppedPartHeardOfCountsOnlyIfItExplainsTheEnd(t *testing.T) {
	stopped := Ending{Cause: Stopped, Abort: &Abort{Reason: "it aborted", ExitCode: 7}}
	for other, want := range map[Ending]Cause{
		{Cause: Exited, ExitCode: 7}:         Aborted,
		{Cause: LauncherFailed, ExitCode: 1}: Aborted,
		{Cause: Exited, ExitCode: 3}:         Exited,
		{Cause: Stopped}:                     Stopped,
	} {
		if whole, _ := Combine([]Ending{stopped, other}); whole.Cause != want || whole.Abort != nil {
			t.Errorf("with %v: got %v, want %q", other, whole, want)
		}
	}
}

func TestAHangNamesTheMissingOfEveryPartWithinBounds(t *testing.T) {
	parts := []Ending{{Cause: Hung, Reason: "late"}}
	if whole, _ := Combine(parts); !strings.Contains(whole.Reason, "sortie doctor") {
		t.Error(whole.Reason)
	}
	for range mostMissing + 2 {
		parts = append(parts, Ending{Cause: Stopped, Missing: "rank 1 on b"})
	}
	whole, _ := Combine(parts)
	if strings.Count(whole.Reason, "rank 1 on b") != mostMissing || !strings.Contains(whole.Reason, "2 more hosts") {
		t.Error(whole.Reason)
	}
}
