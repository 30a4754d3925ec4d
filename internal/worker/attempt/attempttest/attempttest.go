// Package attempttest makes attempts for the tests of the worker's parts. They run real processes, and have no server.
package attempttest

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/system/process"
	"github.com/sortie-hpc/sortie/internal/system/self"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/worker/attempt"
	"github.com/sortie-hpc/sortie/internal/worker/data/valuestore"
	"github.com/sortie-hpc/sortie/internal/worker/node"
	"github.com/sortie-hpc/sortie/internal/worker/node/scratch"
	"github.com/sortie-hpc/sortie/internal/worker/uplink"
)

// reaper is shared, because two reapers in one process would take each other's children.
var reaper = sync.OnceValues(process.NewReaper)

// started stands in for the slots, for attempts that have all started.
type started struct{ attempt.Slots }

func (started) Stop(a *attempt.Attempt, ending task.Ending) { a.NoteStop(ending) }
func (started) Runner(*attempt.Attempt) *process.Process    { return nil }

// New returns an attempt of a step that has just begun, on a host of its own named "node".
func New(t *testing.T, step task.Step) *attempt.Attempt {
	r, err := reaper()
	if err != nil {
		t.Fatal(err)
	}
	a := &attempt.Attempt{Began: time.Now()}
	a.Init(&attempt.Host{
		Name: "node", Node: &node.Node{}, Scratch: newScratch(t), Reaper: r, Slots: started{},
		Link: uplink.New(protocol.Identity{}, nil, 0), Unsignaled: context.Background(),
	}, &protocol.Assignment{Held: protocol.Held{Attempt: 1}, Step: &step})
	a.Host.ShellReports.Folder = a.Host.Scratch
	link := a.Host.Link
	a.Host.Values = valuestore.New(valuestore.Config{
		Scratch: a.Host.Scratch, Mem: 1 << 30, Server: link.Client, Links: &link.Blobs, Healthy: link.Healthy,
	})
	link.Values = a.Host.Values
	return a
}

// Await waits until a condition holds.
func Await(t *testing.T, what string, condition func() bool) {
	for began := time.Now(); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("there is no sign of", what)
		}
	}
}

// newScratch gives the folder a name of its own, because the worker's folder in /dev/shm is named after it.
func newScratch(t *testing.T) scratch.Folder {
	folder, err := os.MkdirTemp(t.TempDir(), "sortie-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(self.SharedMemory(folder)) })
	return scratch.Folder(folder)
}
