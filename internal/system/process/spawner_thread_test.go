package process

import (
	"sync"
	"syscall"
	"testing"
	"time"
)

// theReaper is shared, as two in one process would take each other's children.
var theReaper = sync.OnceValues(NewReaper)

func await(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("no sign of", what)
		}
	}
}

func TestOrphansAreReapedWhileOnlySeatsStartProcesses(t *testing.T) {
	r, err := theReaper()
	if err != nil {
		t.Fatal(err)
	}
	thread := r.NewSpawnerThread(nil)
	if thread == nil {
		t.Skip("this kernel has no descriptors for processes")
	}
	defer thread.Close()
	last, err := r.Start(&Spec{Path: "/bin/true", Argv: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	await(t, "the exit", func() bool { return last.Exit() != nil })
	await(t, "an idle reaper", func() bool { return len(r.childStarted) == 0 })
	Release(true, last)

	orphan, err := syscall.ForkExec("/bin/true", []string{"true"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	await(t, "the orphan's reaping", func() bool { return syscall.Kill(orphan, 0) != nil })
}
