package conn

import (
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
)

func TestInputsThatNoFrameHoldsBecomeAReason(t *testing.T) {
	values := []task.Value{{Data: make([]byte, task.MaxInlineValue)}}
	valuesAt := func(protocol.Ref) []task.Value { return values }

	fits := &protocol.Assignment{InputRefs: make([]protocol.Ref, 30_000)}
	size := addInputs(fits, valuesAt)
	if size < 30_000*task.MaxInlineValue || len(fits.Inputs) != 30_000 || fits.Fault != "" {
		t.Errorf("got %d inputs of %d bytes, and the reason %q", len(fits.Inputs), size, fits.Fault)
	}
	over := &protocol.Assignment{InputRefs: make([]protocol.Ref, 1<<16)}
	addInputs(over, valuesAt)
	want := "its small inputs come to 2G, over the limit of 960M for one call; combine them in several calls first"
	if over.Inputs != nil || over.Fault != want {
		t.Errorf("got %d inputs, and the reason %q", len(over.Inputs), over.Fault)
	}
}
