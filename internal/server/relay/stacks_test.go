package relay

import (
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
)

func TestEachQuestionAboutStacksGetsOneAnswer(t *testing.T) {
	stacks := Stacks{}
	w, responsive := connect()
	_, broken := connect()
	answered := stacks.Ask(responsive, protocol.StacksQuestion{ID: 1})
	cut := stacks.Ask(broken, protocol.StacksQuestion{ID: 2})
	away := stacks.Ask(nil, protocol.StacksQuestion{ID: 3})

	stacks.Closed(broken)
	stacks.Answer(&protocol.StacksAnswer{ID: 1})
	stacks.Answer(&protocol.StacksAnswer{ID: 1, Fault: "a second answer"})
	if len(w.questions) != 1 || len(stacks) != 0 {
		t.Fatalf("the worker got %v, and %v are still open", w.questions, stacks)
	}
	if fault := (<-answered).Fault; fault != "" {
		t.Errorf("the worker that answered has the fault %q", fault)
	}
	if fault := (<-cut).Fault; !strings.Contains(fault, "ended before") {
		t.Errorf("the worker whose link broke has the fault %q", fault)
	}
	if fault := (<-away).Fault; !strings.Contains(fault, "not connected") {
		t.Errorf("the worker that is away has the fault %q", fault)
	}
}
