package health

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/task"
)

var (
	errFull   = errors.New("no space")
	errBroken = errors.New("I/O error")
	noon      = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
)

// cluster records what a monitor tells the core and the user.
type cluster struct {
	storage   conditions.Storage
	canceled  bool
	announced []string
}

func newMonitor() (*Monitor, *cluster) {
	c := &cluster{}
	state := Core{
		HasEnded:   func(task.ID) bool { return c.canceled },
		SetStorage: func(storage conditions.Storage) { c.storage = storage },
	}
	return New(state, Config{
		Dir:      "/scratch",
		IsFull:   func(err error) bool { return errors.Is(err, errFull) },
		Announce: func(text string) { c.announced = append(c.announced, text) },
	}), c
}

func TestASlowWriteStallsThenBlocksAndHoldsTasksOnlyWithMuchInMemory(t *testing.T) {
	m, c := newMonitor()
	for _, step := range []struct {
		late                      time.Duration
		backlog                   int
		stalled, blocked, holding bool
	}{
		{late: time.Second},
		{late: stalledAfter, backlog: holdingBacklog + 1, stalled: true},
		{late: blockedAfter, stalled: true, blocked: true},
		{late: blockedAfter, backlog: holdingBacklog + 1, stalled: true, blocked: true, holding: true},
	} {
		m.Update(Symptoms{WriteBegan: noon, Backlog: step.backlog}, noon.Add(step.late))
		if c.storage.Stalled != step.stalled || m.Blocked() != step.blocked || c.storage.Holding != step.holding {
			t.Errorf("%+v gave %+v", step, m.Trouble())
		}
	}
	m.Update(Symptoms{}, noon.Add(time.Minute))
	if m.Trouble() != nil || c.storage != (conditions.Storage{}) {
		t.Errorf("the trouble outlasts the write: %+v", c.storage)
	}
	if len(c.announced) != 2 || !strings.Contains(c.announced[0], "has not answered since 12:00:00") {
		t.Errorf("the user was told %q", c.announced)
	}
}

func TestASlowRenewalShowsAStallWithNothingToCommit(t *testing.T) {
	m, c := newMonitor()
	m.NoteRenewal(noon)
	m.Update(Symptoms{}, noon.Add(stalledAfter))
	if !c.storage.Stalled {
		t.Errorf("got %+v", c.storage)
	}
}

func TestAFullDiskStaysKnownThroughOtherErrors(t *testing.T) {
	m, _ := newMonitor()
	m.NoteFailure(errFull, noon)
	m.NoteFailure(errBroken, noon)
	m.Update(Symptoms{Failure: errBroken}, noon)
	if trouble := m.Trouble(); !trouble.Full || !trouble.Failing {
		t.Errorf("got %+v", trouble)
	}
	if m.NextProbe(noon.Add(time.Hour)) != nil {
		t.Error("a probe competes with a commit that is failing")
	}
}

func TestAFailureLastsUntilAProbeFindsSpaceForTheLargestNeed(t *testing.T) {
	m, c := newMonitor()
	m.NoteFailure(errFull, noon)
	m.NoteNeed(task.ID{Job: 1}, 1<<20)
	m.Update(Symptoms{}, noon)
	if !c.storage.Holding || !strings.Contains(c.storage.Reason, "a value of 1M") || m.NextProbe(noon) != nil {
		t.Fatalf("got %+v, or a probe at once", c.storage)
	}
	now := noon.Add(firstProbeDelay)
	passProbe := func(wantBytes int64, meanwhile func()) {
		t.Helper()
		probe := m.NextProbe(now)
		if probe == nil || probe.Bytes != wantBytes || m.NextProbe(now) != nil {
			t.Fatalf("got the probe %+v, and want just one of %d bytes", probe, wantBytes)
		}
		meanwhile()
		probe.Passed = true
		m.EndProbe(probe, now)
		m.Update(Symptoms{}, now)
	}
	passProbe(1<<20, func() { m.BeginUpload("argument", 2<<20) })
	if m.Trouble() == nil {
		t.Fatal("a probe that was too small has ended the failure")
	}
	passProbe(2<<20, func() {})
	if m.Trouble() != nil {
		t.Errorf("got %+v", m.Trouble())
	}
}

func TestACostlyProbeIsRepeatedRarelyUnlessFilesAreDeleted(t *testing.T) {
	m, c := newMonitor()
	m.NoteFailure(errFull, noon)
	m.NoteNeed(task.ID{Job: 1}, SlowBacklog)
	m.Update(Symptoms{}, noon)
	now := noon.Add(time.Second)
	probe := m.NextProbe(now)
	probe.Wrote = true
	m.EndProbe(probe, now)
	if m.NextProbe(now.Add(costlyProbeDelay/2)) != nil {
		t.Error("the probe was repeated early")
	}
	c.canceled = true
	m.ProbeNow()
	if probe := m.NextProbe(now); probe == nil || probe.Bytes != 0 {
		t.Errorf("after the job was forgotten, the probe is %+v", probe)
	}
}
