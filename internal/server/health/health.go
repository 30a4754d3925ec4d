// Package health judges whether the disk under a cluster's directory is sound, full, failing or stalled.
// Start with [Monitor.Update]. The package does no I/O: its caller reports how writes went, and runs the probes.
package health

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sortie-hpc/sortie/internal/core/conditions"
	"github.com/sortie-hpc/sortie/internal/task"
)

// The backlog is the output, arguments and records that are in memory and not yet on the disk.
const (
	// SlowBacklog is the backlog past which workers are slowed to the pace of the disk.
	SlowBacklog = 16 << 20
	// FullBacklog is the backlog past which new work waits. If the disk is blocked, output is dropped too.
	FullBacklog = 32 << 20
	// holdingBacklog is the backlog past which no task starts while the disk is blocked.
	holdingBacklog = 48 << 20
)

const (
	// stalledAfter and blockedAfter are how long a write may take. [Trouble] says what follows from each.
	stalledAfter, blockedAfter = 3 * time.Second, 10 * time.Second

	// The delay before a probe doubles each time that the disk fails again soon after passing a probe.
	firstProbeDelay, longestProbeDelay = 250 * time.Millisecond, 4 * time.Second
	// A probe that fails is repeated after a delay, which is long if the probe had to write much data.
	cheapProbeDelay, costlyProbeDelay = time.Second, 30 * time.Second
)

// Trouble describes a disk that is not sound. A Trouble is never changed, so goroutines may share it.
//
//	Flag     When it is set                             What follows
//	Stalled  a commit fails, or a write takes 3 s       views and orders to stop do not wait for their commit
//	Failing  a commit fails                             cancels and forgets are kept as intents
//	Blocked  a commit fails, or a write takes 10 s      output that outgrows memory is dropped
//	Holding  from a failure until a probe has passed,   no task starts, and no block is requested
//	         or when blocked with too much in memory
//	Full     the failure is for lack of space           only the message differs
type Trouble struct {
	conditions.Storage
	Failing, Blocked, Full bool
	Since                  time.Time
}

func (t *Trouble) String() string { return t.Reason + "; " + t.Advice }

// Core is what a [Monitor] needs of the cluster's state.
type Core struct {
	HasEnded   func(task.ID) bool
	SetStorage func(conditions.Storage)
}

// Config is what a [Monitor] needs of its surroundings.
type Config struct {
	Dir string
	// IsFull reports whether an error, which may be nil, means a full disk or quota.
	IsFull func(error) bool
	// Announce tells the user that the disk's condition has changed.
	Announce func(text string)
}

// Monitor follows the condition of one disk. Any goroutine may call [Monitor.Trouble] and [Monitor.Blocked].
// The other methods belong to the server's loop.
type Monitor struct {
	config  Config
	core    Core
	trouble atomic.Pointer[Trouble]

	// failure is the error of a write that failed. It stays until a probe has shown that there is space again.
	failure error
	// needed is the space that tasks' output or values were found to need. An entry outlasts the task's worker.
	// Otherwise a block that was released for lack of that space would at once be followed by another.
	needed map[task.ID]int64
	// uploads has the size of each argument that a client waits to upload.
	uploads map[any]int64
	// renewalBegan is when the server began to renew its claim, or zero between renewals.
	renewalBegan time.Time

	probing    bool
	nextProbe  time.Time
	probeDelay time.Duration
}

// New returns a monitor that takes the disk to be sound.
func New(state Core, config Config) *Monitor {
	return &Monitor{config: config, core: state, needed: map[task.ID]int64{}, uploads: map[any]int64{}}
}

// Trouble returns nil while the disk is sound.
func (m *Monitor) Trouble() *Trouble { return m.trouble.Load() }

// Blocked reports whether the server has given up waiting for the disk.
func (m *Monitor) Blocked() bool {
	t := m.Trouble()
	return t != nil && t.Blocked
}

// NoteFailure takes the error of a write. A full disk stays known through later errors of other kinds.
func (m *Monitor) NoteFailure(err error, now time.Time) {
	if m.failure == nil {
		if now.Sub(m.nextProbe) > longestProbeDelay {
			m.probeDelay = 0
		}
		m.probeDelay = min(max(2*m.probeDelay, firstProbeDelay), longestProbeDelay)
		m.nextProbe = now.Add(m.probeDelay)
	}
	if m.failure == nil || m.config.IsFull(err) {
		m.failure = err
	}
}

// NoteRenewal says when the renewal of the claim began, or with the zero time that the renewal has ended.
// A slow renewal shows a stalled disk even when there is nothing to commit.
func (m *Monitor) NoteRenewal(began time.Time) { m.renewalBegan = began }

// NoteNeed says that a task cannot end until so many bytes are free.
func (m *Monitor) NoteNeed(id task.ID, bytes int64) {
	if m.config.IsFull(m.failure) {
		m.needed[id] = max(m.needed[id], bytes)
	}
}

// BeginUpload says that a client waits to upload so many bytes, until [Monitor.EndUpload] with the same key.
func (m *Monitor) BeginUpload(key any, bytes int64) { m.uploads[key] = bytes }

// EndUpload undoes [Monitor.BeginUpload].
func (m *Monitor) EndUpload(key any) { delete(m.uploads, key) }

// largestNeed returns the size of the largest result or upload that waits for space.
func (m *Monitor) largestNeed() (bytes int64) {
	for id, size := range m.needed {
		if !m.core.HasEnded(id) {
			bytes = max(bytes, size)
		}
	}
	for _, size := range m.uploads {
		bytes = max(bytes, size)
	}
	return bytes
}

// Symptoms is how the commits are going.
type Symptoms struct {
	Failure    error     // of the last try at a commit
	WriteBegan time.Time // zero while no write is under way
	Backlog    int
}

// Update judges the disk anew. It passes the verdict to the core, and announces any change.
func (m *Monitor) Update(symptoms Symptoms, now time.Time) {
	trouble := m.judge(symptoms, now)
	before := m.trouble.Swap(trouble)
	switch {
	case trouble != nil:
		m.core.SetStorage(trouble.Storage)
		if before == nil || before.Reason != trouble.Reason {
			m.config.Announce(trouble.String())
		}
	case before != nil:
		m.core.SetStorage(conditions.Storage{})
		m.config.Announce(m.config.Dir + " can be written again")
	}
}

func (m *Monitor) judge(symptoms Symptoms, now time.Time) *Trouble {
	failure := m.failure
	if symptoms.Failure != nil && !m.config.IsFull(failure) {
		failure = symptoms.Failure
	}
	late := max(since(symptoms.WriteBegan, now), since(m.renewalBegan, now))
	if failure == nil && late < stalledAfter {
		return nil
	}
	t := &Trouble{Full: m.config.IsFull(failure), Failing: symptoms.Failure != nil, Since: now.Add(-late)}
	if earlier := m.Trouble(); earlier != nil {
		t.Since = earlier.Since
	}
	t.Stalled = t.Failing || late >= stalledAfter
	t.Blocked = t.Failing || late >= blockedAfter
	t.Holding = failure != nil || (t.Blocked && symptoms.Backlog > holdingBacklog)

	const consequence = "so output is held back and no task starts"
	switch dir := m.config.Dir; {
	case t.Full:
		t.Reason = fmt.Sprintf("the disk or quota of %s is full, %s", dir, consequence)
		t.Advice = "free some space there, or `sortie forget` a job that has ended; the cluster then goes on by itself"
		if needed := m.largestNeed(); needed > 0 {
			t.Reason += " until there is room for a value of " + task.FormatBytes(needed)
		}
	case failure != nil:
		t.Reason = fmt.Sprintf("%s cannot be written (%v), %s", dir, failure, consequence)
		t.Advice = "the server keeps trying, and goes on by itself when that is fixed"
	default:
		const format = "the file system of %s has not answered since %s, so nothing new is recorded"
		t.Reason = fmt.Sprintf(format, dir, t.Since.Format(time.TimeOnly))
		t.Advice = "running tasks go on, and the cluster goes on by itself when the file system answers"
	}
	return t
}

func since(began, now time.Time) time.Duration {
	if began.IsZero() {
		return 0
	}
	return now.Sub(began)
}

// Probe is a trial write, which shows whether a disk that has failed has space again.
type Probe struct {
	// Bytes is the free space to look for, beyond the reserve.
	Bytes int64
	// Whoever runs the probe sets these. Wrote says that a probe which failed had to write data to find out.
	Passed, Wrote bool
}

// NextProbe returns the probe that is due, or nil. The caller runs the probe, and passes it to [Monitor.EndProbe].
func (m *Monitor) NextProbe(now time.Time) *Probe {
	t := m.Trouble()
	if t == nil || t.Stalled || m.failure == nil || m.probing || now.Before(m.nextProbe) {
		return nil
	}
	m.probing = true
	return &Probe{Bytes: m.largestNeed()}
}

// EndProbe takes the result of a probe. A pass ends the failure, unless a larger need has come up meanwhile.
func (m *Monitor) EndProbe(probe *Probe, now time.Time) {
	m.probing = false
	switch {
	case !probe.Passed && probe.Wrote && probe.Bytes >= SlowBacklog:
		m.nextProbe = now.Add(costlyProbeDelay)
	case !probe.Passed:
		m.nextProbe = now.Add(cheapProbeDelay)
	case m.largestNeed() <= probe.Bytes:
		m.failure = nil
		clear(m.needed)
	}
}

// ProbeNow makes the next probe due at once, as files have been deleted.
func (m *Monitor) ProbeNow() { m.nextProbe, m.probeDelay = time.Time{}, 0 }
