package runner

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
)

// The server's recall arrives on another goroutine than the one that reads results.
func TestTakingBackLeavesResultsWhole(t *testing.T) {
	const rounds = 2000
	r, results, err := newRunner(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer process.Close(results)

	offered := make(chan protocol.AttemptID)
	done := make(chan struct{})
	defer func() { close(offered); <-done }()
	go func() {
		defer close(done)
		for want := range offered {
			if want == 0 {
				continue
			}
			if got := r.TakeBack(); len(got) != 1 || got[0] != want {
				t.Errorf("took back %v, not %d", got, want)
			}
		}
	}()

	value := bytes.Repeat([]byte("v"), 100)
	result := append(order.AppendUint64(nil, 7), make([]byte, resultHeader-12)...)
	result = append(order.AppendUint32(result, uint32(len(value))), value...)
	for id := protocol.AttemptID(100); id < rounds && !t.Failed(); id++ {
		r.Offer(&Call{Attempt: id, Args: make([]byte, 200)})
		if _, err := unix.Write(results, result); err != nil {
			t.Fatal(err)
		}
		offered <- id
		if got, _ := r.Collect(); len(got) != 1 || got[0].Attempt != 7 || !bytes.Equal(got[0].Value, value) {
			t.Fatalf("collected %+v", got)
		}
		offered <- 0 // the other has finished
	}
}
