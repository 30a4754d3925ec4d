package core_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func (s *holderScript) expectFailure(o task.Ordinal, want string) {
	s.t.Helper()
	if failure := s.locate(o).Failure; !strings.Contains(failure, want) {
		s.t.Fatalf("the failure of call %d is %q, want %q in it", o, failure, want)
	}
}

func (s *holderScript) notices() string { return strings.Join(s.Status.Job(1).Notices, "\n") }

func TestAValueThatWasMadeFromChangedFilesIsNeverTaken(t *testing.T) {
	const finding = "reads params.json, which has changed"
	for reader := range task.Ordinal(2) {
		for _, second := range []string{"second", "another"} {
			s := newChain(t)
			s.lose("a")
			s.locate(1)
			for o, checksum := range []string{"other", second} {
				if p, _ := s.running(task.Ordinal(o)); p.FirstBegan == 0 {
					t.Fatalf("call %d is not told when it first began", o)
				}
				s.otherFiles = map[task.Ordinal]string{reader: finding}
				s.give(task.Ordinal(o), megabyte, checksum)
			}
			if second == "second" {
				s.expectHolders(1, "b")
			} else {
				s.expectFailure(1, finding)
			}
		}
	}
}

func TestAReplacedValueGivesANotice(t *testing.T) {
	s := newChain(t)
	s.remakeChain("first", "second")
	if notices := s.notices(); notices != "" {
		t.Errorf("the same values give the notices %q", notices)
	}
	s = newChain(t)
	s.remakeChain("other", "another")
	s.expectSameAfterRestore()
	if notices := s.notices(); !strings.Contains(notices, "task 1 was lost") {
		t.Errorf("the notices are %q", notices)
	}
}

func TestAValueThatAnActorMayHaveHadNeverChanges(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), nil)
	s.call(takes(), task.Call{Inputs: []task.Ordinal{0}, Once: true})
	s.give(0, megabyte, "first")
	s.running(1)
	s.lose("a")
	s.join("b", 1)
	s.settleValues()
	s.give(0, megabyte, "other")
	s.expectFailure(0, "did not give the same value")
}

func TestAValueIsHandedOverOnceAndThatIsNoLoss(t *testing.T) {
	s := newHolderScript(newCluster(t), func(_ *task.Job, step *task.Step) { step.LostRetries = 1 })
	s.call(takes(), takes(0))
	s.drop(0)
	s.join("a", 1)
	for _, want := range []protocol.Holding{protocol.HandOver, protocol.Hold, protocol.Hold} {
		if p, _ := s.running(0); p.Holding != want {
			t.Fatalf("the holding is %d, want %d", p.Holding, want)
		}
		s.give(0, megabyte, "x")
		s.wants("a", s.names[0], "")
		s.finish(1, 1, task.InputLost)
		s.settleValues()
	}
	s.expectStates(1, "failed canceled")
}

func TestNoValueIsHandedOverToAReaderThatMayNeedItAgain(t *testing.T) {
	for name, attached := range map[string]bool{"feeds an actor": true, "may be retried": false} {
		s := newHolderScript(newCluster(t), func(job *task.Job, _ *task.Step) { job.Attached = attached })
		s.call(takes(), task.Call{Inputs: []task.Ordinal{0}, Once: attached})
		s.drop(0)
		s.join("a", 1)
		if p, _ := s.running(0); p.Holding != protocol.Hold {
			t.Errorf("with a reader that %s, the holding is %d", name, p.Holding)
		}
	}
}

func TestAValueThatIsMadeAgainDoesNotNotifyAgain(t *testing.T) {
	for cause, want := range map[task.Cause]int{task.Succeeded: 1, task.Raised: 2} {
		s := newHolderScript(newCluster(t, 1), func(job *task.Job, _ *task.Step) { job.Notify = "mail me" })
		s.call(takes())
		s.submit(&task.Submission{Client: "script", Seq: 2})
		s.give(0, megabyte, "x")
		s.lose("a")
		s.join("b", 1)
		s.locate(0)
		s.expectSameAfterRestore()
		s.finish(1, 0, cause)
		if got := len(s.Notifications.Pending()); got != want {
			t.Errorf("if the second attempt ends with %q, there are %d notifications, want %d", cause, got, want)
		}
	}
}

func TestAValueThatCanNeverBeStoredFailsOnlyANamedExecutorsCall(t *testing.T) {
	for name, want := range map[string]string{"search": "failed", "": "done"} {
		s := newHolderScript(newCluster(t, 1), func(job *task.Job, _ *task.Step) { job.Name = name })
		s.call(takes())
		s.wait(2 * time.Minute)
		s.give(0, megabyte, "x")
		s.expectOrders("a stores v0")
		s.Values.Table.NeverFits(s.names[0], "the disk is too small")
		s.tell("a", protocol.ValueNews{Unstored: []protocol.ValueID{s.names[0]}})
		s.wait(time.Minute)
		s.expectStates(1, want)
		if slices.Contains(s.orders, "a stores v0") {
			t.Error("the worker is told to try again")
		}
	}
}

func TestTheNextServerDeletesWhatTheLastHadYetToDelete(t *testing.T) {
	s := newChain(t)
	s.must(s.Values.Release(1, api.Release{All: true}))
	s.settle()
	s.expectSameAfterRestore()
	for _, want := range [][]string{{"table"}, nil} {
		s.restart(len(s.journal))
		s.settleValues()
		s.settle()
		s.expectDeleted(want...)
	}
}

func TestOnlyAFewValuesMoveOffAWorkerAtATime(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), nil)
	for o := range task.Ordinal(50) {
		s.call(takes())
		s.give(o, megabyte, "x")
	}
	s.join("b", 1)
	for o := range task.Ordinal(50) {
		if s.Values.Table.Departures.Evacuate(s.worker("a").id) {
			t.Fatalf("the worker may go after %d moves", o)
		}
		s.settleValues()
		if moves := len(s.Status.Workers()[1].Values.Transfers); moves != min(16, 50-int(o)) {
			t.Fatalf("after %d moves, %d are under way", o, moves)
		}
		s.holds("b", s.names[o], megabyte, true)
	}
}

func TestAWorkerThatDoesNotAnswerIsNoSafeHolder(t *testing.T) {
	s := newHolderScript(newCluster(t, 1), nil)
	s.call(takes())
	s.give(0, megabyte, "x")
	s.join("b", 1)
	s.holds("b", s.names[0], megabyte, true)
	s.Workers.Disconnected(s.worker("b").id)
	if s.Values.Table.Departures.Evacuate(s.worker("a").id) {
		t.Error("the only worker that answers may go")
	}
	s.expectOrders("a stores v0")
}
