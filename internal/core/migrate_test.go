package core

import (
	"bytes"
	"maps"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// storedValues is a history that holds each value in a segment of its own, from 100.
type storedValues [][]byte

func (v *storedValues) Add(task.JobID, protocol.AttemptID, *Past) protocol.Ref {
	panic("no attempt ends")
}

func (v *storedValues) AddValue(_ task.JobID, data []byte) protocol.Ref {
	*v = append(*v, data)
	return protocol.Segment(99 + len(*v)).At(0)
}

func TestFormat1KeepsItsSegmentsAndMovesItsArguments(t *testing.T) {
	type keys = map[string]any
	large, small := bytes.Repeat([]byte("a"), 30_000), []byte("b")
	state, history := New(nil), &storedValues{}
	if err := state.Restore(codec.Encode(keys{
		"Pools": keys{"p": keys{"Name": "p", "SetupFailure": "module: not found"}},
		"Jobs": map[int]keys{1: {
			"ID": 1, "Spec": keys{}, "FirstRef": protocol.Segment(2).At(10), "LastRef": protocol.Segment(4).At(10),
			"Calls": map[int]keys{0: {"args": keys{"data": large}}, 1: {"args": keys{"data": small}}},
		}},
	})); err != nil {
		t.Fatal(err)
	}
	state.Migrate()
	state.MigrateValues(history)

	snapshot, next := state.Snapshot(), New(nil)
	err := next.Restore(snapshot)
	if err != nil || len(snapshot) > 2000 || bytes.Contains(snapshot, []byte("FirstRef")) {
		t.Fatalf("a snapshot of %d bytes: %v", len(snapshot), err)
	}
	if used := next.View.UsedSegments(); !maps.Equal(used, map[protocol.Segment]task.JobID{2: 1, 3: 1, 4: 1, 100: 1}) {
		t.Errorf("it uses the segments %v", used)
	}
	calls := next.jobs.byID[1].Calls
	moved := protocol.Ref(calls[0].Args.Stored) == protocol.Segment(100).At(0) && bytes.Equal((*history)[0], large)
	if !moved || !bytes.Equal(calls[1].Args.Data, small) {
		t.Errorf("its calls are %v and %v", calls[0], calls[1])
	}
}
