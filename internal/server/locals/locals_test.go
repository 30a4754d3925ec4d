package locals

import (
	"errors"
	"io"
	"log"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/placement"
)

// rig is a supervisor whose workers are started by a function of the test.
type rig struct {
	*Supervisor
	known map[int]placement.WorkerID

	mu     sync.Mutex
	starts []int
}

func newRig(count int, start func() (*exec.Cmd, error)) *rig {
	r := &rig{known: map[int]placement.WorkerID{}}
	logger := log.New(io.Discard, "", 0)
	r.Supervisor = New(Config{Count: count, Log: logger, Start: func(number int) (*exec.Cmd, error) {
		r.mu.Lock()
		r.starts = append(r.starts, number)
		r.mu.Unlock()
		return start()
	}})
	r.MayLack()
	return r
}

// check runs at a time by which every delay is over.
func (r *rig) check(diskBlocked bool) {
	r.Check(func() map[int]placement.WorkerID { return r.known }, diskBlocked, time.Now().Add(time.Minute))
}

func cannotStart() (*exec.Cmd, error) { return nil, errors.New("no such file") }

func TestAWorkerThatNeverJoinsIsGivenUpOn(t *testing.T) {
	r := newRig(2, cannotStart)
	r.known[1] = 9
	for range maxFailedStarts + 2 {
		r.check(false)
		r.processes.Wait()
	}
	if !slices.Equal(r.starts, []int{2, 2, 2}) || r.Failed() != 2 || !r.Settled() {
		t.Errorf("the starts were %v, and worker %d has failed", r.starts, r.Failed())
	}
}

func TestNoWorkerStartsOnABlockedDiskOrInAClusterThatStops(t *testing.T) {
	r := newRig(1, cannotStart)
	r.check(true)
	if r.Settled() {
		t.Error("the worker is no longer expected")
	}
	r.StopStarting()
	r.check(false)
	r.processes.Wait()
	if r.starts != nil {
		t.Errorf("the starts were %v", r.starts)
	}
}

func TestALiveProcessIsNotStartedTwiceAndIsTerminatedEvenIfItStartsLate(t *testing.T) {
	command, mayStart := exec.Command("sleep", "600"), make(chan struct{})
	r := newRig(1, func() (*exec.Cmd, error) {
		<-mayStart
		return command, command.Start()
	})
	r.check(false)
	r.check(false)
	go close(mayStart)
	r.Terminate()
	status := command.ProcessState.Sys().(syscall.WaitStatus)
	if len(r.starts) != 1 || status.Signal() != syscall.SIGTERM {
		t.Errorf("the starts were %v, and the process ended with %v", r.starts, command.ProcessState)
	}
}
