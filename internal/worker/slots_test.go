package worker

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt/attempttest"
	"github.com/sortie-hpc/sortie/internal/worker/node/oom"
	"github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox"
)

// server gives orders to real slots, and reads their mailbox.
type server struct {
	*testing.T
	slots    *slots
	dir      string
	messages *mailbox.Connection
	endings  map[protocol.AttemptID]task.Ending
	recalled protocol.Recalled
}

func newServer(t *testing.T) *server {
	host := attempttest.New(t, task.Step{}).Host
	s := &server{T: t, slots: newSlots(host, &oom.Kills{}), dir: t.TempDir()}
	s.endings = map[protocol.AttemptID]task.Ending{}
	host.Link.Update(func(m *mailbox.Mailbox) { s.messages = m.Connect(nil) })
	t.Cleanup(func() {
		s.slots.Leave("the test has ended")
		s.slots.running.Wait()
	})
	return s
}

func (s *server) order(orders ...protocol.Order) { s.slots.obey(&protocol.ToWorker{Orders: orders}) }

// start is the order to run some text in the one slot.
func (s *server) start(id protocol.AttemptID, text string) protocol.Order {
	return protocol.Order{Start: &protocol.Assignment{
		Held: protocol.Held{Attempt: id, Slot: 1}, StepIndex: int(id),
		Job: &task.Job{Cwd: s.dir}, Step: &task.Step{Argv: []string{"sh", "-c", text}},
	}}
}

// startTwo leaves attempt 1 running, and attempt 2 waiting behind it.
func (s *server) startTwo() {
	s.order(s.start(1, "touch started; exec sleep 100"), s.start(2, "true"))
	attempttest.Await(s.T, "the start", func() bool {
		_, err := os.Stat(filepath.Join(s.dir, "started"))
		return err == nil
	})
}

func (s *server) read() {
	s.slots.host.Link.Update(func(*mailbox.Mailbox) {
		for s.messages.Take(nil) {
			_ = s.messages.Write(func(frame *protocol.FromWorker) error {
				for _, report := range frame.Reports {
					s.endings[report.Attempt] = report.Ending
				}
				if frame.Recalled != nil {
					s.recalled = *frame.Recalled
				}
				return nil
			})
		}
	})
}

func (s *server) ending(id protocol.AttemptID) task.Ending {
	attempttest.Await(s.T, "a report", func() bool {
		s.read()
		return s.endings[id].Ended != 0
	})
	return s.endings[id]
}

func (s *server) holds() (count int) {
	s.slots.mu.Lock()
	defer s.slots.mu.Unlock()
	return len(s.slots.attempts)
}

func TestASlotRunsItsAttemptsOnceEachAndKeepsThemUntilTheyAreAcknowledged(t *testing.T) {
	s := newServer(t)
	s.order(s.start(1, "echo 1 >> log"), s.start(2, "echo 2 >> log"), s.start(1, "echo again >> log"))
	s.ending(2)
	if log, _ := os.ReadFile(filepath.Join(s.dir, "log")); string(log) != "1\n2\n" {
		t.Errorf("the log is %q", log)
	}
	s.order(protocol.Order{Ack: 1})
	if s.holds() != 1 {
		t.Errorf("it holds %d attempts", s.holds())
	}
	s.order(protocol.Order{Ack: 2})
	s.slots.host.Link.Update(func(m *mailbox.Mailbox) {
		if !m.Empty() {
			t.Error("the next hello would list an acknowledged attempt")
		}
	})
}

func TestARecallReturnsOnlyWhatHasNotStarted(t *testing.T) {
	s := newServer(t)
	s.startTwo()
	s.order(protocol.Order{Recall: []protocol.AttemptID{1, 2}}, protocol.Order{Stop: 1})
	if ending := s.ending(1); ending.Cause != task.Stopped {
		t.Errorf("got %+v", ending)
	}
	kept, returned := s.recalled.Kept, s.recalled.Returned
	if !slices.Equal(kept, []protocol.AttemptID{1}) || !slices.Equal(returned, []protocol.AttemptID{2}) {
		t.Errorf("it kept %v, and returned %v", kept, returned)
	}
}

func TestALostConnectionGivesBackWhatWaitsAndStaleAttemptsHaveEndedByTheWelcomesEnd(t *testing.T) {
	s := newServer(t)
	s.startTwo()
	s.slots.giveBackWaiting()
	running := s.slots.unfinished()
	if len(running) != 1 || running[0].attempt.Attempt != 1 {
		t.Fatalf("%d attempts are left", len(running))
	}
	s.order(protocol.Order{Welcome: &protocol.Welcome{Stale: []protocol.AttemptID{1}}})
	if s.holds() != 0 || running[0].attempt.Processes()[0].Exit() == nil {
		t.Error("the stale attempt is still there")
	}
}

func TestALeavingWorkerInterruptsWhatRunsAndStartsNothing(t *testing.T) {
	s := newServer(t)
	s.startTwo()
	s.order(protocol.Order{Leave: true}, s.start(3, "true"))
	if ending := s.ending(1); ending.Cause != task.Interrupted || ending.Reason != "the cluster was stopped (on node)" {
		t.Errorf("got %+v", ending)
	}
	if !slices.Equal(s.recalled.Returned, []protocol.AttemptID{2, 3}) {
		t.Errorf("it returned %v", s.recalled.Returned)
	}
}
