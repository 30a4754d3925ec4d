package worker

import (
	"context"
	"net"
	"syscall"
	"testing"

	"github.com/sortie-hpc/sortie/internal/client"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/program"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuecache"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
)

func TestAFetchWithNoServerIsAnInterruption(t *testing.T) {
	absent := client.Over(func(context.Context) (net.Conn, error) { return nil, syscall.ECONNREFUSED })
	fetch := func(ctx context.Context, job task.JobID, name, path string) error {
		return absent.Blobs(job).Save(ctx, name, path)
	}
	_, err := valuecache.New(fetch, 1, scratch.Folder(t.TempDir()), "job", 0).Pin(t.Context(), task.Value{Blob: "large"})
	if ending := new(worker).notStarted(program.CodeOtherFault, err); ending.Cause != task.Interrupted {
		t.Errorf("got %+v", ending)
	}
}

func TestACallThatComesWithAReasonFailsWithIt(t *testing.T) {
	w := &worker{identity: protocol.Identity{Host: "node"}}
	_, ending := w.prepare(&attempt{
		Assignment: &protocol.Assignment{Fault: "too large"}, step: &step{Step: &task.Step{Source: task.Calls}},
	})
	if ending == nil || ending.Cause != task.NotStarted || ending.Reason != "too large (on node)" {
		t.Errorf("got %+v", ending)
	}
}
