package worker

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

func TestABlocksWorkerWaitsAMinuteForItsFirstContact(t *testing.T) {
	silent := &wire.UnreachableError{Host: "login", Answers: []string{"10.0.0.1:7: no answer"}}
	for _, embedded := range []bool{false, true} {
		w := &worker{Config: Config{Tag: "block", Patience: 10 * time.Minute}, embedded: embedded}
		if err := w.giveUp(silent, time.Now().Add(-40*time.Second), false); err != nil {
			t.Errorf("after 40 s: %v", err)
		}
		if err := w.giveUp(silent, time.Now().Add(-61*time.Second), false); err == nil || !strings.Contains(err.Error(), "10.0.0.1:7") {
			t.Errorf("after a minute: %v", err)
		}
	}
}

func TestManyRecordsAreCutIntoFramesBehindTheHello(t *testing.T) {
	half := protocol.Records{Batch: api.Records{Data: [][]byte{make([]byte, frameBudget/2)}}}
	f := &frame{FromWorker: protocol.FromWorker{Hello: &protocol.Hello{}}}
	var conn bytes.Buffer
	var first protocol.FromWorker
	if err := errors.Join(f.addRecords(&conn, []protocol.Records{half, half, half}), wire.ReadFrame(&conn, &first)); err != nil {
		t.Fatal(err)
	}
	if first.Hello == nil || len(first.Records) != 2 || f.Hello != nil || len(f.Records) != 1 {
		t.Errorf("%d batches were written with the hello %v, and %d are left with %v", len(first.Records), first.Hello, len(f.Records), f.Hello)
	}
}
